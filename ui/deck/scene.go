package deck

import (
	"image"

	"charm.land/lipgloss/v2"

	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
)

// scene is the whole view. Layers that come and go are last, as the terminal
// keeps the cells of those whose place in the list stays.
func (m *model) scene() tty.Scene {
	body, panelArea := m.ui.Body(), m.panel.Area()
	bars := []tty.Layer{{Area: image.Rect(0, 0, body.Dx(), 1), Text: m.topBar()}, {Area: image.Rect(0, body.Max.Y, body.Dx(), body.Max.Y+1), Text: m.hintBar()}}
	layers, cursor := m.grid.View()
	empty := len(layers) == 0
	if !panelArea.Empty() {
		layers = append(layers, m.panel.View())
	}
	if panelArea.Dx() < body.Dx() {
		body.Max.X -= panelArea.Dx()
	}
	if layers = append(layers, m.notices.View(body.Inset(1), panelArea.Empty())...); empty && !m.panel.Focused() {
		layers = append(layers, m.welcome())
	}
	for _, d := range m.ui.Dialogs {
		p, _ := d.(*dialog.Picker)
		for i := range layers {
			layers[i].Dim = layers[i].Dim || !empty && (p == nil || p.Preview == nil) // A theme is previewed at full strength.
		}
		layers = append(layers, m.dialogLayer(d))
	}
	if layers = append(bars, layers...); m.ui.Look.ASCII {
		for i := range layers {
			layers[i].Text = look.PlainGlyphs.Replace(layers[i].Text)
		}
	}
	return tty.Scene{Layers: layers, Cursor: cursor}
}

func (m *model) dialogLayer(d view.Dialog) tty.Layer {
	b, body := d.View(), m.ui.Body()
	area := look.Centered(b.Width, len(b.Lines)+2, body)
	top := min(m.ui.DialogTop(), area.Min.Y)
	if _, isList := d.(*dialog.Picker); isList {
		top = min(m.ui.DialogTop(), body.Max.Y-area.Dy())
	} else if d != m.ui.Dialogs[0] {
		top = min(m.ui.DialogTop()+2, body.Max.Y-area.Dy())
	}
	return b.Layer(area.Add(image.Pt(0, top-area.Min.Y)))
}

// welcome fills the deck that has no panes, above the project picker.
func (m *model) welcome() tty.Layer {
	l := &m.ui.Look
	words := l.Muted.Render("Every pane is a terminal into its project's own machine.")
	text := lipgloss.JoinVertical(lipgloss.Center, l.Key.Render("c o h o r t"), words)
	area := m.ui.Body()
	area.Max.Y = area.Min.Y + max(m.ui.DialogTop()-area.Min.Y, 2)
	return tty.Layer{Area: look.Centered(lipgloss.Width(text), lipgloss.Height(text), area), Text: text}
}

// title is for the terminal's own window.
func (m *model) title() string {
	if w := m.ui.State.Layout.Window(); w != nil {
		return "cohort: " + m.grid.WindowName(w)
	}
	return "cohort"
}
