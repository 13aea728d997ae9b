//go:build linux

package vmtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
)

// smallDisk returns a folder on a file system of its own, of the given size. It
// is mounted in a child's namespace, which takes no privilege and leaves nothing.
func (r rig) smallDisk(t *testing.T, size int64) string {
	dir := t.TempDir()
	if r.usesJailer() { // which cannot enter a folder of another namespace
		must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)))
		t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
		return dir
	}
	flags := "-m"
	if os.Geteuid() != 0 {
		flags = "-rm"
	}
	cmd := exec.Command("unshare", flags, "sh", "-ec", `mount -t tmpfs -o size="$2" tmpfs "$1"; echo mounted; exec cat`, "sh", dir, fmt.Sprint(size))
	hold, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() { hold.Close(); _ = cmd.Wait() }) // a failure shows in its output
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "mounted\n" {
		t.Fatalf("cannot mount a small disk: %s", line)
	}
	return fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)
}

// RunFullDisk is the one case of RunVMM, for a VMM that passes a full disk's errors on to its guest.
func RunFullDisk(t *testing.T, construct Constructor) {
	rig{Options(t), construct}.testFullDisk(t, false)
}

// testFullDisk also has the state folder on another file system than the cache.
func (r rig) testFullDisk(t *testing.T, stalls bool) {
	img, err := r.Images.Default(t.Context(), func(vm.Step) {})
	must(t, err)
	root, err := os.Stat(img.Layers[0])
	must(t, err)
	r.Dir, r.ColdBoot = r.smallDisk(t, root.Size()+1<<30), true
	s := Boot(t, r.open(), Small)
	s.startCounter()
	must(t, s.Link.Sync(s.ctx()))

	ballast, err := os.Create(filepath.Join(r.Dir, "ballast"))
	must(t, err)
	defer ballast.Close()
	leave := func(bytes int64) {
		must(t, ballast.Truncate(0))
		must(t, syscall.Fallocate(int(ballast.Fd()), 0, 0, r.freeBytes(t)-bytes))
	}

	leave(264 << 20) // a little more than is kept for running guests
	r.expectNoRoom(s)
	s.expectCount(2)

	sum := s.Shell("head -c 4M /dev/urandom >/dev/shm/work; cksum </dev/shm/work")
	// The writer notes each failure, and what it wrote is read back from the host's disk.
	const write = `rm -f /dev/shm/stop /dev/shm/done /workspace/work*; cd /dev/shm
		{ n=0; until [ -e stop ]; do n=$((n+1)); dd if=work of=/workspace/work$n bs=1M conv=fsync status=none || echo failed; done; touch done; } >log 2>&1 &`
	expectNoLoss := func() {
		s.release()
		adopted, err := r.open().Adopt(s.ctx(), s.id)
		must(t, err)
		s.machine = adopted
		s.awaitShortage("frozen", func(now vm.Shortage) bool { return now.HostFull && now.Frozen && !now.MayAdmit })
		r.expectNoRoom(s)
		must(t, ballast.Truncate(0))
		s.machine = nil
		s.connect(adopted)
		s.expect(`cd /dev/shm; touch stop; until [ -e done ]; do sleep 0.1; done; cat log; echo 3 >/proc/sys/vm/drop_caches
			for file in /workspace/work*; do cksum <$file; done | sort -u`, sum)
	}
	frozen := func() bool { return strings.Contains(r.proc(s, "status"), "State:\tT") }

	// It is paused in time with nobody following it, and stays so without its guard.
	leave(204 << 20)
	s.Shell(write)
	s.release()
	eventually(t, "the VM is paused", frozen)
	if free := r.freeBytes(t); free < 128<<20 {
		t.Errorf("it was paused with only %d MiB left", free>>20)
	}
	must(t, r.guardOf(s).Kill())
	must(t, syscall.Fallocate(int(ballast.Fd()), 0, 0, size(t, ballast)+r.freeBytes(t)))
	expectNoLoss()

	if stalls { // The disk fills up before the guard has looked.
		s.Shell(write)
		guard := r.guardOf(s)
		must(t, syscall.Kill(guard.PID, syscall.SIGSTOP))
		eventually(t, "the disk is nearly full", func() bool { // The guest writes between the two calls.
			return syscall.Fallocate(int(ballast.Fd()), 0, 0, size(t, ballast)+max(r.freeBytes(t)-16<<20, 1)) == nil
		})
		eventually(t, "the guest has filled the disk", func() bool { return r.freeBytes(t) == 0 })
		must(t, syscall.Kill(guard.PID, syscall.SIGCONT))
		eventually(t, "the VM is paused", frozen)
		expectNoLoss()
	}

	s.suspend()
	s.start()
	s.expectCount(3)
}

func (r rig) freeBytes(t *testing.T) int64 {
	var disk syscall.Statfs_t
	must(t, syscall.Statfs(r.Dir, &disk))
	return int64(disk.Bavail) * disk.Bsize
}

