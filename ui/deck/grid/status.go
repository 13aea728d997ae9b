package grid

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// alertGap is the least time between two bells, or two desktop notifications.
const alertGap = time.Second

// Status is a pane's state as a sign and in words. Both are empty if there is nothing to say.
func (m *Model) Status(p pane.Info) (tone look.Tone, sign, words string) {
	l := &m.ui.Look
	switch sb := m.ui.Sandbox(p.Sandbox); {
	case sb.State == sandbox.Unreachable:
		return l.Warning, "⇹", string(sb.State)
	case sb.Paused != "":
		return l.Warning, "▲", "paused: no disk space"
	case len(sb.Steps) > 0:
		return l.Info, m.ui.Spinner.View(), "busy"
	case sb.Untrusted:
		return l.Warning, "▲", "not trusted"
	case sb.Failure != "":
		return l.Danger, "✗", "failed"
	case sb.State == sandbox.Stopped, sb.State == sandbox.Suspended, sb.State == sandbox.Unknown:
		return l.Muted, "■", string(sb.State)
	case p.ExitStatus != nil && *p.ExitStatus != 0:
		return l.Danger, "✗", fmt.Sprint("exit ", *p.ExitStatus)
	case m.NeedsUser(p.ID):
		return l.Warning, "▲", "needs you"
	case p.Status == "working":
		return l.Info, "◐", p.Status
	case p.Status == "done":
		return l.Good, "✓", p.Status
	case p.Status == "error":
		return l.Danger, "✗", p.Status
	case p.Status == "idle":
		return l.Muted, "○", p.Status
	}
	return l.Muted, "", ""
}

// NeedsUser reports whether a pane's program waits for the user.
func (m *Model) NeedsUser(id layout.PaneID) bool {
	p := m.ui.Pane(id)
	return m.Running(p) && (p.Status == "blocked" || m.rang[id])
}

// WaitingPanes lists the panes that need the user.
func (m *Model) WaitingPanes() []layout.PaneID {
	return slices.DeleteFunc(m.ui.State.Layout.Panes(), func(id layout.PaneID) bool { return !m.NeedsUser(id) })
}

// FocusWaiting goes to the pane that has needed the user longest, or else to one that
// has finished. If the focused pane is such a one, it goes to the next.
func (m *Model) FocusWaiting() tea.Cmd {
	finished := func(id layout.PaneID) bool { return m.ui.Pane(id).Status == "done" || m.ui.Pane(id).Status == "error" }
	for _, wanted := range []func(layout.PaneID) bool{m.NeedsUser, finished} {
		if queue := slices.DeleteFunc(m.ui.State.Layout.Panes(), func(id layout.PaneID) bool { return !wanted(id) }); len(queue) > 0 {
			slices.SortStableFunc(queue, func(a, b layout.PaneID) int { return m.ui.Pane(a).Since.Compare(m.ui.Pane(b).Since) })
			m.Focus(queue[(slices.Index(queue, m.ui.Focused().ID)+1)%len(queue)])
			return nil
		}
	}
	return m.ui.Flash("Nothing is waiting for you.")
}

// ring passes programs' bells and notifications on to the outer terminal.
func (m *Model) ring(events view.PaneEventsMsg) {
	for _, event := range events {
		switch now := m.ui.Now; event.Kind {
		case term.Notification:
			if m.rang[event.Pane] = true; now.Sub(m.lastNotify) >= alertGap {
				m.lastNotify = now
				m.ui.Terminal.Notify(cmp.Or(m.ui.Pane(event.Pane).Sandbox, "host"), strings.TrimSpace(event.Title+" "+event.Text))
			}
		case term.Bell:
			if m.rang[event.Pane] = true; now.Sub(m.lastBell) >= alertGap {
				m.lastBell = now
				m.ui.Terminal.Bell()
			}
		}
	}
}

var newsOfStatus = map[string]string{"blocked": "needs you", "done": "is done", "error": "has failed"}

// announceStatuses calls the user, through the outer terminal, to an agent that
// has stopped working while they look elsewhere.
func (m *Model) announceStatuses(old session.State) {
	for _, was := range old.Panes {
		p := m.ui.Pane(was.ID)
		news := newsOfStatus[p.Status]
		if news == "" || p.Since.Equal(was.Since) || m.hasFocus(p.ID) && !m.Blurred || m.ui.Now.Sub(m.lastNotify) < alertGap {
			continue
		}
		m.lastNotify, m.lastBell = m.ui.Now, m.ui.Now
		m.ui.Terminal.Notify(p.Sandbox, program(p)+" "+news)
		m.ui.Terminal.Bell()
	}
}

// StatusCounts gives the sign of each status that some of the panes have, the gravest first, and how many have it.
func (m *Model) StatusCounts(ids []layout.PaneID) (signs, counts []string) {
	for _, status := range []string{"error", "done", "working"} {
		having := slices.DeleteFunc(slices.Clone(ids), func(id layout.PaneID) bool {
			p := m.ui.Pane(id)
			return p.Status != status || !m.Running(p) || m.NeedsUser(id) || m.busy(id)
		})
		if len(having) > 0 {
			tone, sign, words := m.Status(m.ui.Pane(having[0]))
			signs, counts = append(signs, tone.Render(sign)), append(counts, tone.Render(fmt.Sprint(sign, " ", len(having), " ", words)))
		}
	}
	return signs, counts
}
