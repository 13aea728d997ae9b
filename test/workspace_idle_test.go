package test

import (
	"testing"

	"cohort/test/rig"
)

func TestChangesOfAStoppedSandbox(t *testing.T) {
	t.Parallel()
	checkChangesAtRest(t, "container", "stop", "stopped")
}

func checkChangesAtRest(t *testing.T, backend, command, state string) {
	d := newDeveloper(t, backend, "a", "0\n", "b", "0\n", "cohort.toml", `start = ["echo boot >>~/boots"]`)
	d.Sh("app", "echo agent >a")
	d.Run(command, "app")
	d.onHost("echo host >b")
	rig.Contains(t, d.Run("diff", "app"), "+agent")
	d.Run("apply", "app", "--yes")
	rig.Equal(t, "the host's file", d.onHost("cat a"), "agent")
	rig.Contains(t, d.Try("sync", "app").Stderr, "Updated 1 file")
	rig.Equal(t, "the state afterwards", d.Sandboxes()["app"].State, state)

	d.Run("resume", "app")
	boots := map[string]string{"stopped": "2", "suspended": "1"}[state]
	rig.Equal(t, "the files, and how often start has run", d.Sh("app", "cat a b; wc -l <~/boots"), "agent\nhost\n"+boots)
	rig.Equal(t, "the changes", d.changed("app"), "[]")
}