// expectNoRoom expects a copy and a suspend to fail, and to leave nothing.
func (r rig) expectNoRoom(s *Sandbox) {
	s.t.Helper()
	_, copyErr := s.backend.(vm.Copier).Copy(s.ctx(), s.id, vm.NewID())
	for _, err := range []error{copyErr, s.backend.(vm.Suspender).Suspend(s.ctx(), s.id)} {
		if !errors.Is(err, syscall.ENOSPC) {
			s.t.Fatalf("want a full disk, got: %v", err)
		}
	}
	r.expectNoMemory(s)
	if machines := r.list(s.t, "machines"); len(machines) != 1 {
		s.t.Errorf("the failed copy has left a folder: %q", machines)
	}
}

func size(t *testing.T, f *os.File) int64 {
	info, err := f.Stat()
	must(t, err)
	return info.Size()
}

// guardOf finds the process that guards the sandbox.
func (r rig) guardOf(s *Sandbox) hostproc.Process {
	for _, dir := range hostfs.Children("/proc") {
		command, _ := os.ReadFile(dir + "/cmdline")
		if pid, err := strconv.Atoi(filepath.Base(dir)); err == nil && bytes.HasPrefix(command, []byte("cohort-guard-")) && bytes.Contains(command, []byte(s.id)) {
			guard, err := hostproc.Identify(pid)
			must(s.t, err)
			return guard
		}
	}
	s.t.Fatal("the machine has no guard")
	return hostproc.Process{}
}

func (s *Sandbox) awaitShortage(what string, ok func(vm.Shortage) bool) vm.Shortage {
	s.t.Helper()
	for ctx, state := s.ctx(), (vm.Shortage{FrozenAt: -1}); ; {
		next, err := s.machine.(vm.Guarded).NextShortage(ctx, state)
		if err != nil {
			s.t.Fatalf("the machine is not %s: %v, after %+v", what, err, state)
		}
		if state = next; ok(state) {
			return state
		}
	}
}

// testDiskLimit is for a disk that has no size of its own.
func testDiskLimit(s *Sandbox) {
	const limit = 64 << 20
	order := func(order vm.GuardOrder) { must(s.t, s.machine.(vm.Guarded).Instruct(s.ctx(), order)) }
	order(vm.GuardOrder{DiskBytes: limit})
	// It cannot end by itself, and its pace leaves time for an engine's slow commands.
	s.Shell(`setsid sh -c 'until [ -e /dev/shm/stop ]; do dd if=/dev/zero bs=1M count=4 >>big; sleep 0.05; done; touch /dev/shm/done' >/dev/null 2>&1 &`)
	state := s.awaitShortage("frozen", func(now vm.Shortage) bool { return now.Frozen })
	if !state.OverDisk || !state.MayAdmit || state.Limit != limit || state.Used <= limit || state.Used > 4*limit {
		s.t.Errorf("it was frozen at %+v", state)
	}

	// Once admitted it is frozen again, unless its programs are paused.
	order(vm.GuardOrder{Admit: true})
	s.awaitShortage("frozen again", func(now vm.Shortage) bool { return now.Frozen && now.FrozenAt != state.FrozenAt })
	order(vm.GuardOrder{Admit: true})
	must(s.t, s.Link.PausePrograms(s.ctx(), true))
	s.expect("touch /dev/shm/stop; : >big; ps -o stat= -C sh | grep -ci T", "1")
	s.awaitShortage("going on", func(now vm.Shortage) bool { return !now.Paused() && !now.Frozen })
	must(s.t, s.Link.PausePrograms(s.ctx(), false))
	s.Shell("until [ -e /dev/shm/done ]; do sleep 0.05; done; rm -f big")
	order(vm.GuardOrder{DiskBytes: s.size.DiskBytes})
	testPausesEndNoProgram(s)
}

// testPausesEndNoProgram pauses a process group that has no shell above it, as an agent's
// has none. One of its members is reaped meanwhile.
func testPausesEndNoProgram(s *Sandbox) {
	s.Shell(`cd /dev/shm; setsid sh -ec 'echo $$ >pid; (sleep 3600 & echo $! >orphan); touch ready
		until [ -e enough ]; do sleep 0.01; done; touch whole' >/dev/null 2>&1 &
		until [ -e ready ]; do sleep 0.05; done`)
	const await = "await() { while kill -0 $(cat $1) 2>/dev/null; do sleep 0.05; done; }; cd /dev/shm; "
	for range 5 {
		must(s.t, s.Link.PausePrograms(s.ctx(), false))
		must(s.t, s.Link.PausePrograms(s.ctx(), true))
		s.expect("ps -o stat= -p $(cat /dev/shm/pid) | grep -ci T", "1")
	}
	s.Shell(await + "kill -9 $(cat orphan); await orphan")
	must(s.t, s.Link.PausePrograms(s.ctx(), false))
	s.expect(await+"touch enough; await pid; ls whole", "whole")
}
