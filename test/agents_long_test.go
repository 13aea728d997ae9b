//go:build long

package test

import (
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

func TestLongClaudeCodeInAVM(t *testing.T) {
	t.Parallel()
	s := newAgentStory(t)
	s.up("claude", "qemu")
	s.takeTurn("claude")
	s.checkKey("claude")
}

func TestLongChangesOfASuspendedVM(t *testing.T) {
	t.Parallel()
	checkChangesAtRest(t, "qemu", "suspend", "suspended")
}

func TestLongOtherAgents(t *testing.T) {
	t.Parallel()
	for _, agent := range []string{"gemini", "opencode"} {
		t.Run(agent, func(t *testing.T) {
			s := newAgentStory(t)
			// It boots without the agent, which must then be copied in.
			project := s.Project(agent, "cohort.toml", s.model.Rules())
			s.Run("up", project, "--backend", "container", "--yes")
			s.Run("up", project, "--agent", agent)
			rig.Contains(t, s.Run("agent", "ask", agent, mock.Prompt("echo headless >notes.txt")), mock.Answer)
			rig.Equal(t, "the edited file", s.Sh(agent, "cat notes.txt"), "headless")
			s.Run("stop", agent)
			s.Run("resume", agent)
			rig.Contains(t, s.Sh(agent, "readlink ~/.local/bin/"+agent), "/opt/cohort/")
			s.takeTurn(agent)
			s.checkKey(agent)
		})
	}
}
