package pane

import (
	"strings"
	"unicode"

	"cohort/session/sandbox"
)

// awaitKey keeps a pane that is meant for an agent waiting while that has no key, and would only be
// refused. The key may come with another provider, which is installed first. It reports whether the pane is to start.
func (ps *Panes) awaitKey(conn *sandbox.Conn, p *pane) bool {
	keys, changes := make(keyPresses, 1), ps.Events.Observe()
	defer changes.Close()
	shown := ""
	defer func() {
		if shown != "" {
			p.locked(func() { p.screen.SetStatus("") })
			p.input.plug(nil)
		}
	}()
	for asked := false; ; {
		installed, _ := ps.Agents.Installed(conn)
		wanted := p.sandbox.Settings().Profile
		if installed == nil || wanted == nil || p.record().Agent == nil {
			return true
		}
		switch missing, settled := ps.Agents.KeyProblem(p.sandbox); {
		case !settled, missing != "" && missing == shown:
		case missing != "":
			shown, asked = missing, false
			p.input.plug(nil) // What was typed for the agent is no answer.
			p.input.plug(keys)
			p.sayKeyIsMissing(wanted.Title, missing)
			ps.Events.Output(p.id, nil)
			ps.caughtUp(conn, p)
		case installed.Is(wanted):
			return true
		case !asked:
			asked = true
			ps.Agents.InstallAgain(conn)
		}
		select {
		case key := <-keys:
			switch key {
			case 's':
				p.locked(func() { p.agent = nil })
			case '\r':
				return true
			}
		case <-changes.Changed:
		case <-p.closed:
			return false
		case <-conn.Context().Done():
			return false
		}
	}
}

func (p *pane) sayKeyIsMissing(title, why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen.Restart()
	p.remark(title + " starts once it has a key")
	for _, line := range strings.FieldsFunc(why, unicode.IsControl) {
		p.remark(line)
	}
	p.remark("Enter starts it without one, and s opens a shell")
	p.screen.SetStatus("blocked")
}
