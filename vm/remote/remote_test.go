package remote

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/problem"
)

// The tests with a real sshd are in the package test.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hostWith returns a host whose ssh is a script.
func hostWith(t *testing.T, script string) *Host {
	ssh := filepath.Join(t.TempDir(), "ssh")
	if err := os.WriteFile(ssh, []byte("#!/bin/sh\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	h := NewHost(t.Context(), Options{Name: "devbox", Owner: "00", SSH: ssh, Binaries: func(platform string) string { return "/absent/" + platform }})
	t.Cleanup(h.Close)
	return h
}

func TestFailuresNameTheWayOut(t *testing.T) {
	for script, want := range map[string]string{
		`echo 'me@devbox: Permission denied (publickey).' >&2`:                           "ssh-add",
		`printf 'A warning\r\nHost key verification failed.\r\n' >&2`:                    "Run `ssh devbox` once",
		`echo 'ssh: Could not resolve hostname devbox' >&2`:                              "cannot reach devbox: Could not resolve",
		`echo cohort-host 0 Darwin arm64`:                                                "Sandboxes need Linux",
		`echo cohort-host 0 Linux aarch64`:                                               "/absent/linux-arm64",
		`echo Welcome; echo cohort-host 99 linux amd64; cat >/dev/null`:                  "needs Cohort for linux-amd64",
		`head -c 200000 /dev/zero`:                                                       "prints without end",
		fmt.Sprint("echo cohort-host ", protocol, " linux amd64; head -c 100 /dev/zero"): "cannot reach devbox",
	} {
		if _, err := hostWith(t, script).Check(t.Context()); err == nil || !strings.Contains(problem.Text(err), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}

func TestAHostThatGoesAfterItsGreetingIsUnreachable(t *testing.T) {
	h := hostWith(t, fmt.Sprint("perl -e 'shutdown STDIN, 0'; echo cohort-host ", protocol, " linux amd64"))
	if _, err := h.Check(t.Context()); !errors.Is(err, vm.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheUserRetriesARefusedLogin(t *testing.T) {
	h := hostWith(t, `echo >>"$0.log"; echo 'Permission denied (publickey).' >&2`)
	for range 2 {
		if err := h.Reach(t.Context()); !errors.Is(err, vm.ErrUnreachable) {
			t.Fatal(err)
		}
	}
	if log, err := os.ReadFile(h.options.SSH + ".log"); len(log) != 2 {
		t.Errorf("%d logins for two commands (%v)", len(log), err)
	}
	if wait := time.Until(h.retryAt); wait < refusedPause/2 {
		t.Errorf("it would try again by itself in %v", wait)
	}
}

func TestRepliesAreBounded(t *testing.T) {
	h := hostWith(t, "")
	for _, answer := range []string{strings.Repeat(" ", 2*maxLine) + "{}\n", "not JSON\n"} {
		if _, err := h.readResult(t.Context(), bufio.NewReaderSize(strings.NewReader(answer), maxLine), quiet); err == nil || !strings.Contains(problem.Text(err), "nonsense") {
			t.Errorf("%.20q: %v", answer, err)
		}
	}
}

func TestErrorsKeepTheirIdentity(t *testing.T) {
	h := hostWith(t, "")
	line, _ := json.Marshal(reply{Wire: problem.ToWire(fmt.Errorf("a disk is %w: %w", vm.ErrDamaged, syscall.ENOSPC))})
	_, err := h.readResult(t.Context(), bufio.NewReader(strings.NewReader(string(line)+"\n")), quiet)
	if !errors.Is(err, vm.ErrDamaged) || !errors.Is(err, syscall.ENOSPC) || errors.Is(err, vm.ErrStopped) || !strings.HasPrefix(problem.Text(err), "on devbox: a disk") {
		t.Errorf("got %v", err)
	}
}

func TestFolderArrivesWholeOrNotAtAll(t *testing.T) {
	var packed bytes.Buffer
	if err := pack(&packed, fstest.MapFS{
		"bin/tool": {Data: []byte("#!/bin/sh\n"), Mode: 0o755},
		"latest":   {Data: []byte("bin/tool"), Mode: fs.ModeSymlink},
	}, &vm.Meter{Report: quiet}); err != nil {
		t.Fatal(err)
	}
	v := volumes{dir: t.TempDir()}
	if err := v.sweepDrafts(); err != nil {
		t.Fatal(err)
	}
	for cut := range packed.Len() {
		if v.receive("cut", bytes.NewReader(packed.Bytes()[:cut])) == nil {
			t.Fatalf("%d of %d bytes were taken for a folder", cut, packed.Len())
		}
	}
	if v.receive("../outside", bytes.NewReader(packed.Bytes())) == nil {
		t.Error("a name that leads outside was taken")
	}
	if err := v.receive("whole", &packed); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(filepath.Join(v.folder("whole"), "latest")); err != nil || info.Mode() != 0o755 {
		t.Errorf("the tool is %v (%v)", info, err)
	}
	if left, _ := filepath.Glob(v.dir + "/*/*"); len(left) != 1 {
		t.Errorf("the folder holds %q", left)
	}
}
