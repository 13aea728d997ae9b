//go:build linux

package vmtest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/link"
)

// Run checks the contracts of package vm. Each call of open returns a new back
// end on the same state, as a new daemon would have. A back end that shares the
// host's kernel has only its disk's limit checked here, as each enforces the others in its own way.
func Run(t *testing.T, open func() vm.Backend) { runSuite(t, open, false) }

func runSuite(t *testing.T, open func() vm.Backend, inPod bool) {
	backend := open()
	s := Boot(t, backend, Small)
	run := func(name string, test func(*Sandbox)) {
		if !t.Run(name, func(t *testing.T) { test(s.in(t)) }) {
			t.FailNow() // each test needs the machine as the last one left it
		}
	}
	run("Boot", testBoot)
	run("Exec", testExec)
	run("PTY", testPTY)
	run("Egress", testEgress)
	if s.ownsKernel() && !inPod {
		run("Limits", testLimits)
	} else {
		run("DiskLimit", testDiskLimit)
	}
	run("Adopt", func(s *Sandbox) { testAdopt(s, open()) })
	run("Persistence", testPersistence)
	if _, ok := backend.(vm.Suspender); ok {
		run("Suspend", testSuspend)
	}
	if _, ok := backend.(vm.Copier); ok {
		run("CopyRunning", func(s *Sandbox) { testCopyRunning(s, inPod) })
		run("CopyStopped", testCopyStopped)
	}
	run("HardLinks", testHardLinks)
	run("RemovedWorkspace", testRemovedWorkspace)
	run("Volumes", testVolumes)
	run("Remove", testRemove)
}

func testBoot(s *Sandbox) {
	probed, err := s.backend.Probe(s.ctx())
	must(s.t, err)
	s.t.Logf("%s runs at %v", s.backend.Name(), probed)
	if got := s.machine.Isolation(); got != probed {
		s.t.Errorf("the machine runs at %v, but the probe said %v", got, probed)
	}
	// Without a kernel of its own, it may warn of a limit that it cannot enforce.
	if !s.status.FreshBoot || s.ownsKernel() && len(s.warnings) > 0 {
		s.t.Errorf("first boot: fresh %v, warnings %q", s.status.FreshBoot, s.warnings)
	}
	s.expectHostname()
	if _, err := s.backend.Start(s.ctx(), s.id, vm.Spec{Resources: s.size}, s.report); err == nil {
		s.t.Error("a running machine was started again")
	}
}

func (s *Sandbox) expectHostname() {
	s.t.Helper()
	if s.machine.Isolation().Tier > vm.TierProcess { // which may have the host's
		s.expect("uname -n", string(s.id))
	}
}

func testExec(s *Sandbox) {
	input := make([]byte, 1<<20)
	rand.Read(input)
	var stdout, stderr bytes.Buffer
	status, err := s.Link.Exec(s.ctx(), link.Command{
		Argv: []string{"sh", "-c", "cat; echo oops >&2; exit 7"}, Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr,
	})
	must(s.t, err)
	if status != 7 || !bytes.Equal(stdout.Bytes(), input) || stderr.String() != "oops\n" {
		s.t.Errorf("status %d, %d of %d bytes back, stderr %q", status, stdout.Len(), len(input), &stderr)
	}
}

func testPTY(s *Sandbox) {
	argv := []string{"sh", "-c", `trap "stty size; exit" WINCH; stty size; while sleep 0.1; do :; done`}
	must(s.t, s.Link.StartPTY(s.ctx(), link.PTY{ID: "size", Argv: argv, Cols: 80, Rows: 24}))
	pty, err := s.Link.AttachPTY(s.ctx(), "size", 0)
	must(s.t, err)
	defer pty.Close()
	s.readUntil(pty, "24 80")
	must(s.t, s.Link.ResizePTY(s.ctx(), "size", 120, 40))
	s.readUntil(pty, "40 120")
}

func testEgress(s *Sandbox) {
	s.expect(`bash -c 'exec 3<>/dev/tcp/service.test/8443; echo ping >&3; head -n 2 <&3'`, "service.test:8443\nping")
}

