package install

import (
	"cohort/session/sandbox"
	"cohort/vm/lease"
)

// KeyProblem implements pane.Agents.
func (in *Installer) KeyProblem(sb *sandbox.Sandbox) (problem string, settled bool) {
	key, settled := in.Access.AgentKey(sb)
	if key.State != lease.Missing {
		return "", settled
	}
	return key.Problem, true
}
