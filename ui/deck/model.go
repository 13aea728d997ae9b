package deck

import (
	"cmp"
	"context"
	"image"
	"image/color"
	"maps"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/themes"
	"cohort/vm/lease"
)

const spinPeriod = 250 * time.Millisecond

// model is one client's deck. Effects change it, and views only read it.
type model struct {
	manager  manager
	terminal terminal
	client   session.Client
	env      uv.Environ
	profile  colorprofile.Profile
	seat     *seat
	keyboard *keyboard

	now      time.Time
	size     image.Point
	state    session.State
	commands []tea.Cmd // of the update in hand

	keymap                 *keymap
	themes                 themes.Set
	preview                string // the theme under the picker's cursor
	foreground, background color.Color
	look                   look

	prefixed    bool
	repeatUntil time.Time
	numbersTill time.Time
	dialogs     []dialog // the last one has the keys
	panel       panel
	copies      map[layout.PaneID]*copying
	lastSearch  string
	mouse       mouse
	offers      offers
	messages    messages
	auditor     auditor
	audits      map[string]*auditing // by sandbox

	blurred     bool          // the terminal does not have the focus
	toldFocus   layout.PaneID // the pane that believes it has
	lastSandbox string
	// unwritten has the panes of busy sandboxes that have shown nothing yet.
	unwritten map[layout.PaneID]bool
}

func newModel(manager manager, terminal terminal, client session.Client, profile colorprofile.Profile, shared *shared) *model {
	return &model{
		manager: manager, terminal: terminal, client: client, env: client.Env, profile: profile,
		seat: shared.newSeat(), keyboard: &keyboard{panes: manager},
		copies: map[layout.PaneID]*copying{}, unwritten: map[layout.PaneID]bool{},
		messages: messages{rang: map[layout.PaneID]bool{}}, audits: map[string]*auditing{},
	}
}

func (m *model) start() {
	m.resize()
	if id := m.client.Focus; id != 0 {
		m.manager.EditLayout(func(l *layout.Layout) { l.Focus(id) })
	}
	m.state = m.manager.State()
	m.loadKeys()
	m.loadThemes()
	m.refresh()
	m.findTmuxPrefix()
}

// update applies a change and all that follows from it, and returns the slow
// work that it asks for.
func (m *model) update(now time.Time, change effect) []tea.Cmd {
	m.now, m.commands = now, nil
	change(m)
	m.dialogs = slices.DeleteFunc(m.dialogs, func(d dialog) bool { return !d.current(m) })
	m.makeOffers()
	m.expireMessages()
	m.fitPanes()
	m.followFocus()
	return m.commands
}

// refresh reads the session anew.
func (m *model) refresh() {
	old := m.state
	m.state = m.manager.State()
	if !maps.Equal(old.User.Keys, m.state.User.Keys) {
		m.loadKeys()
	}
	if old.User.Theme != m.state.User.Theme {
		m.preview = ""
		m.chooseTheme()
	}
	m.panel.refresh(m.manager.Decisions(), m.state)
	m.takeNotices()
	m.announcePorts(old)
	m.announceStatuses(old)
	maps.DeleteFunc(m.copies, func(id layout.PaneID, _ *copying) bool { return m.pane(id).ID == 0 })
	maps.DeleteFunc(m.audits, func(sandbox string, _ *auditing) bool { return m.sandbox(sandbox).Name == "" })
	clear(m.unwritten)
	for _, p := range m.state.Panes {
		if len(m.sandbox(p.Sandbox).Steps) > 0 {
			m.manager.View(p.ID, func(s *term.Screen) { m.unwritten[p.ID] = s.Cursor().X+s.Cursor().Y == 0 })
		}
	}
}

func (m *model) resize() {
	if cols, rows, err := m.terminal.Resize(); err == nil { // Reading reports a terminal that is gone.
		m.size = image.Pt(cols, rows)
	}
	m.lead()
}

// lead makes this client the one whose size counts.
func (m *model) lead() {
	if !m.client.ReadOnly {
		m.seat.claim()
	}
}

