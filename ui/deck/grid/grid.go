// Package grid is the windows of panes: their borders, focus, layout, typing, the
// mouse and copy mode. Bubble Tea's goroutine owns the Model, and any goroutine
// may use its Keyboard. A pane's own cells go to the terminal without passing through here.
package grid

import (
	"cmp"
	"image"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/ui/deck/sandboxes"
	"cohort/ui/deck/view"
)

// How long the keyboard must rest before the user counts as not typing.
const (
	pauseAfterEnter = time.Second
	PauseMidLine    = 5 * time.Second
)

// Panel is what the grid uses of the panel beside it.
type Panel interface {
	Focused() bool
	Blur()
	DockedWidth(*layout.Window) int
}

// Model is the grid.
type Model struct {
	Keyboard     *Keyboard
	Blurred      bool      // the terminal does not have the focus
	NumbersUntil time.Time // each pane has its number over it until then

	ui    *view.Common
	panel Panel

	copies      map[layout.PaneID]*copying
	unwritten   map[layout.PaneID]bool // panes of busy sandboxes that have shown nothing yet
	rang        map[layout.PaneID]bool // panes that have called for the user since they had the focus
	toldFocus   layout.PaneID          // the pane whose program was last told that it has the focus
	lastSandbox string
	lastSearch  string

	drag                            func(view.MouseMsg) // gets every event from a press to its release
	lastClickAt                     image.Point
	lastClick, lastBell, lastNotify time.Time
}

// New returns the grid.
func New(ui *view.Common, panel Panel) *Model {
	return &Model{
		Keyboard: &Keyboard{ui: ui}, ui: ui, panel: panel,
		copies: map[layout.PaneID]*copying{}, unwritten: map[layout.PaneID]bool{}, rang: map[layout.PaneID]bool{},
	}
}

// Update takes the input that does not go straight to a pane, and the session's changes.
func (m *Model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.KeyMsg:
		if c := m.copying(); c != nil {
			return m.copyKey(c, msg)
		}
		return m.typeIntoPane(msg)
	case view.MouseMsg:
		return m.mouse(msg)
	case view.FocusMsg:
		m.Focus(layout.PaneID(msg))
	case view.PaneEventsMsg:
		m.ring(msg)
	case view.StateMsg:
		m.announceStatuses(msg.Old)
		maps.DeleteFunc(m.copies, func(id layout.PaneID, _ *copying) bool { return m.ui.Pane(id).ID == 0 })
		clear(m.unwritten)
		for _, p := range m.ui.State.Panes {
			if m.busy(p.ID) {
				m.ui.Session.Panes.View(p.ID, func(s *term.Screen) { m.unwritten[p.ID] = s.Cursor().X+s.Cursor().Y == 0 })
			}
		}
	case view.SyncMsg:
		m.fitPanes()
		m.followFocus()
		if m.ui.WakeAt(m.NumbersUntil); slices.ContainsFunc(m.Tiles(), func(t layout.Tile) bool { return m.busy(t.Pane) }) {
			m.ui.WakeEvery(m.ui.Spinner.Spinner.FPS)
		}
	}
	return nil
}

// busy reports whether an operation is under way on a pane's sandbox.
func (m *Model) busy(id layout.PaneID) bool {
	return len(m.ui.Sandbox(m.ui.Pane(id).Sandbox).Steps) > 0
}

func onHost(p pane.Info) bool { return p.ID != 0 && p.Sandbox == "" }

// Running reports whether the pane's program can take input now.
func (m *Model) Running(p pane.Info) bool {
	return onHost(p) || p.ExitStatus == nil && m.ui.Sandbox(p.Sandbox).State == sandbox.Running
}

// area is the room for a window's panes.
func (m *Model) area(w *layout.Window) image.Rectangle {
	area := m.ui.Body()
	area.Max.X -= m.panel.DockedWidth(w)
	return area
}

// Tiles are the panes that show.
func (m *Model) Tiles() []layout.Tile {
	if w := m.ui.State.Layout.Window(); w != nil {
		return w.Tiles(m.area(w))
	}
	return nil
}

func (m *Model) hasFocus(id layout.PaneID) bool {
	return id == m.ui.State.Layout.Focused() && !m.panel.Focused()
}

// HasKeys reports whether typing goes to the focused pane.
func (m *Model) HasKeys() bool { return m.ui.Top() == nil && !m.panel.Focused() && m.copying() == nil }

// Focus gives a pane the keyboard.
func (m *Model) Focus(id layout.PaneID) {
	m.panel.Blur()
	m.editWindow(func(l *layout.Layout, _ *layout.Window) { l.Focus(id) })
}

// editWindow changes the layout, if it has a current window.
func (m *Model) editWindow(edit func(*layout.Layout, *layout.Window)) {
	m.ui.Session.Panes.EditLayout(func(l *layout.Layout) {
		if w := l.Window(); w != nil {
			edit(l, w)
		}
	})
	m.ui.Refresh()
}

