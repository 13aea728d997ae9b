package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

// scripted is an agent that runs each line it is given as one turn.
const scripted = `title = "Scripted"
program = "scripted"
prompt = ["{prompt}"]

[titles]
Ready = "idle"
Busy = "working"

[[allow]]
host = "model.example.com"

[[credential]]
secret = "scripted"
env = "SCRIPTED_KEY"
hosts = ["model.example.com"]
`

const scriptedProgram = `#!/bin/sh
title() { printf '\033]2;%s\007' "$1"; }
turn() {
	title Busy
	# A real agent waits for its model, by when the turn's start has been noted. Here the test says when.
	read -r go
	eval "$1"
	title Ready
	echo "turn $((turns += 1)) is over"
}
title Ready
echo "scripted is ready"
[ -z "$1" ] || turn "$1"
while read -r line; do turn "$line"; done
`

// ownAgentStory is a user with an agent of their own, which comes with their dotfiles.
type ownAgentStory struct {
	*rig.User
	project string
}

func newOwnAgentStory(t testing.TB) ownAgentStory {
	s := ownAgentStory{User: rig.NewUser(t)}
	s.Write(filepath.Join(s.Home, "agents", "scripted.toml"), scripted)
	s.Write(filepath.Join(s.Dir, "scripted"), scriptedProgram)
	s.project = s.Project("app", "notes.txt", "one\n")
	s.onHost(`chmod +x ../scripted; mkdir -p "$COHORT_HOME/dotfiles/.local/bin"; ln -s ~/scripted "$COHORT_HOME/dotfiles/.local/bin"
		git init -q; git config user.name Me; git config user.email me@example.com; git add notes.txt; git commit -qm First`)
	return s
}

func TestOwnAgent(t *testing.T) {
	t.Parallel()
	s := newOwnAgentStory(t)
	s.Steps(
		rig.Step{Name: "trust and key", Run: s.trustAndKey},
		rig.Step{Name: "undo", Run: s.undo},
		rig.Step{Name: "tasks", Run: s.tasks},
	)
}

func (s ownAgentStory) onHost(script string) string {
	s.T.Helper()
	return s.Script(s.project, script)
}

// play lets the agent in a pane do the turn that it has begun, once the host has a record of that.
func (s ownAgentStory) play(pane string) {
	s.T.Helper()
	rig.Eventually(s.T, func() error {
		records, _ := filepath.Glob(filepath.Join(s.Home, "workspaces", "contents", "*", "turns-1.json"))
		for _, file := range records {
			var turns struct{ Open map[string]any }
			if text, err := os.ReadFile(file); err == nil && json.Unmarshal(text, &turns) == nil && turns.Open[pane] != nil {
				return nil
			}
		}
		return fmt.Errorf("no turn has begun in pane %s", pane)
	})
	s.Run("pane", "send", pane, "go", "Enter")
}

func (s ownAgentStory) trustAndKey(t *testing.T) {
	s.Write(filepath.Join(s.project, "cohort.toml"), "agent = \"scriptd\"\n")
	rig.Contains(t, s.Try("up", s.project, "--yes").Stderr, "cohort.toml:1", `Did you mean "scripted"?`)
	s.Write(filepath.Join(s.project, "cohort.toml"), "agent = \"scripted\"\nsetup = [\"date +%N >~/set-up\"]\n")
	rig.Contains(t, s.Try("trust", s.project).Stderr,
		"allow model.example.com (agent scripted)", "send secret scripted to model.example.com")
	rig.Contains(t, s.Try("up", s.project, "--backend", "container", "--yes").Stderr, "cohort secret set scripted")
	rig.Contains(t, s.Try("up", s.project, "--agent", "codx").Stderr, `Did you mean "codex"?`)

	s.Env = append(s.Env, "SCRIPTED_KEY=made-up-scripted-key")
	s.Run("up", s.project)
	rig.Equal(t, "the lease, with nobody to ask", s.Lease("app").State, "missing")
	rig.Contains(t, s.Try("up", s.project, "--yes").Stderr, "Stored $SCRIPTED_KEY as the secret scripted")
	rig.Equal(t, "the lease", s.Lease("app").State, "active")
}

func (s ownAgentStory) undo(t *testing.T) {
	pane := s.Run("pane", "new", "app")
	s.Run("pane", "send", pane, "echo two >>notes.txt; echo new >new.txt", "Enter")
	s.Run("pane", "wait", pane, "--status", "working")
	s.onHost("echo mine >mine.txt")
	s.Run("sync", "app")
	s.play(pane)
	s.WaitPane(pane, "turn 1 is over")
	s.Run("pane", "wait", pane, "--status", "done")
	s.Run("undo", "app")
	rig.Equal(t, "the files after an undo", s.Sh("app", "cat *.txt"), "mine\none")
	rig.Contains(t, s.Try("undo", "app").Stderr, "no turn to undo")
	s.Run("undo", "app", "--redo")
	s.Sh("app", "echo edited >new.txt")
	rig.Contains(t, s.Try("undo", "app").Stderr, "Nothing was changed")
	rig.Equal(t, "the files after a refused undo", s.Sh("app", "cat *.txt"), "mine\nedited\none\ntwo")

	s.Run("pane", "send", pane, "kill -STOP 0; kill -TSTP 0", "Enter") // As an agent does on Ctrl-Z.
	s.play(pane)
	s.WaitPane(pane, "turn 2 is over")
	s.Run("pane", "send", pane, "exit 7", "Enter")
	s.play(pane)
	s.WaitPane(pane, "scripted failed with status 7")
	s.Run("pane", "send", pane, "echo shell-$((1+1))", "Enter")
	s.WaitPane(pane, "shell-2")
	s.Run("pane", "kill", pane)
}

func (s ownAgentStory) tasks(t *testing.T) {
	s.onHost("echo later >later.txt; git add later.txt; git commit -qm Second; echo draft >>notes.txt")
	var tasks []struct{ Sandbox, Branch string }
	s.JSON(&tasks, "task", s.project, "echo tried >result.txt", "-n", "2")
	rig.Equal(t, "the number of tasks", len(tasks), 2)
	for _, task := range tasks {
		s.play(s.Panes(task.Sandbox)[0])
		s.WaitPane(s.Panes(task.Sandbox)[0], "turn 1 is over")
		rig.Equal(t, "the task's set-up", s.Sh(task.Sandbox, "cat ~/set-up"), s.Sh("app", "cat ~/set-up"))
		rig.Equal(t, "the task's files", s.Sh(task.Sandbox, "git branch --show-current; cat *.txt"), task.Branch+"\nlater\nmine\none\ndraft\ntried")
	}
	rig.Contains(t, s.Try("finish", "app", "--yes").Stderr, "not a task")
	s.Sh(tasks[0].Sandbox, "git add -A; git commit -qm Tried; git checkout -q -")
	kept := s.Try("finish", tasks[0].Sandbox, "--yes")
	rig.Contains(t, kept.Stderr, "was not destroyed", `commits on "`+tasks[0].Branch)
	rig.Equal(t, "the status", kept.Status, 1)
	s.Sh(tasks[0].Sandbox, "git checkout -q -")
	for _, task := range tasks {
		rig.Equal(t, "the branch", s.Run("finish", task.Sandbox, "--yes"), task.Branch)
		rig.Equal(t, "the work", s.onHost("git diff --name-only HEAD "+task.Branch+"; git show "+task.Branch+":result.txt"), "result.txt\ntried")
	}
	rig.Equal(t, "the sandboxes that are left", len(s.Sandboxes()), 1)
}