// fitPanes gives each pane the size of its tile, in every window.
func (m *model) fitPanes() {
	leads := m.seat.leads()
	for _, w := range m.state.Layout.Windows {
		for _, tile := range w.Tiles(m.grid(&w)) {
			size, p := tile.Inset(1).Size(), m.pane(tile.Pane)
			if c := m.copies[tile.Pane]; c != nil {
				c.Resize(size)
			}
			if leads && size.X > 0 && size.Y > 0 && size != image.Pt(p.Cols, p.Rows) {
				m.manager.Resize(tile.Pane, size.X, size.Y)
			}
		}
	}
}

// followFocus tells programs when they gain or lose the focus.
func (m *model) followFocus() {
	focused := m.focused()
	m.lastSandbox = cmp.Or(focused.Sandbox, m.lastSandbox)
	id := focused.ID
	if m.blurred || !m.seat.leads() {
		id = 0
	}
	delete(m.messages.rang, id)
	if id == m.toldFocus {
		return
	}
	for _, told := range []layout.PaneID{m.toldFocus, id} {
		if m.running(m.pane(told)) && m.seat.leads() { // Any input would resume a suspended one.
			m.keyboard.encode(told, func(s *term.Screen) []byte { return s.EncodeFocus(told == id) })
		}
	}
	m.toldFocus = id
}

// nextWake returns when the deck would next look different by itself.
func (m *model) nextWake() time.Time {
	period := time.Minute
	counting := func(l lease.Lease) bool { return l.State == lease.Active }
	if !m.panelArea().Empty() && (len(m.state.Questions) > 0 || slices.ContainsFunc(m.state.Leases, counting)) {
		period = time.Second
	}
	if slices.ContainsFunc(m.tiles(), func(t layout.Tile) bool { return len(m.sandbox(m.pane(t.Pane).Sandbox).Steps) > 0 }) {
		period = spinPeriod
	}
	next := m.now.Truncate(period).Add(period)
	for _, at := range append(m.messages.deadlines(), m.repeatUntil, m.numbersTill, m.offers.pausedAt, m.offers.armedAt, m.overviewDue()) {
		if at.After(m.now) && at.Before(next) {
			next = at
		}
	}
	return next
}

// later runs slow work in the background, and then the effect that it returns.
// The work goes on even if the user detaches, and must not touch the model.
func (m *model) later(work func(context.Context) effect) {
	m.commands = append(m.commands, func() tea.Msg {
		then := work(context.Background())
		return effect(func(m *model) {
			m.refresh()
			then(m)
		})
	})
}

// attempt runs slow work in the background, and shows done or its error.
func (m *model) attempt(done string, work func(context.Context) error) {
	m.later(func(ctx context.Context) effect {
		err := work(ctx)
		return func(m *model) { m.report(done, err) }
	})
}

func (m *model) editLayout(edit func(*layout.Layout)) {
	m.manager.EditLayout(edit)
	m.refresh()
}

// editWindow changes the current window, if there is one.
func (m *model) editWindow(edit func(w *layout.Window, area image.Rectangle)) {
	m.editLayout(func(l *layout.Layout) {
		if w := l.Window(); w != nil {
			edit(w, m.grid(w))
		}
	})
}

func (m *model) focus(id layout.PaneID) {
	m.panel.blur()
	m.editLayout(func(l *layout.Layout) { l.Focus(id) })
}

// find returns the first item that matches, or the zero value.
func find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		found = items[i]
	}
	return found
}

func (m *model) pane(id layout.PaneID) session.Pane {
	return find(m.state.Panes, func(p session.Pane) bool { return p.ID == id })
}

func (m *model) focused() session.Pane { return m.pane(m.state.Layout.Focused()) }

func (m *model) sandbox(name string) session.Sandbox {
	return find(m.state.Sandboxes, func(s session.Sandbox) bool { return s.Name == name })
}

func onHost(p session.Pane) bool { return p.ID != 0 && p.Sandbox == "" }

// running reports whether the pane's program can take input now.
func (m *model) running(p session.Pane) bool {
	return onHost(p) || p.ExitStatus == nil && m.sandbox(p.Sandbox).State == session.Running
}
