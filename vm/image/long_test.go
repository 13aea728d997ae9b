//go:build long

package image

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"cohort/vm"
)

// TestLongBuildWithoutRoot builds the real image from nothing. Run as root, it adds
// a user for the purpose and removes that user afterwards.
func TestLongBuildWithoutRoot(t *testing.T) {
	if os.Geteuid() == 0 {
		rerunAsNewUser(t)
		return
	}
	private := filepath.Join(t.TempDir(), "private")
	must(t, os.Mkdir(private, 0o700))
	defer syscall.Umask(syscall.Umask(0o077))
	dir := filepath.Join(private, `my "cäche"`)

	var last vm.Step
	steps := 0
	img, err := NewCache(dir).Default(t.Context(), func(step vm.Step) {
		if step.Fraction < last.Fraction || step.Fraction > last.Fraction+0.15 {
			t.Errorf("progress jumped from %v to %v", last, step)
		}
		last = step
		steps++
	})
	must(t, err)
	if last.Fraction != 1 || steps < 100 {
		t.Errorf("progress ended at %v after %d steps", last, steps)
	}
	wantOnly(t, dir, "images", "lock")
	checkDebian(t, img)
}

// rerunAsNewUser also runs the tests of interrupted builds, whose clean-up differs without root.
func rerunAsNewUser(t *testing.T) {
	name := fmt.Sprint("cohort-test-", os.Getpid())
	run := func(command ...string) {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v: %s", command, err, out)
		}
	}
	run("useradd", "--no-create-home", name)
	t.Cleanup(func() { run("userdel", name) })
	account, err := user.Lookup(name)
	must(t, err)
	uid, err := strconv.Atoi(account.Uid)
	must(t, err)
	gid, err := strconv.Atoi(account.Gid)
	must(t, err)

	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$|BuildEndsEveryProcess")
	cmd.Dir, cmd.Env = "/", append(buildEnv(), "HOME=/nonexistent")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("%v: %s", err, out)
	}
}
