//go:build linux && long

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"cohort/test/rig"
)

func TestLongTiersWithoutRoot(t *testing.T) {
	t.Parallel()
	for i, backend := range nativeTiers {
		t.Run(backend, func(t *testing.T) {
			u := rig.NewOrdinaryUser(t)
			tierStory(u, backend, i+1, func() { withSubordinateIDs(u) })
		})
	}
}

func TestLongAptInEachContainer(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	project := u.Project("app", "cohort.toml", "[sandbox]\npackages = [\"jq\"]\n[egress]\npresets = [\"apt\"]\n")
	for _, backend := range []string{"container", "gvisor"} {
		got := u.Run("run", project, "--backend", backend, "--yes", "--", "sh", "-c", "sudo apt-get install -qq bc >/dev/null 2>&1; jq -rn '\"6*7\"' | bc")
		rig.Equal(t, "the answer on "+backend, got, "42")
	}
}

// withSubordinateIDs starts the daemon of an ordinary user who has a range of ids.
// Under root that is nobody, who gets one in a mount namespace of the daemon's own.
func withSubordinateIDs(u *rig.User) {
	if u.Account == nil {
		return
	}
	ranges := filepath.Join(u.Dir, "ranges")
	rig.Must(u.T, os.WriteFile(ranges, fmt.Appendf(nil, "%d:3000000:65536\n", u.Account.Uid), 0o644))
	const script = `mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec setpriv --reuid "$1" --regid "$1" --clear-groups cohort ls`
	cmd := exec.Command("sh", "-ec", script, ranges, fmt.Sprint(u.Account.Uid))
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.Dir, u.Env, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		u.T.Fatalf("%v\n%s", err, out)
	}
}
