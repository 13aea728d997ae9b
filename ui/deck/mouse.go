package deck

import (
	"image"
	"slices"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/copymode"
)

const (
	wheelLines      = 3
	doubleClickTime = 400 * time.Millisecond
)

// mouse is the gesture in hand.
type mouse struct {
	// drag gets every event from a press to its release.
	drag      func(m *model, event uv.MouseEvent)
	lastClick time.Time
	lastAt    image.Point
}

func point(event uv.MouseEvent) image.Point { return image.Pt(event.Mouse().X, event.Mouse().Y) }

// wheel returns -1 for the wheel turned up, +1 for down, and 0 for anything else.
func wheel(event uv.MouseEvent) int {
	return map[uv.MouseButton]int{uv.MouseWheelUp: -1, uv.MouseWheelDown: +1}[event.Mouse().Button]
}

func released(event uv.MouseEvent) bool {
	_, ok := event.(uv.MouseReleaseEvent)
	return ok
}

func (m *model) mouseEvent(event uv.MouseEvent) {
	at := point(event)
	_, clicked := event.(uv.MouseClickEvent)
	if clicked {
		m.mouse.drag, m.prefixed = nil, false
	}
	switch drag := m.mouse.drag; {
	case drag != nil && wheel(event) == 0:
		if released(event) {
			m.mouse.drag = nil
		}
		drag(m, event)
	case len(m.dialogs) > 0:
		m.dialogMouse(event, clicked)
	case at.In(m.panelArea()):
		m.panelMouse(event, clicked)
	case at.Y == 0 && clicked:
		m.clickTab(at.X)
	default:
		if tile := find(m.tiles(), func(t layout.Tile) bool { return at.In(t.Rectangle) }); tile.Pane != 0 {
			m.paneMouse(tile, event, clicked)
		}
	}
	if clicked {
		m.lead() // Only now, as a new size would have moved what was clicked.
	}
}

func (m *model) dialogMouse(event uv.MouseEvent, clicked bool) {
	top := m.dialogs[len(m.dialogs)-1]
	if turn := wheel(event); turn != 0 {
		top.input(m, map[int]string{-1: "Up", +1: "Down"}[turn], nil)
	} else if clicked && !point(event).In(m.dialogLayer(top).Area) {
		top.input(m, "Esc", nil)
	}
}

func (m *model) panelMouse(event uv.MouseEvent, clicked bool) {
	if !clicked && wheel(event) == 0 {
		return
	}
	area := m.panelArea()
	rows := m.panel.rows(area.Dy() - 2)
	if !m.panel.focused {
		m.focusPanel()
	}
	if y := point(event).Y - area.Min.Y - 1; clicked && y >= 0 && y < len(rows) && rows[y].id != nil {
		m.panel.selected = rows[y].id
	}
	m.panel.move(wheel(event))
}

func (m *model) clickTab(x int) {
	for _, t := range slices.Backward(m.tabs()) {
		if x >= t.x {
			if x < t.x+ansi.StringWidth(t.text) && m.mayChange() {
				m.focus(m.state.Layout.Windows[t.window].Focus)
			}
			return
		}
	}
}

func (m *model) paneMouse(tile layout.Tile, event uv.MouseEvent, clicked bool) {
	id, inner, at := tile.Pane, tile.Inset(1), point(event)
	if clicked && !m.client.ReadOnly {
		m.focus(id)
	}
	var wanted, alternate bool
	if m.copies[id] == nil && m.running(m.pane(id)) && !m.client.ReadOnly {
		m.manager.View(id, func(s *term.Screen) { wanted, alternate = s.WantsMouse(), s.AltScreen() })
	}
	pass := func(m *model, event uv.MouseEvent) {
		to := point(event).Sub(inner.Min)
		m.keyboard.encode(id, func(s *term.Screen) []byte { return s.EncodeMouse(event, to.X, to.Y) })
	}
	switch turn := wheel(event); {
	case !at.In(inner):
		if clicked && m.mayChange() {
			m.mouse.drag = dragBorder(tile, at)
		}
	case wanted, alternate && turn != 0:
		if pass(m, event); clicked {
			m.mouse.drag = pass
		}
	case turn != 0:
		m.wheelHistory(id, turn)
	case clicked && event.Mouse().Button == uv.MouseMiddle && m.mayChange():
		m.pasteNewest()
	case clicked && event.Mouse().Button == uv.MouseLeft:
		m.clickText(id, inner, at)
	}
}

func (m *model) wheelHistory(id layout.PaneID, turn int) {
	c := m.copies[id]
	if c == nil {
		if turn > 0 || m.startCopy(id) == nil {
			return
		}
		c = m.copies[id]
		c.byWheel = true
	}
	c.Scroll(turn * wheelLines)
	if back, _ := c.Position(); back == 0 && c.byWheel && c.Selection() == nil {
		delete(m.copies, id)
	}
}

// clickText starts what may become a selection. Letting go copies it.
func (m *model) clickText(id layout.PaneID, inner image.Rectangle, from image.Point) {
	double := from == m.mouse.lastAt && m.now.Sub(m.mouse.lastClick) < doubleClickTime
	m.mouse.lastAt, m.mouse.lastClick = from, m.now
	begin := func(c *copying) {
		c.Select(copymode.None)
		c.Point(from.Sub(inner.Min))
	}
	if c := m.copies[id]; c != nil {
		begin(c)
	}
	if double && m.startCopy(id) != nil {
		begin(m.copies[id])
		m.copies[id].SelectWord()
	}
	m.mouse.drag = func(m *model, event uv.MouseEvent) {
		if released(event) {
			if c := m.copies[id]; c != nil && c.Selection() != nil {
				m.finishCopy(id)
			}
		} else if c := m.startCopy(id); c != nil {
			if c.Selection() == nil {
				begin(c)
				c.Select(copymode.Characters)
			}
			c.Point(point(event).Sub(inner.Min))
		}
	}
}

// dragBorder makes the sides of a tile that were grabbed follow the mouse.
func dragBorder(grabbed layout.Tile, from image.Point) func(*model, uv.MouseEvent) {
	// offsets is how far a point is from each side of a tile, rightwards or downwards.
	offsets := func(t layout.Tile, at image.Point) []int {
		return []int{layout.Left: at.X - t.Min.X, layout.Right: at.X - t.Max.X + 1, layout.Up: at.Y - t.Min.Y, layout.Down: at.Y - t.Max.Y + 1}
	}
	return func(m *model, event uv.MouseEvent) {
		m.editWindow(func(w *layout.Window, area image.Rectangle) {
			tile := find(w.Tiles(area), func(t layout.Tile) bool { return t.Pane == grabbed.Pane })
			for side, cells := range offsets(tile, point(event)) {
				if offsets(grabbed, from)[side] == 0 && cells != 0 && !w.Zoomed {
					w.MoveBorder(area, tile.Pane, layout.Direction(side), cells)
				}
			}
		})
	}
}
