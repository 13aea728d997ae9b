package grid

import (
	"image"
	"time"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/copymode"
	"cohort/ui/deck/view"
)

const (
	wheelLines      = 3
	doubleClickTime = 400 * time.Millisecond
)

// Drag gives an event to the drag that is under way, wherever the mouse is. It reports whether there is one.
func (m *Model) Drag(msg view.MouseMsg) bool {
	drag, continues := m.drag, m.drag != nil && !msg.Clicked && msg.Wheel == 0
	if msg.Clicked || continues && msg.Released {
		m.drag = nil
	}
	if continues {
		drag(msg)
	}
	return continues
}

func (m *Model) mouse(msg view.MouseMsg) tea.Cmd {
	tile := view.Find(m.Tiles(), func(t layout.Tile) bool { return msg.At.In(t.Rectangle) })
	id, inner, button := tile.Pane, tile.Inset(1), msg.Event.Mouse().Button
	if id == 0 {
		return nil
	}
	if msg.Clicked && !m.ui.Client.ReadOnly {
		m.Focus(id)
	}
	var wanted, alternate bool
	if m.copies[id] == nil && m.Running(m.ui.Pane(id)) && !m.ui.Client.ReadOnly {
		m.ui.Session.Panes.View(id, func(s *term.Screen) { wanted, alternate = s.WantsMouse(), s.AltScreen() })
	}
	pass := func(msg view.MouseMsg) {
		m.Keyboard.encode(id, func(s *term.Screen) []byte {
			return s.EncodeMouse(msg.Event, msg.At.X-inner.Min.X, msg.At.Y-inner.Min.Y)
		})
	}
	switch {
	case !msg.At.In(inner):
		if msg.Clicked && m.ui.MayChange() {
			m.drag = m.dragBorder(tile, msg.At)
		}
	case wanted, alternate && msg.Wheel != 0:
		if pass(msg); msg.Clicked {
			m.drag = pass
		}
	case msg.Wheel != 0:
		m.wheelHistory(id, msg.Wheel)
	case msg.Clicked && button == uv.MouseMiddle && m.ui.MayChange():
		return m.PasteNewest()
	case msg.Clicked && button == uv.MouseLeft:
		m.clickText(id, inner, msg.At)
	}
	return nil
}

func (m *Model) wheelHistory(id layout.PaneID, turn int) {
	c := m.copies[id]
	if c == nil {
		if turn > 0 || m.startCopy(id) == nil {
			return
		}
		c = m.copies[id]
		c.byWheel = true
	}
	c.mode.Scroll(turn * wheelLines)
	if back, _ := c.mode.Position(); back == 0 && c.byWheel && c.mode.Selection() == nil {
		delete(m.copies, id)
	}
}

// clickText starts what may become a selection. Letting go copies it.
func (m *Model) clickText(id layout.PaneID, inner image.Rectangle, from image.Point) {
	double := from == m.lastClickAt && m.ui.Now.Sub(m.lastClick) < doubleClickTime
	m.lastClickAt, m.lastClick = from, m.ui.Now
	begin := func(c *copying) {
		c.mode.Select(copymode.None)
		c.mode.Point(from.Sub(inner.Min))
	}
	if c := m.copies[id]; c != nil {
		begin(c)
	}
	if double && m.startCopy(id) != nil {
		begin(m.copies[id])
		m.copies[id].mode.SelectWord()
	}
	m.drag = func(msg view.MouseMsg) {
		if msg.Released {
			if c := m.copies[id]; c != nil && c.mode.Selection() != nil {
				m.finishCopy(id)
			}
		} else if c := m.startCopy(id); c != nil {
			if c.mode.Selection() == nil {
				begin(c)
				c.mode.Select(copymode.Characters)
			}
			c.mode.Point(msg.At.Sub(inner.Min))
		}
	}
}

// dragBorder makes the sides of a tile that were grabbed follow the mouse.
func (m *Model) dragBorder(grabbed layout.Tile, from image.Point) func(view.MouseMsg) {
	// offsets is how far a point is from each side of a tile, rightwards or downwards.
	offsets := func(t layout.Tile, at image.Point) []int {
		return []int{layout.Left: at.X - t.Min.X, layout.Right: at.X - t.Max.X + 1, layout.Up: at.Y - t.Min.Y, layout.Down: at.Y - t.Max.Y + 1}
	}
	return func(msg view.MouseMsg) {
		m.editWindow(func(_ *layout.Layout, w *layout.Window) {
			tile := view.Find(w.Tiles(m.area(w)), func(t layout.Tile) bool { return t.Pane == grabbed.Pane })
			for side, cells := range offsets(tile, msg.At) {
				if offsets(grabbed, from)[side] == 0 && cells != 0 && !w.Zoomed {
					w.MoveBorder(m.area(w), tile.Pane, layout.Direction(side), cells)
				}
			}
		})
	}
}
