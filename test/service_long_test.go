//go:build long && linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
)

// startSystemd runs a real user manager that sees only a new cgroup, and no system bus.
// shutDown ends it as a logout or a shutdown does.
func startSystemd(u *rig.User, units string) (shutDown func()) {
	t := u.T
	mount, err := exec.Command("findmnt", "-nft", "cgroup2", "-o", "TARGET").Output()
	rig.Must(t, err)
	cgroup, err := os.MkdirTemp(strings.TrimSpace(string(mount)), "cohort-test")
	rig.Must(t, err)
	folder, err := os.Open(cgroup)
	rig.Must(t, err)
	defer folder.Close()
	systemd := u.Command("unshare", "--mount", "--cgroup", "sh", "-ec",
		"mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; mkdir -p /run/systemd/system; exec /lib/systemd/systemd --user")
	// The unit must bring the home by itself.
	systemd.Env = []string{"HOME=" + u.Dir, "XDG_RUNTIME_DIR=" + u.Dir + "/runtime", "PATH=/usr/bin:/bin", "SYSTEMD_UNIT_PATH=" + units + ":/usr/lib/systemd/user"}
	systemd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(folder.Fd())}
	rig.Must(t, systemd.Start())
	shutDown = func() {
		if systemd.ProcessState == nil {
			rig.Must(t, systemd.Process.Signal(syscall.SIGTERM))
			rig.Must(t, systemd.Wait())
		}
	}
	t.Cleanup(func() {
		shutDown()
		rig.Eventually(t, func() error { return exec.Command("find", cgroup, "-depth", "-type", "d", "-delete").Run() })
	})
	rig.Eventually(t, func() error { return u.Command("systemctl", "--user", "is-active", "default.target").Run() })
	return shutDown
}

func TestLongUnitSuspendsAtShutdown(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("a cgroup for a systemd of the test's own takes root")
	}
	u, units := newSystemdUser(t)
	u.Project(".config/systemd/user")
	shutDown := startSystemd(u, units)
	expectUnderSystemd := func() {
		t.Helper()
		cgroup, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", u.DaemonPID()))
		rig.Must(t, err)
		found, _ := filepath.Glob(units + "/cohort*.service")
		rig.Contains(t, string(cgroup), filepath.Base(found[0]))
	}
	u.Run("ls")
	u.Run("daemon", "install")
	expectUnderSystemd()

	u.Run("up", u.Project("app", "README.md", ""), "--backend", "qemu")
	pane := u.Run("pane", "new", "app")
	u.Run("pane", "send", pane, `kept=yes; echo "set $((1+1))"`, "Enter")
	u.WaitPane(pane, "set 2")
	vms := u.VMs()
	for _, end := range []func(){func() { u.Run("daemon", "stop") }, func() { u.Kill(u.DaemonPID()) }} {
		end()
		rig.Equal(t, "the sandbox", u.Sh("app", "echo runs"), "runs")
		rig.Equal(t, "the VMs", u.VMs(), vms)
		expectUnderSystemd()
	}

	shutDown()
	rig.Equal(t, "VMs after the shutdown", u.VMs(), nil)
	startSystemd(u, units)
	expectUnderSystemd() // The login has started it.
	rig.Equal(t, "the state", u.Sandboxes()["app"].State, "suspended")
	u.Run("pane", "send", pane, `echo "same shell: $kept"`, "Enter")
	u.WaitPane(pane, "same shell: yes")
}
