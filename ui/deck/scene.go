package deck

import (
	"image"

	"cohort/session/layout"
	"cohort/ui/tty"
)

const (
	// dockWidth is the narrowest terminal that shows the panel by default.
	dockWidth = 100
	// openPanelWidth is the panel's width while it has the keys. It then lies
	// over the panes, so that a look at it resizes no program.
	openPanelWidth = 72
)

// body is all of the screen but the two bars.
func (m *model) body() image.Rectangle { return image.Rect(0, 1, m.size.X, max(m.size.Y-1, 1)) }

// dockedWidth is the room that the panel takes from a window.
func (m *model) dockedWidth(w *layout.Window) int {
	if w == nil || w.Zoomed || (m.size.X >= dockWidth) == m.panel.toggled {
		return 0
	}
	return min(max(m.size.X/4+6, 36), 56, m.size.X/2)
}

// grid is the room for a window's panes.
func (m *model) grid(w *layout.Window) image.Rectangle {
	area := m.body()
	area.Max.X -= m.dockedWidth(w)
	return area
}

func (m *model) panelArea() image.Rectangle {
	area, width := m.body(), m.dockedWidth(m.state.Layout.Window())
	if m.panel.focused {
		width = min(openPanelWidth, m.size.X)
		if m.size.X < dockWidth {
			width = m.size.X
		}
	}
	area.Min.X = area.Max.X - width
	return area
}

// tiles are the panes that show.
func (m *model) tiles() []layout.Tile {
	if w := m.state.Layout.Window(); w != nil {
		return w.Tiles(m.grid(w))
	}
	return nil
}

func centered(size image.Point, in image.Rectangle) image.Rectangle {
	size = image.Pt(min(size.X, in.Dx()), min(size.Y, in.Dy()))
	return image.Rectangle{Max: size}.Add(in.Min).Add(in.Size().Sub(size).Div(2))
}

func boxLayer(b box, area image.Rectangle) tty.Layer {
	return tty.Layer{Area: area, Text: b.render(area.Dx(), area.Dy())}
}

// scene is the whole view. Layers that come and go are last, as the terminal
// keeps the cells of those whose place in the list stays.
func (m *model) scene() tty.Scene {
	scene := tty.Scene{Layers: []tty.Layer{
		{Area: image.Rect(0, 0, m.size.X, 1), Text: m.topBar()},
		{Area: image.Rect(0, m.body().Max.Y, m.size.X, m.body().Max.Y+1), Text: m.hintBar()},
	}}
	bars := len(scene.Layers)
	var cards []tty.Layer
	for i, tile := range m.tiles() {
		scene.Layers = append(scene.Layers, boxLayer(m.paneBox(tile), tile.Rectangle), m.paneContent(tile))
		cards = append(cards, m.paneCards(tile, i)...)
		if c := m.copies[tile.Pane]; c != nil && m.hasFocus(tile.Pane) && c.prompt == nil && len(m.dialogs) == 0 {
			scene.Cursor = new(tile.Inset(1).Min.Add(c.Cursor()))
		}
	}
	scene.Layers = append(scene.Layers, cards...)
	if area := m.panelArea(); !area.Empty() {
		scene.Layers = append(scene.Layers, boxLayer(m.panelBox(area.Size()), area))
	}
	scene.Layers = append(scene.Layers, m.toasts()...)
	if len(m.tiles()) == 0 && !m.panel.focused {
		scene.Layers = append(scene.Layers, m.welcome())
	}
	for _, d := range m.dialogs {
		if !m.previewing() && len(m.tiles()) > 0 { // A theme is previewed at full strength.
			for i := bars; i < len(scene.Layers); i++ {
				scene.Layers[i].Dim = true
			}
		}
		scene.Layers = append(scene.Layers, m.dialogLayer(d))
	}
	if m.look.ascii {
		for i := range scene.Layers {
			scene.Layers[i].Text = plainGlyphs.Replace(scene.Layers[i].Text)
		}
	}
	return scene
}

// title is for the terminal's own window.
func (m *model) title() string {
	if w := m.state.Layout.Window(); w != nil {
		return "cohort: " + m.windowName(w)
	}
	return "cohort"
}
