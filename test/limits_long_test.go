//go:build long

package test

import (
	"fmt"
	"testing"

	"cohort/test/rig"
)

func TestLongSessionLimits(t *testing.T) {
	u := rig.NewUser(t)
	project := u.Project("app", "cohort.toml", "[sandbox]\nbackend = 'process'\n")
	for n := range 64 {
		u.Run("up", "--yes", project, "--name", fmt.Sprint("app", n))
	}
	refused(t, u.Try("up", project, "--name", "more"), "at most 64 sandboxes")
	refused(t, u.Try("fork", "app0"), "at most 64 sandboxes")
	u.Run("rm", "--yes", "app63")

	for range 256 {
		u.Run("pane", "new", "app0", "--", "sleep", "999")
	}
	refused(t, u.Try("pane", "new", "app1", "--", "true"), "at most 256 panes")
	refused(t, u.Try("fork", "app0"), "at most 256 panes")
	rig.Equal(t, "the sandboxes", len(u.Sandboxes()), 63)
}
