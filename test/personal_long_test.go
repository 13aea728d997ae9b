//go:build long

package test

import (
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

func TestLongEachAgentIsBrought(t *testing.T) {
	for agent, own := range ownFiles {
		t.Run(agent, func(t *testing.T) {
			s, project := newFurtherAgentStory(t, agent, furtherHosts[agent]...)
			s.haveOwn(agent)
			s.Write(filepath.Join(s.Home, "config.toml"), "shell = 'fish'\n")
			rig.Contains(t, s.Try("agent", "bring").Stderr, "Add --yes")
			rig.Contains(t, s.Run("agent", "bring", "--yes"), "brings    "+own.instructions, "left out  "+own.settings)
			s.Run("up", project, "--backend", "container", "--yes")
			s.heardOwn(agent)
		})
	}
}

func TestLongTasksWithOwnSettings(t *testing.T) {
	s := newAgentStory(t)
	s.Write(filepath.Join(s.Home, "config.toml"), "agent = 'claude'\nshell = 'zsh'\n"+inContainers+s.model.Rules())
	s.Write(filepath.Join(s.Home, "dotfiles", ".claude.json"), `{"theme": "light", "projects": {"/workspace": {"hasTrustDialogAccepted": false}}}`)
	s.Write(filepath.Join(s.Home, "dotfiles", ".claude", "settings.json"), `{"model": "dotfiles-model"}`)
	project := s.Project("app", "notes.txt", "one\n")
	s.Script(project, "git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm one")
	tasks := strings.Fields(s.Run("task", project, "-n", "3"))
	rig.Equal(t, "the number of tasks", len(tasks), 3)
	for _, task := range tasks {
		s.waitStatus(s.Panes(task)[0], "idle")
		s.WaitPane(s.Panes(task)[0], "dotfiles-model")
	}
	s.Run("agent", "ask", tasks[0], mock.Prompt("echo $ZSH_NAME >/workspace/made"))
	rig.Equal(t, "the shell of the agent's tool", s.Sh(tasks[0], "cat made"), "zsh")
}
