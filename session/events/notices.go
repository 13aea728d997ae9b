package events

import (
	"log/slog"
	"slices"
	"time"

	"cohort/vm"
	"cohort/vm/problem"
)

const (
	maxNotices = 20
	maxCaveats = 500 // that are remembered
)

// Notice is something that the user should know but need not answer.
type Notice struct {
	ID      int       `json:"id"`
	Time    time.Time `json:"time"`
	Sandbox string    `json:"sandbox,omitempty"`
	Text    string    `json:"text"`
	Problem bool      `json:"problem,omitempty"`
	// Action names the deck's action that helps. The deck adds its key.
	Action string `json:"-"`
	// Caveat is set for a routine caveat, which is no problem. Of all with the same value, a deck shows one.
	Caveat string `json:"-"`
}

// Warning makes a notice of a step that is a warning.
func Warning(sandbox string, step vm.Step) Notice {
	if step.Routine {
		return Notice{Sandbox: sandbox, Text: step.Text, Caveat: step.Text}
	}
	return Notice{Sandbox: sandbox, Text: step.Text, Problem: true}
}

// Notify shows a notice in the deck, in place of an earlier one that says the
// same, and returns its ID. A problem is also logged.
func (h *Hub) Notify(notice Notice) int {
	if notice.Problem {
		slog.Warn(notice.Text, "sandbox", notice.Sandbox)
	}
	h.Edit(&h.mu, func() {
		if slices.Contains(h.muted, notice.Sandbox) || h.isOldNews(notice.Caveat) {
			return
		}
		h.lastNotice++
		notice.ID, notice.Time = h.lastNotice, time.Now()
		h.notices = slices.DeleteFunc(h.notices, func(old Notice) bool {
			return old.Sandbox == notice.Sandbox && old.Text == notice.Text
		})
		h.notices = append(h.notices[max(0, len(h.notices)-maxNotices+1):], notice)
	})
	return notice.ID
}

// isOldNews reports whether a caveat has been shown, or waits to be. The caller holds h.mu.
func (h *Hub) isOldNews(caveat string) bool {
	return caveat != "" && (slices.Contains(h.shown, caveat) || slices.ContainsFunc(h.notices, func(n Notice) bool { return n.Caveat == caveat }))
}

// Report shows an error that nobody is waiting for. It ignores nil.
func (h *Hub) Report(sandbox string, err error) {
	select {
	case <-h.Done:
	default:
		if err != nil {
			h.Notify(Notice{Sandbox: sandbox, Text: problem.Text(err), Problem: true})
		}
	}
}

// Reporter is Report for fault.Recover, which keeps a bug in one part from ending the daemon.
func (h *Hub) Reporter(sandbox string) func(error) {
	return func(err error) { h.Report(sandbox, err) }
}

// Mute keeps a sandbox's notices out of the deck, or ends that.
func (h *Hub) Mute(sandbox string, on bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.muted = slices.DeleteFunc(h.muted, func(name string) bool { return name == sandbox })
	if on {
		h.muted = append(h.muted, sandbox)
	}
}

// Notices lists those that have not been dismissed, oldest first.
func (h *Hub) Notices() []Notice {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.notices)
}

// Dismiss removes a notice that the user has seen.
func (h *Hub) Dismiss(id int) {
	h.DismissWhere(func(n Notice) bool {
		if n.ID == id && n.Caveat != "" {
			h.shown = append(h.shown[max(0, len(h.shown)-maxCaveats+1):], n.Caveat)
		}
		return n.ID == id
	})
}

// DismissWhere removes the notices that match.
func (h *Hub) DismissWhere(match func(Notice) bool) {
	h.Edit(&h.mu, func() { h.notices = slices.DeleteFunc(h.notices, match) })
}
