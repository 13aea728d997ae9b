package pane

import (
	"errors"
	"strings"
	"unicode"

	"cohort/session/agent"
	"cohort/session/sandbox"
	"cohort/vm/problem"
)

// awaitAgent keeps a pane that is meant for an agent waiting until that is installed,
// or the user settles for a shell. It reports whether the pane is to start.
func (ps *Panes) awaitAgent(conn *sandbox.Conn, p *pane) bool {
	keys, changes := make(keyPresses, 1), ps.Events.Observe()
	defer changes.Close()
	var shown error
	for asked := false; ; {
		name := p.sandbox.Settings().Agent
		installed, failure := ps.Agents.Installed(conn)
		switch {
		case installed != nil, name == "", name == agent.Shell, p.record().Agent == nil:
			if shown != nil {
				p.locked(func() { p.screen.SetStatus("") })
				p.input.plug(nil)
			}
			return true
		case failure == nil && !asked:
			asked = true
			ps.Agents.InstallAgain(conn)
		case failure != nil && !errors.Is(failure, shown):
			shown = failure
			p.input.plug(nil) // What was typed for the agent is no answer.
			p.input.plug(keys)
			p.offerRetry(failure)
			ps.Events.Output(p.id, nil)
			ps.caughtUp(conn, p)
		}
		select {
		case key := <-keys:
			switch key {
			case 's':
				p.locked(func() { p.agent = nil })
			case '\r':
				ps.Agents.InstallAgain(conn)
			}
		case <-changes.Changed:
		case <-p.closed:
			return false
		case <-conn.Context().Done():
			p.input.plug(nil)
			return false
		}
	}
}

// offerRetry says why the pane has no agent.
func (p *pane) offerRetry(failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen.Restart()
	// The text can quote the guest or a registry.
	for _, line := range strings.FieldsFunc(problem.Text(failure), unicode.IsControl) {
		p.remark(line)
	}
	p.remark("Enter tries again, and s opens a shell")
	p.screen.SetStatus("error")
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
