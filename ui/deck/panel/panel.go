// Package panel is the egress panel: the gateway's decisions, the connections
// that it holds for an answer, and the leases. Bubble Tea's goroutine owns the Model.
package panel

import (
	"fmt"
	"image"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"cohort/session/layout"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

const (
	// dockWidth is the narrowest terminal that shows the panel by default.
	dockWidth = 100
	// openWidth is the panel's width while it has the keys. It then lies over the panes, so that opening it resizes no program.
	openWidth = 72
)

// Model is the panel.
type Model struct {
	ui      *view.Common
	toggled bool // the user wants it the other way than the terminal's width suggests
	listing
}

// listing is what starts afresh when the panel gives the keyboard back. It
// stands apart since commands read Model.ui from other goroutines.
type listing struct {
	focused bool

	all                          []egress.Decision            // oldest first, but see reload
	paths                        map[egress.Decision][]string // of each row, as from foldDownloads
	decisions, questions, leases []entry                      // that pass the filters
	// selected is the id of an entry. It never passes to another by itself: if
	// the entry goes, nothing is selected, so no key can land on the wrong host.
	selected any

	filter  dialog.Field
	typing  bool
	sandbox string
	verdict egress.Verdict
}

// An entry is a decision, a question or a lease.
type entry struct {
	id       any // comparable, and the same for as long as the entry is listed
	sandbox  string
	decision *egress.Decision
	question *egress.Question
	lease    *lease.Lease
}

// New returns the panel.
func New(ui *view.Common) *Model { return &Model{ui: ui} }

// Update takes keys, the mouse and the session's changes.
func (m *Model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.KeyMsg:
		if !m.typing {
			return m.ui.Do(m.ui.Keys.Lookup(keys.InPanel, msg.Name))
		}
		m.editFilter(msg)
	case view.MouseMsg:
		m.mouse(msg)
	case view.StateMsg:
		m.reload()
	case view.SyncMsg:
		if m.Area().Empty() {
			break
		}
		m.applyFilters()
		if len(m.questions) > 0 || slices.ContainsFunc(m.ui.State.Leases, func(l lease.Lease) bool { return l.State == lease.Active }) {
			m.ui.WakeEvery(time.Second)
		}
	}
	return nil
}

// Focused reports whether the panel has the keyboard, unless a dialog has.
func (m *Model) Focused() bool { return m.focused }

// Focus takes the keyboard, and selects what the user has most likely come for.
func (m *Model) Focus() {
	m.focused = true
	m.applyFilters()
	m.selectUrgent(m.reviewed())
	m.markReviewed()
}

// Blur gives the keyboard back. The filters go too, so that the docked panel hides nothing.
func (m *Model) Blur() {
	if m.focused {
		m.listing = listing{}
		m.reload()
	}
}

// Toggle shows or hides the docked panel.
func (m *Model) Toggle() { m.toggled = !m.toggled }

func (m *Model) reviewed() time.Time { return time.Unix(0, m.ui.Shared.Reviewed.Load()) }

func (m *Model) markReviewed() {
	if !m.ui.Client.ReadOnly {
		m.ui.Shared.Reviewed.Store(m.ui.Now.UnixNano())
	}
}

// DockedWidth is the room that the panel takes from a window.
func (m *Model) DockedWidth(w *layout.Window) int {
	if w == nil || w.Zoomed || (m.ui.Size.X >= dockWidth) == m.toggled {
		return 0
	}
	return min(max(m.ui.Size.X/4+6, 36), 56, m.ui.Size.X/2)
}

// Area is where the panel shows. It is empty if the panel is hidden.
func (m *Model) Area() image.Rectangle {
	area, width := m.ui.Body(), m.DockedWidth(m.ui.State.Layout.Window())
	if m.focused && m.ui.Size.X < dockWidth {
		width = m.ui.Size.X
	} else if m.focused {
		width = openWidth
	}
	area.Min.X = area.Max.X - width
	return area
}

// Unreviewed returns the latest leak and the latest denial since somebody was in the panel. A budget has its own notice.
func (m *Model) Unreviewed() (leak, denial egress.Decision) {
	since := m.reviewed()
	for _, d := range m.all {
		if d.Leak && d.Time.After(since) && !d.Time.Before(leak.Time) {
			leak = d
		}
		if d.Verdict == egress.Deny && d.Reason != egress.ReasonBudget && d.Time.After(since) && !d.Time.Before(denial.Time) {
			denial = d
		}
	}
	return leak, denial
}

// reload takes the latest decisions. While the user is in the panel its rows keep
// their order, and the selected one stays even if a flood has pushed it out.
func (m *Model) reload() {
	latest, paths := foldDownloads(m.ui.Session.Access.Decisions(m.sandbox, m.ui.Focused().Sandbox))
	if m.paths = paths; !m.focused {
		m.all = latest
		return
	}
	fresh := make(map[egress.Decision]egress.Decision, len(latest))
	for _, d := range latest {
		fresh[identity(d)] = d
	}
	var rows []egress.Decision
	for _, d := range slices.Concat(m.all, latest) {
		id := identity(d)
		if now, ok := fresh[id]; ok {
			rows = append(rows, now)
			delete(fresh, id)
		} else if m.selected == any(id) && !slices.ContainsFunc(rows, func(row egress.Decision) bool { return identity(row) == id }) {
			rows = append(rows, d)
		}
	}
	m.all = rows
}

