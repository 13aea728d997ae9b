package test

import (
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

// newSystemdUser has a runtime folder of its own, so that systemctl reaches no systemd but the test's.
func newSystemdUser(t *testing.T) (u *rig.User, units string) {
	u = rig.NewUser(t)
	u.MoveHome(u.Home + " 100%")
	u.Env = append(u.Env, "XDG_RUNTIME_DIR="+u.Project("runtime"))
	return u, filepath.Join(u.Dir, ".config", "systemd", "user")
}

func TestUnitWithoutSystemd(t *testing.T) {
	t.Parallel()
	u, units := newSystemdUser(t)
	result := u.Try("daemon", "install")
	rig.Equal(t, "the status", result.Status, 0)
	rig.Contains(t, result.Stderr, "Wrote "+units, "not in use yet")
	enabled, err := filepath.Glob(filepath.Join(units, "default.target.wants", "cohort-*.service"))
	rig.Must(t, err)
	rig.Equal(t, "enabled units", len(enabled), 1)

	complaints, err := u.Command("systemd-analyze", "--user", "--man=no", "verify", filepath.Join(units, filepath.Base(enabled[0]))).CombinedOutput()
	rig.Equal(t, "what systemd-analyze says", string(complaints), "")
	rig.Must(t, err)

	u.Run("ls") // The daemon starts all the same.
	u.Run("daemon", "uninstall")
	if _, err := os.Lstat(enabled[0]); err == nil {
		t.Error("the unit is still enabled")
	}
	rig.Contains(t, u.Try("daemon", "uninstall").Stderr, "nothing was changed")
	rig.Contains(t, u.Try("daemon", "stop", "--suspend").Stderr, "nothing was suspended")
}
