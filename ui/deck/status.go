package deck

import (
	"fmt"
	"slices"

	"cohort/session"
	"cohort/session/layout"
)

// needsUser reports whether a pane's program waits for the user.
func (m *model) needsUser(id layout.PaneID) bool {
	p := m.pane(id)
	return m.running(p) && (p.Status == "blocked" || m.messages.rang[id])
}

// waitingPanes lists the panes that need the user.
func (m *model) waitingPanes() []layout.PaneID {
	return slices.DeleteFunc(m.state.Layout.Panes(), func(id layout.PaneID) bool { return !m.needsUser(id) })
}

// nextWaiting goes to what is most urgent: held connections have a deadline.
func (m *model) nextWaiting() {
	switch {
	case len(m.state.Questions) > 0:
		m.focusPanel()
		return
	case len(m.state.Trust) > 0:
		m.reviewTrust()
		return
	}
	finished := func(id layout.PaneID) bool { return m.pane(id).Status == "done" || m.pane(id).Status == "error" }
	for _, wanted := range []func(layout.PaneID) bool{m.needsUser, finished} {
		if id := m.longestWaiting(wanted); id != 0 {
			m.focus(id)
			return
		}
	}
	m.flash("Nothing is waiting for you.")
}

// longestWaiting returns the wanted pane whose status is oldest, or the one
// after the focused pane if that is wanted too. It is 0 if there is none.
func (m *model) longestWaiting(wanted func(layout.PaneID) bool) layout.PaneID {
	queue := slices.DeleteFunc(m.state.Layout.Panes(), func(id layout.PaneID) bool { return !wanted(id) })
	if len(queue) == 0 {
		return 0
	}
	slices.SortStableFunc(queue, func(a, b layout.PaneID) int { return m.pane(a).Since.Compare(m.pane(b).Since) })
	return queue[(slices.Index(queue, m.focused().ID)+1)%len(queue)]
}

// announceStatuses calls the user, through the outer terminal, to an agent that
// has stopped working while they look elsewhere.
func (m *model) announceStatuses(old session.State) {
	for _, was := range old.Panes {
		p, s := m.pane(was.ID), &m.messages
		news := map[string]string{"blocked": "needs you", "done": "is done", "error": "has failed"}[p.Status]
		if news == "" || p.Since.Equal(was.Since) || m.hasFocus(p.ID) && !m.blurred || m.now.Sub(s.lastNotify) < alertGap {
			continue
		}
		s.lastNotify, s.lastBell = m.now, m.now
		m.terminal.Notify(p.Sandbox, program(p)+" "+news)
		m.terminal.Bell()
	}
}

// statusCounts gives the sign of each status that some of the panes have, the gravest first, and how many have it.
func (m *model) statusCounts(ids []layout.PaneID) (signs, counts []string) {
	for _, status := range []string{"error", "done", "working"} {
		having := slices.DeleteFunc(slices.Clone(ids), func(id layout.PaneID) bool {
			p := m.pane(id)
			return p.Status != status || !m.running(p) || m.needsUser(id) || len(m.sandbox(p.Sandbox).Steps) > 0
		})
		if len(having) > 0 {
			tone, sign, words := m.status(m.pane(having[0]))
			signs, counts = append(signs, tone.Render(sign)), append(counts, tone.Render(fmt.Sprint(sign, " ", len(having), " ", words)))
		}
	}
	return signs, counts
}
