//go:build linux

package soak

import (
	"bytes"
	"fmt"
	"regexp"
	"syscall"

	"cohort/test/rig"
)

// In these faults a third sandbox takes all that it can get. It must survive that,
// and the workers' sandboxes must not suffer from it.

const visitor = "greedy"

// visit makes that sandbox, on each of the tiers in turn from one fault of its kind to
// the next. It returns a function that gets its work out and removes it.
func (s *soak) visit(memory, disk string, tiers []string) (leave func()) {
	tier := tiers[s.injected[s.fault]%len(tiers)]
	s.journal = append(s.journal, "on "+tier)
	settings := fmt.Sprintf("[sandbox]\nbackend = %q\ncpus = 1\nmemory = %q\ndisk = %q\n", tier, memory, disk)
	if tier != "process" {
		settings += fmt.Sprintf("image = %q\n", s.image)
	}
	s.Run("up", "--yes", s.Project(visitor, "cohort.toml", settings, "work", "before\n"))
	s.inVisitor("echo after >work; sync work")
	return func() {
		rig.Contains(s.T, s.Run("diff", visitor), "+after")
		s.machineFolders()
		s.Run("rm", "--yes", visitor)
	}
}

var nativeTiers = []string{"container", "process", "gvisor"}

// tiers has a VM only in a soak of VMs, as one is slow.
func (s *soak) tiers() []string {
	if s.isVM() {
		return append([]string{*backend}, nativeTiers...)
	}
	return nativeTiers
}

// write has the visitor write in the background. finish waits for that, and reads all of it back.
func (s *soak) write(mebibytes int) (finish func()) {
	const script = `cd; dd if=/dev/urandom of=piece bs=1M count=4 2>/dev/null; want=$(md5sum <piece)
		for n in $(seq $(($0/4))); do cp piece copy$n; sync copy$n; done
		{ echo 3 >/proc/sys/vm/drop_caches; } 2>/dev/null || true
		for file in copy*; do test "$(md5sum <$file)" = "$want"; done`
	var output bytes.Buffer
	cmd := s.Command("cohort", "exec", visitor, "--", "sh", "-ec", script, fmt.Sprint(mebibytes))
	cmd.Stdout, cmd.Stderr = &output, &output
	rig.Must(s.T, cmd.Start())
	return func() {
		if err := cmd.Wait(); err != nil {
			s.T.Fatalf("the writer has lost something: %v\n%s", err, &output)
		}
		rig.Contains(s.T, output.String(), visitor+" is paused")
	}
}

func (s *soak) fillHostDisk() {
	defer s.visit("1GiB", "1GiB", s.tiers())() // What is on a tmpfs counts as memory.
	s.busy(s.workers...)
	s.excuse(hasWayOut, s.workers...)
	s.fillDisk(280 << 20)
	finish := s.write(300)
	s.WaitPaused(visitor, "the host's disk is nearly full")
	s.linger()
	var disk syscall.Statfs_t
	rig.Must(s.T, syscall.Statfs(s.disk, &disk))
	if free := int64(disk.Bavail) * disk.Bsize; free < 8<<20 {
		s.T.Errorf("the host has only %d bytes left", free)
	}
	s.resting.Store(true)
	s.freeDisk()
	finish()
}

func (s *soak) outgrowDisk() {
	defer s.visit("1GiB", "256MiB", nativeTiers)()
	s.busy(s.workers...)
	s.inVisitor("cd; dd if=/dev/zero of=ballast bs=1M count=200")
	finish := s.write(120)
	s.WaitPaused(visitor, "its disk is 256 MiB")
	rig.Contains(s.T, s.Run("diff", visitor), "+after")
	s.inVisitor("rm ~/ballast")
	finish()
}

func (s *soak) inVisitor(script string) string {
	return s.Run("exec", visitor, "--", "sh", "-ec", script)
}

// exhaust has the visitor run into a limit, which must be named. What the script leaves
// running still holds its share while the work is got out.
func (s *soak) exhaust(script, named string, tiers []string) {
	defer s.visit("256MiB", "256MiB", tiers)()
	s.busy(s.workers...)
	if result := s.Try("exec", visitor, "--", "sh", "-c", script); !regexp.MustCompile(named).MatchString(result.Stderr) {
		s.T.Errorf("%s is not told %q: %+v", script, named, result)
	}
	s.rest()
	rig.Equal(s.T, "the visitor's work", s.inVisitor("cat work | cat"), "after")
}

func (s *soak) exhaustMemory() {
	s.exhaust("exec tail /dev/zero", "ran out of memory", s.tiers()) // It waits for the end of a line.
}

func (s *soak) exhaustProcesses() {
	s.exhaust("while :; do sleep 9999 & done >/dev/null 2>&1", "limit on processes|ran out of memory", s.tiers())
}

func (s *soak) fillOwnDisk() {
	defer s.visit("256MiB", "256MiB", []string{*backend})()
	s.busy(s.workers...)
	rig.Contains(s.T, s.Try("exec", visitor, "--", "sh", "-c", "cat /dev/zero >/big").Stderr, "disk is full")
	s.Run("stop", visitor)
	s.Run("resume", visitor)
}