// applyFilters lists the entries that pass. Questions always do.
func (m *Model) applyFilters() {
	words := strings.Fields(strings.ToLower(m.filter.Text()))
	passes := func(sandbox string, fields func() []string) bool {
		missing := func(word string) bool {
			return !strings.Contains(strings.ToLower(sandbox+" "+strings.Join(fields(), " ")), word)
		}
		return (m.sandbox == "" || m.sandbox == sandbox) && !slices.ContainsFunc(words, missing)
	}
	m.decisions, m.questions, m.leases = make([]entry, 0, len(m.all)), nil, nil
	for i := range m.all {
		d := &m.all[i]
		fields := func() []string {
			fields := []string{d.Method, d.Target(), d.Describe(), string(d.Verdict), string(d.Reason)}
			for _, path := range m.paths[identity(*d)] {
				fields = append(fields, d.Target()+path)
			}
			return fields
		}
		if (m.verdict == "" || m.verdict == d.Verdict) && passes(d.Sandbox, fields) {
			m.decisions = append(m.decisions, entry{id: identity(*d), sandbox: d.Sandbox, decision: d})
		}
	}
	for _, q := range m.ui.State.Questions {
		m.questions = append(m.questions, entry{id: q.ID, sandbox: q.Sandbox, question: &q})
	}
	for _, l := range m.ui.State.Leases {
		if passes(l.Sandbox, func() []string { return append([]string{l.Secret, string(l.State)}, l.Hosts...) }) {
			m.leases = append(m.leases, entry{id: l.ID, sandbox: l.Sandbox, lease: &l})
		}
	}
}

func (m *Model) editFilter(key view.KeyMsg) {
	switch {
	case key.Name == "Enter":
		m.typing = false
		return
	case keys.Cancels(key.Name):
		m.typing, m.filter = false, dialog.Field{}
	default:
		m.filter.Edit(key)
	}
	m.refilter()
}

func (m *Model) refilter() {
	if m.applyFilters(); m.selection().id == nil {
		m.selectUrgent(m.ui.Now)
	}
}

func (m *Model) entries() []entry { return slices.Concat(m.decisions, m.questions, m.leases) }

func (m *Model) isSelected(e entry) bool { return e.id != nil && e.id == m.selected }

// selection returns the selected entry, or the zero one.
func (m *Model) selection() entry { return view.Find(m.entries(), m.isSelected) }

func (m *Model) newestFirst() []entry {
	decisions := slices.Clone(m.decisions)
	slices.Reverse(decisions)
	return decisions
}

// selectUrgent prefers a question, then a leak and then a denial that came after reviewed.
func (m *Model) selectUrgent(reviewed time.Time) {
	decisions := m.newestFirst()
	leak := view.Find(decisions, func(e entry) bool { return e.decision.Leak && e.decision.Time.After(reviewed) })
	denial := view.Find(decisions, func(e entry) bool { return e.decision.Verdict == egress.Deny && e.decision.Time.After(reviewed) })
	m.selected = view.Find(slices.Concat(m.questions, []entry{leak, denial}, decisions, m.leases), func(e entry) bool { return e.id != nil }).id
}

func (m *Model) move(rows int) {
	entries := m.entries()
	if i := slices.IndexFunc(entries, m.isSelected); i >= 0 {
		m.selected = entries[min(max(i+rows, 0), len(entries)-1)].id
	} else if rows != 0 {
		m.selectUrgent(time.Time{})
	}
}

// nextSection selects the newest decision, the first question or the first lease, in turn.
func (m *Model) nextSection() {
	sections := slices.DeleteFunc([][]entry{m.newestFirst(), m.questions, m.leases}, func(s []entry) bool { return len(s) == 0 })
	if len(sections) > 0 {
		at := slices.IndexFunc(sections, func(s []entry) bool { return slices.ContainsFunc(s, m.isSelected) })
		m.selected = sections[(at+1)%len(sections)][0].id
	}
}

func (m *Model) mouse(msg view.MouseMsg) {
	if !msg.Clicked && msg.Wheel == 0 {
		return
	}
	rows, y := m.rows(), msg.At.Y-m.Area().Min.Y-1
	if !m.focused {
		m.Focus()
	}
	if msg.Clicked && y >= 0 && y < len(rows) && rows[y].id != nil {
		m.selected = rows[y].id
	}
	m.move(msg.Wheel)
}

// A row is one line of the panel: an entry, or else text, which may be empty.
type row struct {
	entry
	text string
}

// rows fills the Area. Questions and leases each get up to a third of it, so a
// flood of decisions can hide neither.
func (m *Model) rows() []row {
	l, width, height := &m.ui.Look, m.Area().Dx()-2, m.Area().Dy()-2
	part := func(entries []entry, fallback, height int) (rows []row) {
		at := slices.IndexFunc(entries, m.isSelected)
		if at < 0 {
			at = fallback
		}
		for i := range look.Around(at, len(entries), height) {
			rows = append(rows, row{entry: entries[i]})
		}
		return rows
	}
	section := func(heading string, entries []entry) []row {
		if len(entries) == 0 {
			return nil
		}
		head, shown := row{text: look.Divider + l.Strong.Render(look.Spaced(heading))}, part(entries, 0, max(height/3-1, 1))
		if len(shown) < len(entries) {
			head.text += l.Muted.Render(fmt.Sprint(len(entries), " "))
		}
		return append([]row{head}, shown...)
	}
	below := section("asking", m.questions)
	if below != nil {
		below = append(below, row{text: "   " + l.Hints(width-3, m.answerHints()...)})
	}
	below = append(below, section("leases", m.leases)...)
	above := make([]row, max(height-len(below), 0))
	decisions := m.decisions
	if !m.focused {
		decisions = keepingDenials(decisions, len(above))
	}
	copy(above, part(decisions, len(decisions), len(above)))
	return append(above, below...)
}
