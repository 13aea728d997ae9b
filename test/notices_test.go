package test

import (
	"strings"
	"testing"

	"cohort/test/rig"
)

func TestNoNoticeOutlastsItsSandbox(t *testing.T) {
	t.Parallel()
	const notice = "holds the disk alone"
	u := rig.NewUser(t)
	u.Run("up", u.Project("app"), "--backend", "container")
	refused := u.Try("fork", "app", "never", "--from", "missing").Stderr
	if rig.Contains(t, refused, "has no snapshot"); strings.Contains(refused, notice) {
		t.Fatalf("a fork that was not made got a warning:\n%s", refused)
	}
	deck := u.Terminal(160, 30)
	deck.Line("cohort")
	deck.Wait("/workspace")
	u.Run("fork", "app", "twin")
	deck.Wait(notice)
	u.Run("rm", "--yes", "twin")
	deck.WaitGone(notice)
}
