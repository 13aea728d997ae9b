package session

import (
	"context"
	"errors"
	"fmt"

	"cohort/session/layout"
	"cohort/store"
)

// Converse has a sandbox's agent answer one prompt without a terminal, and returns its
// exit status. With goOn it keeps to the agent's latest conversation.
func (m *Manager) Converse(ctx context.Context, sandbox, prompt string, goOn bool, stdio Stdio) (int, error) {
	sb, conn, err := m.connected(ctx, sandbox)
	if err != nil {
		return 0, err
	}
	p := m.agentOf(conn)
	if p == nil {
		return 0, errNoAgent(sandbox)
	}
	ask := p.Ask
	if goOn {
		ask = p.FollowUp
	}
	command, err := ask(prompt)
	if err != nil {
		return 0, err
	}
	stdio.In = nil // An agent would wait for the end of it.
	m.edit(func() { conn.turns.asked++ })
	defer m.edit(func() { conn.turns.asked-- })
	m.markTurn(sb, conn, noPane, true)
	defer m.markTurn(sb, conn, noPane, false)
	return m.Exec(ctx, sandbox, command, stdio)
}

// Reopen forks a snapshot, and gives the fork a pane in which the agent goes
// on with its conversation. Without an agent, that is a shell.
func (m *Manager) Reopen(ctx context.Context, name, label string) (Pane, error) {
	m.mu.Lock()
	forkName := firstFree(nameAfter(fmt.Sprintf("%.26s-%s", name, label)), m.nameTaken)
	m.mu.Unlock()
	if _, err := m.Fork(ctx, name, forkName, label); err != nil {
		return Pane{}, err
	}
	id, err := m.addPane(forkName, nil, &store.AgentRun{Resume: true}, layout.Place{})
	if err != nil {
		return Pane{}, errors.Join(err, m.Remove(context.WithoutCancel(ctx), forkName))
	}
	return Pane{ID: id, Sandbox: forkName}, m.settle(ctx, id)
}
