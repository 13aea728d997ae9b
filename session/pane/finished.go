package pane

import (
	"slices"
	"time"

	"cohort/session/sandbox"
)

// leftAlone is how long nothing must happen in a pane before its user counts as gone.
const leftAlone = 10 * time.Minute

// AreFinished reports whether a sandbox has panes, and nobody is at work in any.
func (ps *Panes) AreFinished(sb *sandbox.Sandbox) bool {
	panes := ps.of(sb)
	return len(panes) > 0 && !slices.ContainsFunc(panes, func(p *pane) bool { return !p.isFinished() })
}

// isFinished never holds for a shell, or an agent that tells no status, as either may be doing anything.
func (p *pane) isFinished() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	typed := p.input.lastKey()
	switch {
	case p.exit != nil:
		return true
	case p.agent == nil, p.inTurn, p.unanswered() && p.doubt() > 0:
		return false
	case p.turns.outcome != "":
		return typed.Before(p.turns.ended) || time.Since(typed) > leftAlone
	}
	return p.turns.status == "idle" && min(time.Since(typed), time.Since(p.turns.changed)) > leftAlone
}

// WatchForUse returns a function that reports whether a pane of the sandbox has been opened or typed into since, or is in a turn.
func (ps *Panes) WatchForUse(sb *sandbox.Sandbox) (used func() bool) {
	began, before := time.Now(), ps.of(sb)
	return func() bool {
		return len(ps.InTurn(sb)) > 0 || slices.ContainsFunc(ps.of(sb), func(p *pane) bool {
			return !slices.Contains(before, p) || p.input.lastKey().After(began)
		})
	}
}
