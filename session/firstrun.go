package session

import (
	"context"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/layout"
	"cohort/store"
)

// noteFirstRun has the deck ask for an agent, if the pane belongs to the home's
// first sandbox and no file has chosen one.
func (m *Manager) noteFirstRun(sb *sandbox, id layout.PaneID) {
	m.edit(func() {
		manifest := sb.project.trusted
		if proposed := sb.project.proposed; proposed != nil {
			manifest = proposed.manifest
		}
		if len(m.sandboxes) == 1 && sb.record.Agent+manifest.Agent()+m.user.Agent() == "" {
			m.firstPane = id
		}
	})
}

// awaitingChoice is the first run's pane for as long as it is the only one, and
// nobody has used it. The caller holds m.mu.
func (m *Manager) awaitingChoice() *pane {
	p := m.panes[m.firstPane]
	if p == nil || len(m.panes) > 1 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.typedInto {
		return nil
	}
	return p
}

// ChooseFirstAgent answers State.FirstRun: it makes the agent, or agent.Shell, the
// user's default, and opens it in place of the first run's shell.
func (m *Manager) ChooseFirstAgent(ctx context.Context, name string) error {
	if _, err := agent.Load(m.home.Config, name); err != nil {
		return err
	}
	if err := config.SetUser(m.home.Config, "", "agent", name); err != nil {
		return err
	}
	if err := m.readUserFiles(ctx); err != nil {
		return err
	}
	var unused *pane
	m.edit(func() { unused, m.firstPane = m.awaitingChoice(), 0 })
	if unused == nil || name == agent.Shell {
		return nil
	}
	_, err := m.replacePane(unused, &store.AgentRun{})
	return err
}