func testLimits(s *Sandbox) {
	s.expect("ls -d /sys/class/net/*/device 2>/dev/null | wc -l", "0")
	s.expect("nproc", strconv.Itoa(s.size.CPUs))
	kib, err := strconv.ParseInt(s.Shell("awk '/^MemTotal:/ { print $2 }' /proc/meminfo"), 10, 64)
	must(s.t, err)
	if total := kib << 10; total > s.size.MemoryBytes || total < s.size.MemoryBytes/2 {
		s.t.Errorf("the guest has %d bytes of memory, and was given %d", total, s.size.MemoryBytes)
	}
	fill := "fallocate -l %d /workspace/big 2>/dev/null && echo fits || echo full; rm -f /workspace/big"
	s.expect(fmt.Sprintf(fill, s.size.DiskBytes), "full")
	s.expect(fmt.Sprintf(fill, s.size.DiskBytes/4*3), "fits")
}

func testAdopt(s *Sandbox, newer vm.Backend) {
	s.startCounter()
	s.backend = newer
	s.expectState(nil)
	if s.status.FreshBoot {
		s.t.Error("the adopted machine has rebooted")
	}
	s.expectCount(2)
}

func testPersistence(s *Sandbox) {
	first := "/etc/first"
	if s.machine.Isolation().Tier == vm.TierProcess {
		first = "$HOME/first" // the system is the host's
	}
	s.Shell("echo clean >" + first)
	must(s.t, s.Link.Shutdown(s.ctx()))
	s.awaitEnd()
	s.expectState(vm.ErrStopped)
	s.start()
	s.expect("cat "+first, "clean")

	s.Shell("echo synced >/workspace/second; sync /workspace/second")
	s.kill()
	s.expectState(vm.ErrStopped)
	s.start()
	s.expect("cat /workspace/second "+first, "synced\nclean")
}

// recount starts the counter anew, whether or not it ran.
func (s *Sandbox) recount() {
	s.t.Helper()
	must(s.t, s.Link.KillPTY(s.ctx(), counterPTY))
	s.startCounter()
}

// spoilClock stands for a long time spent suspended.
func (s *Sandbox) spoilClock() {
	if s.ownsKernel() {
		s.Shell("date -s '75 minutes ago'")
	}
}

// expectOnDisk reads a file past the guest's cache.
func (s *Sandbox) expectOnDisk(path, want string) {
	s.t.Helper()
	if s.ownsKernel() {
		s.Shell("echo 3 >/proc/sys/vm/drop_caches")
	}
	s.expect("cat "+path, want)
}

func (s *Sandbox) expectRightClock() {
	s.t.Helper()
	seconds, err := strconv.ParseInt(s.Shell("date +%s"), 10, 64)
	must(s.t, err)
	if off := time.Since(time.Unix(seconds, 0)).Abs(); off > time.Minute {
		s.t.Errorf("the guest's clock is off by %v", off)
	}
}

func testSuspend(s *Sandbox) {
	s.recount()
	s.spoilClock()
	s.suspend()
	s.expectState(vm.ErrSuspended)

	size := s.size
	s.size.CPUs++ // which must not apply before the next boot
	s.start()
	s.size = size
	if s.status.FreshBoot || len(s.warnings) > 0 {
		s.t.Fatalf("resume: fresh boot %v, warnings %q", s.status.FreshBoot, s.warnings)
	}
	s.expectCount(2)
	s.expect("nproc", strconv.Itoa(size.CPUs))
	s.expectRightClock()
	testEgress(s)

	// The memory was spent by resuming. It must not meet the newer disk.
	s.Shell("echo newer >/workspace/third; sync")
	s.kill()
	s.expectState(vm.ErrStopped)
	s.start()
	s.expect("cat /workspace/third", "newer")
}

// stream starts a command that prints numbers for as long as its input is open.
// The returned function ends it, and checks that none was lost or repeated.
func (s *Sandbox) stream() (finish func()) {
	stdin, stop := io.Pipe()
	stdout, output := io.Pipe()
	ctx, client := s.ctx(), s.Link
	go func() {
		script := `exec 3<&0; { cat <&3; touch /tmp/stop; } & n=0; until [ -e /tmp/stop ]; do echo $((n+=1)); sleep 0.01; done; echo end`
		_, err := client.Exec(ctx, link.Command{Argv: []string{"sh", "-c", script}, Stdin: stdin, Stdout: output})
		output.CloseWithError(err)
	}()
	s.readUntil(stdout, "1\n")
	return func() {
		s.t.Helper()
		defer stop.Close()
		// The host sends nothing until it has seen more than a backlog, so a
		// stream that was cut has to revive by itself.
		began := time.Now()
		for n := 2; ; n++ {
			var line string
			_, err := fmt.Fscanln(stdout, &line)
			must(s.t, err)
			if line == "end" {
				break
			} else if line != strconv.Itoa(n) {
				s.t.Fatalf("line %d of the stream is %q", n, line)
			}
			if time.Since(began) > time.Second {
				stop.Close()
			}
		}
		_, err := io.Copy(io.Discard, stdout)
		must(s.t, err)
	}
}

