package deck

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cohort/session"
)

// inSandbox makes an action of something that is done to the focused pane's sandbox.
func inSandbox(run func(*model, session.Sandbox)) func(*model) {
	return func(m *model) {
		if sb := m.sandbox(m.focused().Sandbox); sb.Name != "" {
			run(m, sb)
		} else {
			m.flash("That needs a pane in a sandbox.")
		}
	}
}

func (m *model) resume(sb session.Sandbox) {
	if request := m.trustRequest(sb.Project); sb.Untrusted && request.Project != "" {
		m.offer(trustPage(request)) // The Enter that leads here may be the end of a typed command.
		return
	}
	m.later(func(ctx context.Context) effect {
		err := m.manager.Resume(ctx, sb.Name)
		return func(m *model) {
			if now := m.sandbox(sb.Name); now.Failure == "" && !now.Untrusted { // Else its panes say why.
				m.report("", err)
			}
		}
	})
}

func (m *model) suspend(sb session.Sandbox) {
	m.attempt("Suspended "+sb.Name+".", func(ctx context.Context) error { return m.manager.Suspend(ctx, sb.Name) })
}

func (m *model) confirmStop(sb session.Sandbox) {
	m.confirm("Stop "+sb.Name+"?", "Its programs are ended. Its files and the panes' history stay.", "stop", func(m *model) {
		m.attempt("Stopped "+sb.Name+".", func(ctx context.Context) error { return m.manager.Stop(ctx, sb.Name) })
	})
}

// withLosses keeps the keyboard while it looks for work to lose, so that the question
// that ask opens cannot come up over a pane and take a typed y for the answer.
func (m *model) withLosses(sb session.Sandbox, ask func(*model, session.Losses)) {
	looking := &page{title: sb.Name, tone: accent, width: dialogWidth, body: func(m *model, width int) []string {
		return wrap(m.look.muted, "Looking for work that was not brought back…", width)
	}}
	m.open(looking)
	m.later(func(ctx context.Context) effect {
		losses := m.manager.Losses(ctx, sb.Name)
		return func(m *model) {
			if m.isOpen(looking) {
				m.close(looking)
				ask(m, losses)
			}
		}
	})
}

func (m *model) confirmRemove(sb session.Sandbox) {
	text := fmt.Sprintf("Its disk, with all the work that is only there, and its snapshots are deleted for good. %s stays as it is.", m.shortPath(sb.Project))
	m.withLosses(sb, func(m *model, losses session.Losses) {
		m.confirm("Destroy "+sb.Name+"?", paragraphs(text, losses.Warning, losses.Note), "destroy", func(m *model) {
			m.attempt("Destroyed "+sb.Name+".", func(ctx context.Context) error { return m.manager.Remove(ctx, sb.Name) })
		})
	})
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n")
}
