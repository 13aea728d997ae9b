package session

import (
	"log/slog"
	"slices"
	"time"
)

const maxNotices = 20

// notify shows a notice in the deck, in place of an earlier one that says the
// same, and returns its ID.
func (m *Manager) notify(notice Notice) int {
	if notice.Problem {
		slog.Warn(notice.Text, "sandbox", notice.Sandbox)
	}
	m.edit(func() {
		if sb := m.sandboxes[notice.Sandbox]; sb != nil && sb.staging != nil {
			return // Whoever runs the trial tells of it.
		}
		m.lastNotice++
		notice.ID, notice.Time = m.lastNotice, time.Now()
		m.notices = slices.DeleteFunc(m.notices, func(old Notice) bool {
			return old.Sandbox == notice.Sandbox && old.Text == notice.Text
		})
		m.notices = append(m.notices[max(0, len(m.notices)-maxNotices+1):], notice)
	})
	return notice.ID
}

// complain shows an error that nobody is waiting for. It ignores nil.
func (m *Manager) complain(sandbox string, err error) {
	if err != nil && m.ctx.Err() == nil {
		m.notify(Notice{Sandbox: sandbox, Text: err.Error(), Problem: true})
	}
}

// complainer is complain for fault.Recover, which keeps a bug in one part from ending the daemon.
func (m *Manager) complainer(sandbox string) func(error) {
	return func(err error) { m.complain(sandbox, err) }
}

// Dismiss removes a notice.
func (m *Manager) Dismiss(id int) { m.dismissWhere(func(n Notice) bool { return n.ID == id }) }

func (m *Manager) dismissWhere(match func(Notice) bool) {
	m.edit(func() { m.notices = slices.DeleteFunc(m.notices, match) })
}
