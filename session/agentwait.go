package session

import (
	"errors"
	"strings"
	"unicode"

	"cohort/session/agent"
	"cohort/vm/problem"
)

// awaitAgent holds a pane that is meant for an agent until that is installed,
// or the user settles for a shell. It reports whether the pane is to start.
func (m *Manager) awaitAgent(conn *connection, p *pane) bool {
	sb, keys := p.sandbox, make(keyPresses, 1)
	changes := m.Events.Observe()
	defer changes.Close()
	var shown error
	for asked := false; ; {
		m.mu.Lock()
		name, equipped, failure := sb.settings.Agent, conn.agent != nil, conn.noAgent
		m.mu.Unlock()
		switch {
		case equipped, name == "", name == agent.Shell, p.agentRun() == nil:
			if shown != nil {
				p.endOffer()
			}
			return true
		case failure == nil && !asked:
			asked = true
			m.equipAgain(sb, conn)
		case failure != nil && !errors.Is(failure, shown):
			shown = failure
			p.offerRetry(failure, keys)
			m.Events.Output(p.id, nil)
			m.caughtUp(conn, p)
		}
		select {
		case key := <-keys:
			switch key {
			case 's':
				p.leaveUnstarted()
			case '\r':
				m.equipAgain(sb, conn)
			}
		case <-changes.Changed:
		case <-p.closed:
			return false
		case <-conn.ctx.Done():
			p.plug(nil)
			return false
		}
	}
}

// equipAgain leaves its result in conn.
func (m *Manager) equipAgain(sb *sandbox, conn *connection) {
	m.edit(func() {
		if sb.operations == 0 || conn.noAgent == nil { // A key that repeats must not queue up work.
			m.inBackground(sb, func(op *operation) {
				if sb.conn == conn {
					_ = op.abortably(m.ctx, op.equip)
				}
			})
		}
	})
}

// offerRetry says why the pane has no agent, and has its keys go to keys.
func (p *pane) offerRetry(failure error, keys keyPresses) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen.Restart()
	// The text can quote the guest or a registry.
	for _, line := range strings.FieldsFunc(problem.Text(failure), unicode.IsControl) {
		p.remark(line)
	}
	p.remark("Enter tries again, and s opens a shell")
	p.screen.SetStatus("error")
	p.keyboard, p.typeAhead = keys, nil
}

func (p *pane) endOffer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen.SetStatus("")
	p.keyboard = nil
}

func (p *pane) leaveUnstarted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.agent = nil
}

// keyPresses is the keyboard of a pane that has no program yet.
type keyPresses chan byte

func (k keyPresses) Input(p []byte) error {
	if len(p) == 1 {
		select {
		case k <- p[0]:
		default:
		}
	}
	return nil
}

func (keyPresses) Reply([]byte, int64) error { return nil }
