package session

import (
	"context"
	"errors"
	"fmt"

	"cohort/session/agent"
	"cohort/session/layout"
	"cohort/store"
	"cohort/vm/problem"
)

// errAgentLeft means that a pane's agent has ended, and a shell is to take its place.
var errAgentLeft = errors.New("the agent has ended")

// OpenAgent opens a pane with the sandbox's agent, and returns once that runs.
// If name is given, that becomes the sandbox's agent first.
func (m *Manager) OpenAgent(ctx context.Context, sandbox, name string, at layout.Place) (layout.PaneID, error) {
	if _, err := agent.Load(m.home.Config, name); err != nil {
		return 0, err
	}
	if err := m.operate(ctx, sandbox, func(op *operation) error { return op.startWith(m.ctx, name) }); err != nil {
		return 0, err
	}
	id, err := m.addPane(sandbox, nil, &store.AgentRun{}, at)
	if err != nil {
		return 0, err
	}
	return id, m.settle(ctx, id)
}

// startWith is start with a choice of agent, which may be empty.
func (op *operation) startWith(ctx context.Context, name string) error {
	if err := op.chooseAgent(name); err != nil {
		return err
	}
	if err := op.start(ctx); err != nil {
		return err
	}
	return op.abortably(ctx, op.equip)
}

func errNoAgent(sandbox string) error {
	return problem.New("%s has no agent", sandbox).Hint("`cohort up DIR --agent claude` gives it one")
}

func (m *Manager) agentOf(conn *connection) *agent.Profile {
	m.mu.Lock()
	defer m.mu.Unlock()
	return conn.agent
}

// nextCommand returns what the pane is to run now. One that was meant for an
// agent becomes a shell if the sandbox has none. The caller holds p.mu.
func (p *pane) nextCommand(profile *agent.Profile) []string {
	last := p.agent
	p.inTurn = false
	if last == nil || profile == nil {
		p.agent = nil
		return p.command
	}
	p.agent = &store.AgentRun{Name: profile.Name(), Titles: profile.Titles}
	if p.agent.Resume = last.Resume; last.Resume {
		return profile.ResumeLatest()
	}
	if last.Name == profile.Name() {
		return profile.Reopen()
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

// replacePane puts an agent's pane where another was.
func (m *Manager) replacePane(old *pane, run *store.AgentRun) (layout.PaneID, error) {
	m.mu.Lock()
	at := layout.Place{Split: old.id, Focus: m.deck.Layout.Focused() == old.id}
	m.mu.Unlock()
	id, err := m.addPane(old.sandbox.name, nil, run, at)
	if err == nil {
		cols, rows := old.size()
		m.Resize(id, cols, rows)
		m.edit(func() { m.dropPane(old) })
	}
	return id, err
}

// restartAgents gives a sandbox's agents today's environment, and returns the pane of the last, or 0.
func (m *Manager) restartAgents(sb *sandbox) (id layout.PaneID) {
	m.mu.Lock()
	panes := m.panesOf(sb)
	m.mu.Unlock()
	for _, p := range panes {
		if run := p.agentRun(); run != nil {
			var err error
			id, err = m.replacePane(p, run)
			m.Events.Report(sb.name, err)
		}
	}
	return id
}

func (p *pane) agentRun() *store.AgentRun {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.agent
}
