//go:build linux

package vmtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/vmm"
)

// rewrite edits a file that may be read-only.
func rewrite(t testing.TB, path string, edit func(*os.File) error) {
	t.Helper()
	must(t, os.Chmod(path, 0o644))
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(edit(f), f.Close()))
}

// spoil ruins a file and keeps its size, so that only the VMM can tell.
func spoil(t testing.TB, path string) {
	t.Helper()
	rewrite(t, path, func(f *os.File) error {
		_, err := f.Write(bytes.Repeat([]byte{0xff}, 64))
		return err
	})
}

func (r rig) testDamagedMemory(t *testing.T) {
	s := Boot(t, r.open(), Small)
	state, record := r.path(s, "memory/state"), r.path(s, "memory/memory.json")
	replace := func(old, with string) func() {
		return func() { must(t, os.WriteFile(record, []byte(strings.Replace(read(t, record), old, with, 1)), 0o600)) }
	}
	for reason, damage := range map[string]func(){
		"cut short":            func() { rewrite(t, state, func(f *os.File) error { return f.Truncate(100) }) },
		"refused":              func() { spoil(t, state) },
		"saved by an old":      replace(`"vmm":"`, `"vmm":"an old `),
		"saved on another CPU": replace(`"cpu":"`, `"cpu":"an old `),
	} {
		s.Shell(fmt.Sprintf("echo %s >/workspace/file", reason))
		s.suspend()
		damage()
		s.start()
		if !s.status.FreshBoot || len(s.warnings) != 1 || !strings.Contains(s.warnings[0], reason) {
			t.Errorf("%s: fresh boot %v, warnings %q", reason, s.status.FreshBoot, s.warnings)
		}
		s.expect("cat /workspace/file", reason)
	}
}

func (r rig) testTransientFailure(t *testing.T) {
	s := Boot(t, r.open(), Small)
	s.startCounter()
	s.suspend()

	ctx, cancel := context.WithCancel(t.Context())
	if _, err := s.backend.Start(ctx, s.id, vm.Spec{Resources: s.size}, func(vm.Step) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("a start that was called off: %v", err)
	}
	s.expectState(vm.ErrSuspended)

	disk := r.path(s, vmm.DiskFile)
	must(t, os.Chmod(disk, 0o200))
	if err := s.tryStart(); err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Fatalf("want the VMM's own complaint about its disk, got: %v", err)
	}
	must(t, os.Chmod(disk, 0o600))
	s.expectState(vm.ErrSuspended)

	r.Guest = "/no/guest" // it resumes with the one that it had
	s.backend = r.open()
	s.start()
	s.expectCount(2)
}

func (r rig) testCrashes(t *testing.T) {
	crasher, err := buildCrasher(t.TempDir())
	must(t, err)
	crash := func(call, point string, s, other *Sandbox) {
		t.Helper()
		t.Logf("crash in %s at %s", call, point)
		s.release()
		cmd := exec.CommandContext(s.ctx(), crasher, s.backend.Name(), r.Dir, r.Guest, call, string(s.id), string(other.id))
		cmd.Env = append(os.Environ(), fault.Env+"=vmm."+point)
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil || cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
			t.Fatalf("the point was not reached: %v\n%s", err, out)
		}
	}

	s := reserve(t, r.open(), Small)
	crash("create", "create.formatted", s, s)
	if s.tryStart() == nil {
		t.Fatal("a half-made machine started")
	}
	s.Remove()

	must(t, os.RemoveAll(filepath.Join(r.Dir, "templates")))
	s = create(t, r.open(), Small)
	crash("start", "template.written", s, s)
	s.expectState(nil)
	s.startCounter()

	// One process counts on through all of these.
	count := 1
	for _, step := range []struct {
		call, point string
		state       error
	}{
		{"suspend", "suspend.paused", nil},
		{"suspend", "suspend.written", nil},
		{"suspend", "suspend.committed", vm.ErrSuspended},
		{"start", "start.forked", vm.ErrSuspended},
		{"start", "start.spawned", vm.ErrSuspended},
		{"start", "start.loaded", vm.ErrSuspended},
		{"start", "start.invalidated", nil},
		{"copy", "copy.paused", nil},
		{"copy", "copy.written", nil},
		{"copy", "copy.filled", nil},
		{"copy", "copy.overlaid", nil},
		{"merge", "merge.copied", nil},
		{"merge", "merge.switched", nil},
	} {
		if (step.call == "merge" || step.point == "copy.overlaid") && !r.chains() {
			continue
		}
		other := reserve(t, s.backend, Small)
		crash(step.call, step.point, s, other)
		if other.tryStart() == nil {
			t.Fatal("a half-made copy started")
		}
		other.Remove()
		if step.point == "merge.copied" { // A copy calls that merge off, and shares the file that it was filling.
			snapshot, _ := s.Copy()
			r.expectSealed(s, snapshot)
			snapshot.Remove()
		}
		if s.expectState(step.state); step.state == nil {
			count++
			s.expectCount(count)
			r.expectNoMemory(s)
			s.Shell("echo >>/workspace/lines; sync")
			r.awaitChain(s, 1)
		}
	}
	s.reboot()
	s.expect("wc -l </workspace/lines", strconv.Itoa(count-1))

	crash("remove", "remove.killed", s, s)
	s.expectState(vm.ErrStopped)
	crash("remove", "remove.unrecorded", s, s)
	s.Remove()
	r.expectNothingLeft(t)
}

func (r rig) expectNoMemory(s *Sandbox) {
	s.t.Helper()
	files := r.list(s.t, filepath.Join("machines", string(s.id)))
	if slices.Contains(files, "memory") || slices.Contains(files, "memory.tmp") {
		s.t.Fatalf("a running machine's folder holds %q", files)
	}
}