// fitPanes gives each pane the size of its tile, in every window. A new size wraps a pane's whole
// history again, so hidden ones get theirs a few at a time. Each is a change, which brings the next SyncMsg.
func (m *Model) fitPanes() {
	const hiddenAtOnce = 32
	leads, hidden := m.ui.Leads(), 0
	for i := range m.ui.State.Layout.Windows {
		w := &m.ui.State.Layout.Windows[i]
		for _, tile := range w.Tiles(m.area(w)) {
			size, p := tile.Inset(1).Size(), m.ui.Pane(tile.Pane)
			if c := m.copies[tile.Pane]; c != nil {
				c.mode.Resize(size)
			}
			if !leads || size.X <= 0 || size.Y <= 0 || size == image.Pt(p.Cols, p.Rows) {
				continue
			}
			if i != m.ui.State.Layout.Current {
				if hidden++; hidden > hiddenAtOnce {
					continue
				}
			}
			m.ui.Session.Panes.Resize(tile.Pane, size.X, size.Y)
		}
	}
}

// followFocus tells programs when they gain or lose the focus.
func (m *Model) followFocus() {
	focused := m.ui.Focused()
	m.lastSandbox = cmp.Or(focused.Sandbox, m.lastSandbox)
	id := focused.ID
	if m.Blurred || !m.ui.Leads() {
		id = 0
	}
	delete(m.rang, id)
	if id == m.toldFocus {
		return
	}
	for _, told := range []layout.PaneID{m.toldFocus, id} {
		if m.Running(m.ui.Pane(told)) && m.ui.Leads() { // Any input would resume a suspended one.
			m.Keyboard.encode(told, func(s *term.Screen) []byte { return s.EncodeFocus(told == id) })
		}
	}
	m.toldFocus = id
}

// Leave tells the focused pane's program that nobody looks at it any more.
func (m *Model) Leave() {
	m.Blurred = true
	m.followFocus()
}

func (m *Model) typeIntoPane(key view.KeyMsg) tea.Cmd {
	p := m.ui.Focused()
	if p.ID == 0 || !m.ui.MayChange() {
		return nil
	}
	m.Keyboard.noteTyping(m.ui.Now, key.Event)
	sb := m.ui.Sandbox(p.Sandbox)
	switch idle := (sb.State == sandbox.Stopped || sb.State == sandbox.Unknown && sb.Failure != "") && len(sb.Steps) == 0; {
	case idle && key.Name == "Enter":
		return sandboxes.Resume(m.ui, sb)
	case idle:
		return m.ui.Flash("%s is not running. Press Enter.", sb.Name)
	case p.ExitStatus != nil:
		return m.ui.Flash("The command has ended. %s closes its pane.", m.ui.Keys.Label("kill-pane"))
	}
	m.Keyboard.Send(m.ui.Now, m.TypingTargets(), key.Event)
	return nil
}

// TypingTargets lists the panes that get what is typed. Synchronized input
// never crosses between the host and sandboxes.
func (m *Model) TypingTargets() []layout.PaneID {
	w, focused := m.ui.State.Layout.Window(), m.ui.Focused()
	if !w.SyncInput {
		return []layout.PaneID{focused.ID}
	}
	return slices.DeleteFunc(w.Panes(), func(id layout.PaneID) bool {
		p := m.ui.Pane(id)
		return id != focused.ID && (!m.Running(p) || onHost(p) != onHost(focused) || m.copies[id] != nil)
	})
}

// Keyboard types into panes, from any goroutine.
type Keyboard struct {
	ui        *view.Common
	busyUntil atomic.Int64 // when the user's last typing is over, in Unix nanoseconds
}

// Send gives each pane a key or a paste, encoded as its program has asked.
func (k *Keyboard) Send(now time.Time, panes []layout.PaneID, event uv.Event) {
	k.noteTyping(now, event)
	for _, id := range panes {
		k.encode(id, func(screen *term.Screen) []byte {
			if paste, ok := event.(uv.PasteEvent); ok {
				return screen.EncodePaste(paste.Content)
			}
			return screen.EncodeKey(event.(uv.KeyEvent))
		})
	}
}

// encode sends a pane what input returns, if that is anything.
func (k *Keyboard) encode(id layout.PaneID, input func(*term.Screen) []byte) {
	var encoded []byte
	k.ui.Session.Panes.View(id, func(screen *term.Screen) { encoded = input(screen) })
	if len(encoded) > 0 {
		k.ui.Session.Panes.Send(id, encoded)
	}
}

func (k *Keyboard) noteTyping(now time.Time, event uv.Event) {
	if key, ok := event.(uv.KeyPressEvent); ok && key.Code == uv.KeyEnter {
		k.busyUntil.Store(now.Add(pauseAfterEnter).UnixNano())
	} else if _, released := event.(uv.KeyReleaseEvent); !released {
		k.busyUntil.Store(now.Add(PauseMidLine).UnixNano())
	}
}

// RestsAt returns when the user will count as not typing.
func (k *Keyboard) RestsAt() time.Time { return time.Unix(0, k.busyUntil.Load()) }
