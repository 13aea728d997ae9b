//go:build long

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

// A stop resumes a suspended sandbox first, and so may have to boot one that the daemon has never started.
func TestLongStopWithUnusableMemory(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app"), "--backend", "qemu")
	u.Run("suspend", "app")
	u.Run("daemon", "stop")
	saved, err := filepath.Glob(filepath.Join(u.Home, "machines", "*", "machines", "*", "memory", "state"))
	rig.Must(t, err)
	rig.Equal(t, "saved memories", len(saved), 1)
	rig.Must(t, os.Remove(saved[0]))
	rig.Must(t, os.WriteFile(saved[0], []byte("another VMM's"), 0o444))
	result := u.Try("stop", "app")
	rig.Contains(t, result.Stderr, "The saved memory cannot be used")
	if strings.Contains(result.Stderr, "The disk stays at") {
		t.Errorf("it was booted without its settings:\n%s", result.Stderr)
	}
	rig.Equal(t, "the exit status", result.Status, 0)
	rig.Equal(t, "the state", u.Sandboxes()["app"].State, "stopped")
}
