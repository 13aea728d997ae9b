package deck

import (
	"cmp"
	"errors"
	"time"

	"cohort/session/layout"
	"cohort/ui/tty"
)

const numbersTime = 3 * time.Second

func (m *model) split(axis layout.Axis) {
	if w := m.state.Layout.Window(); w != nil {
		whole := *w
		whole.Zoomed = false
		tile := find(whole.Tiles(m.grid(&whole)), func(t layout.Tile) bool { return t.Pane == w.Focus })
		if room := [...]int{layout.SideBySide: tile.Dx(), layout.Stacked: tile.Dy()}; room[axis] < 2*layout.MinSize {
			m.flash("There is no room for another pane here.")
			return
		}
	}
	m.newPane(layout.Place{Split: m.focused().ID, Axis: axis, Focus: true})
}

// newPane opens a shell in the sandbox that was used last. Habit never opens one
// on the host, not even from a pane that is there.
func (m *model) newPane(at layout.Place) {
	if m.sandbox(m.lastSandbox).Name == "" {
		m.pickProject()
		return
	}
	_, err := m.manager.NewPane(m.lastSandbox, nil, at)
	m.report("", err)
	m.refresh()
}

func (m *model) openHostShell() {
	dir := cmp.Or(m.sandbox(m.focused().Sandbox).Project, m.client.Dir)
	_, err := m.manager.NewHostPane(dir, m.client.Env, layout.Place{Focus: true})
	m.report("", err)
	m.refresh()
}

func (m *model) confirmKillPane() {
	switch p := m.focused(); {
	case p.ExitStatus != nil:
		m.kill(p.ID)
	case p.ID != 0:
		m.confirm("Close "+paneName(p)+"?", "Its programs are ended. Files stay.", "close", func(m *model) { m.kill(p.ID) })
	}
}

func (m *model) confirmKillWindow() {
	if w := m.state.Layout.Window(); w != nil {
		ids := w.Panes()
		m.confirm("Close the window "+m.windowName(w)+"?", "The programs in its "+count(len(ids), "pane")+" are ended. Files stay.",
			"close", func(m *model) { m.kill(ids...) })
	}
}

func (m *model) kill(ids ...layout.PaneID) {
	var errs []error
	for _, id := range ids {
		if m.pane(id).ID != 0 {
			errs = append(errs, m.manager.KillPane(id))
		}
	}
	m.report("", errors.Join(errs...))
	m.refresh()
}

func (m *model) renameWindow() {
	w := m.state.Layout.Window()
	if w == nil {
		return
	}
	m.ask("Rename the window", "empty: named after its pane", w.Name, func(m *model, name string) {
		m.editLayout(func(l *layout.Layout) {
			if i := l.IndexOf(w.Focus); i >= 0 {
				l.Windows[i].Name = name
			}
		})
	})
}

func (m *model) windowName(w *layout.Window) string {
	return tty.Safe(cmp.Or(w.Name, m.pane(w.Focus).Sandbox, "host"))
}

func (m *model) showNumbers() { m.numbersTill = m.now.Add(numbersTime) }

func (m *model) focusNumber(index int) {
	if tiles := m.tiles(); index < len(tiles) {
		m.focus(tiles[index].Pane)
	}
}
