//go:build long

package test

import (
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

func TestLongALargeSetUpIsSavedByTheFirstTask(t *testing.T) {
	t.Parallel()
	s := newOwnAgentStory(t)
	s.Write(filepath.Join(s.project, "cohort.toml"), "setup = ['date +%N >~/set-up; head -c 65M /dev/zero >~/large']\n")
	s.SetSecret("scripted", "made-up-scripted-key")
	s.Run("up", s.project, "--backend", "container", "--yes")
	snapshots := func() int { return strings.Count(s.Run("snapshots", "app"), "after-setup") }
	rig.Equal(t, "the snapshots of a user with no agent", snapshots(), 0)
	s.Sh("app", "touch own ~/own")
	task := func() string {
		return s.Sh(s.Run("task", s.project, "--agent", "scripted"), "cat ~/set-up; ls own ~/own 2>&- || true")
	}
	first := task()
	rig.Equal(t, "whether the task has the sandbox's own files", strings.Contains(first, "own"), false)
	rig.Equal(t, "the next task's set-up", task(), first)
	rig.Equal(t, "the snapshots", snapshots(), 1)

	s.Run("restore", "app", "after-setup")
	s.Sh("app", "echo two >notes.txt")
	rig.Contains(t, s.Run("diff", "app"), "-one", "+two")
	rig.Equal(t, "the restored set-up", s.Sh("app", "cat ~/set-up"), first)
}