func testCopyRunning(s *Sandbox, holdsImage bool) {
	most := s.size.MemoryBytes + s.size.DiskBytes/4
	if holdsImage {
		whole, err := s.backend.(vm.Sharer).Frees(s.ctx(), []vm.ID{s.id})
		must(s.t, err)
		most += whole[0]
	}
	s.recount()
	s.Shell("echo shared >/workspace/file")
	s.spoilClock()
	finish := s.stream()
	snapshot, copied := s.Copy()
	finish()
	_, savesMemory := s.backend.(vm.Suspender)
	if copied.HasMemory != savesMemory || copied.Pause <= 0 || copied.Bytes <= 0 || copied.Bytes > most {
		s.t.Errorf("copy: %+v", copied)
	}
	s.expectCount(2)
	s.Shell("echo original >/workspace/file; sync")
	if savesMemory {
		snapshot.expectState(vm.ErrSuspended)
	} else {
		snapshot.expectState(vm.ErrStopped)
	}

	first, _ := snapshot.Copy()
	second, _ := snapshot.Copy()
	snapshot.Remove()
	random := map[string]bool{}
	for _, fork := range []*Sandbox{first, second} {
		fork.start()
		random[fork.Shell("od -An -N16 -tx1 /dev/urandom")] = true
		if savesMemory {
			fork.expectCount(2)
		}
		fork.expectRightClock()
		fork.expectHostname()
		fork.expectOnDisk("/workspace/file", "shared")
		fork.Shell("echo fork >/workspace/file; sync")
	}
	if len(random) != 2 {
		s.t.Error("two forks drew the same random bytes")
	}
	s.expectOnDisk("/workspace/file", "original")
}

func testCopyStopped(s *Sandbox) {
	s.Shell("echo stopped >/workspace/file; sync")
	s.kill()
	fork, copied := s.Copy()
	if copied.HasMemory || copied.Pause != 0 {
		s.t.Errorf("copy: %+v", copied)
	}
	fork.expectState(vm.ErrStopped)
	fork.start()
	fork.expect("cat /workspace/file", "stopped")
	s.start()
}

func testVolumes(s *Sandbox) {
	// reboot sets a volume for each content, whose folder is gone once it has started.
	reboot := func(contents ...string) {
		s.kill()
		top := s.t.TempDir()
		s.volumes = nil
		for i, content := range contents {
			dir := filepath.Join(top, content)
			must(s.t, errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/file", []byte(content), 0o644)))
			s.volumes = append(s.volumes, vm.Volume{Dir: dir, At: fmt.Sprint("/mnt/volume", i)})
		}
		s.start()
		must(s.t, os.RemoveAll(top))
	}
	reboot(strings.Split("abcdefgh", "")...)
	s.Shell("{ mount -o remount,rw /mnt/volume0; echo changed >/mnt/volume0/file; } 2>/dev/null || true")
	s.expectOnDisk("/mnt/volume?/file", "abcdefgh")

	if _, ok := s.backend.(vm.Suspender); ok {
		fork, _ := s.Copy()
		s.suspend()
		s.volumes = nil
		for _, resumed := range []*Sandbox{s, fork} {
			resumed.start()
			resumed.expectOnDisk("/mnt/volume?/file", "abcdefgh")
		}
	}
	reboot("z")
	s.expect("cat /mnt/volume?/file", "z")
}

func testRemove(s *Sandbox) {
	must(s.t, s.backend.Remove(s.ctx(), s.id))
	s.awaitEnd()
	s.expectState(vm.ErrStopped)
	if err := s.tryStart(); err == nil || !strings.Contains(err.Error(), "no machine") {
		s.t.Errorf("starting a removed machine: %v", err)
	}
	s.Remove()
}
