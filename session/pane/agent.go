package pane

import (
	"errors"
	"fmt"
	"time"

	"cohort/session/agent"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/store"
)

// errAgentLeft means that a pane's agent has ended, and a shell is to take its place.
var errAgentLeft = errors.New("the agent has ended")

// nextCommand returns what the pane is to run now. One that was meant for an
// agent becomes a shell if the sandbox has none. The caller holds p.mu.
func (p *pane) nextCommand(profile *agent.Profile) []string {
	last := p.agent
	p.start = start{}
	if p.turns.note(""); last != nil { // One that went to an agent which has just ended is kept, so that the wait can say so.
		p.submitted = nil
	}
	if last == nil || profile == nil {
		p.agent = nil
		return p.command
	}
	p.agent = &store.AgentRun{Name: profile.Name(), Titles: profile.Titles}
	p.start = start{until: time.Now().Add(startWait), before: p.shown(), drawsItself: profile.Package != ""}
	if p.agent.Resume = last.Resume; last.Resume {
		return profile.ResumeLatest()
	}
	if last.Name == profile.Name() {
		return profile.Reopen()
	}
	if last.Prompt != "" { // It says that it is idle before it begins on that.
		p.submitted = &submission{at: time.Now(), before: p.turns, toAgent: true, isPrompt: true}
	}
	return profile.Start(last.Prompt)
}

// leaveAgent turns an agent's pane into a shell's, and reports whether it was one.
func (p *pane) leaveAgent(status int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.agent == nil {
		return false
	}
	ending := "has ended"
	if status != 0 {
		ending = fmt.Sprint("failed with status ", status)
	}
	p.screen.Restart()
	p.remark(p.agent.Name + " " + ending + "; this is a shell")
	p.agent, p.pty = nil, ""
	return true
}

// readTitle takes the status from a new title, for an agent that shows it there.
// The caller holds p.mu.
func (p *pane) readTitle() {
	if p.agent != nil {
		p.screen.SetStatus(agent.Titles(p.agent.Titles).Status(p.screen.Title(), p.screen.Status()))
	}
}

// checkStatus announces a pane's new status, and notices when its agent begins or ends a turn.
func (ps *Panes) checkStatus(p *pane) {
	ps.announce(p)
	var was, is bool
	p.locked(func() {
		status := p.screen.Status()
		was, is = p.inTurn, p.agent != nil && !p.isClosed() && (status == "working" || status == "blocked" && p.inTurn)
		p.inTurn = is
	})
	if was != is {
		ps.TurnChanged(p.sandbox, p.id, is)
	}
}

// InTurn lists the sandbox's panes whose agents are in a turn.
func (ps *Panes) InTurn(sb *sandbox.Sandbox) (ids []int) {
	for _, p := range ps.of(sb) {
		p.locked(func() {
			if p.inTurn && p.agent != nil {
				ids = append(ids, int(p.id))
			}
		})
	}
	return ids
}

// LatestAgent returns the one of a sandbox's agents' panes whose status has changed last, or 0 if there is none.
func (ps *Panes) LatestAgent(sb *sandbox.Sandbox) (id layout.PaneID) {
	var latest time.Time
	for _, p := range ps.of(sb) {
		p.locked(func() {
			if p.agent != nil && !p.turns.changed.Before(latest) {
				id, latest = p.id, p.turns.changed
			}
		})
	}
	return id
}

// ReplaceWithAgent puts an agent's pane where another pane of its sandbox is.
func (ps *Panes) ReplaceWithAgent(id layout.PaneID, run *store.AgentRun) (layout.PaneID, error) {
	old, err := ps.get(id)
	if err != nil {
		return 0, err
	}
	_, deck := ps.all()
	if id, err = ps.Add(old.sandbox.Name, nil, run, layout.Place{Split: id, Focus: deck.Layout.Focused() == id}); err == nil {
		cols, rows := old.size()
		ps.Resize(id, cols, rows)
		ps.drop(old)
	}
	return id, err
}

// RestartAgents gives a sandbox's agents today's environment, and returns the pane of the last, or 0.
func (ps *Panes) RestartAgents(sb *sandbox.Sandbox) (id layout.PaneID) {
	for _, p := range ps.of(sb) {
		if run := p.record().Agent; run != nil {
			var err error
			id, err = ps.ReplaceWithAgent(p.id, run)
			ps.Events.Report(sb.Name, err)
		}
	}
	return id
}
