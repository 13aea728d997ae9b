//go:build long

package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cohort/test/rig"
	"cohort/vm/vmtest"
)

// enterRoot runs a script in the folder $0 as if that were the whole machine. A chroot
// will not do, since the kernel refuses user namespaces in one. It has devices of its own
// and no /sys/kernel/security, so no package changes the host's, or loads a profile.
const enterRoot = `mount --bind "$0" "$0"; cd "$0"
mount -t proc proc proc; mount -t sysfs -o ro sysfs sys; mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* dev
mkdir -m 1777 dev/pts dev/shm; mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts; ln -s pts/ptmx dev
cp /etc/hosts /etc/resolv.conf etc
mkdir -p host; pivot_root . host; umount -l /host
exec env PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive sh -ec "$1"`

// TestLongDebInACleanRoot has only what apt installs with the package, and builds the image there.
func TestLongDebInACleanRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("a root with users of its own takes root")
	}
	root := filepath.Join(t.TempDir(), "root")
	run := func(argv ...string) string {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", argv[len(argv)-1], err, out)
		}
		return string(out)
	}
	inRoot := func(script string) string {
		t.Helper()
		return run("unshare", "--mount", "--pid", "--uts", "--ipc", "--kill-child", "sh", "-ec", enterRoot, root, script)
	}
	asUser := func(command string) string {
		t.Helper()
		return inRoot("runuser -u user -- env -u XDG_CACHE_HOME -u COHORT_CACHE -u TMPDIR -C /home/user PATH=/usr/bin " + command)
	}
	run("mmdebstrap", "--variant=minbase", "trixie", root)
	rig.Make(t, "dist", "DIST="+root+"/srv", "PLATFORMS=linux-"+runtime.GOARCH)
	run("env", "CGO_ENABLED=0", "go", "test", "-c", "-tags=long", "-o", root+"/srv/tests", ".")
	inRoot("printf '#!/bin/sh\nexit 101' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d /srv/tests")
	inRoot("apt-get update; apt-get install -y /srv/cohort_*.deb; useradd -m user")
	rig.Contains(t, asUser("cohort doctor"), "works: T4", "works: T1")

	// The profile comes when a parser does that can read it, and goes with the package.
	const profile = "/etc/apparmor.d/usr.bin.cohort"
	inRoot("test ! -e " + profile + "; apt-get install -y --no-install-recommends apparmor tmux")
	rig.Contains(t, inRoot("apparmor_parser --skip-kernel-load --skip-cache --names "+profile), "usr.bin.cohort")

	asUser("cohort image build")
	if out := asUser(vmtest.BinEnv + "=/usr/bin /srv/tests -test.v -test.run '^TestLongInstalledMainJob$'"); !strings.Contains(out, "--- PASS: TestLongInstalledMainJob ") {
		t.Errorf("the main job did not run:\n%s", out)
	}
	inRoot("apt-get remove -y cohort; test ! -e " + profile + "; test ! -e /usr/bin/cohort")
}

func TestLongInstalledMainJob(t *testing.T) {
	if os.Getenv(vmtest.BinEnv) != "/usr/bin" {
		t.Skip("TestLongDebInACleanRoot runs this")
	}
	job := newMainJob(rig.NewUser(t))
	job.Steps(job.fiveSteps()...)
}
