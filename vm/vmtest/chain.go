//go:build linux

package vmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/vmm"
)

// chain lists the files of a machine's disk.
func (r rig) chain(s *Sandbox) []string {
	return slices.DeleteFunc(hostfs.Children(r.path(s, "")), func(path string) bool { return !strings.HasPrefix(filepath.Base(path), vmm.DiskFile) })
}

func (r rig) awaitChain(s *Sandbox, most int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the disk is in at most %d files", most), func() bool { return len(r.chain(s)) <= most })
}

// writable returns the inodes of the files that the VMM has open for writing, and whether it holds a deleted overlay.
func (r rig) writable(s *Sandbox) (inodes []uint64, holdsDeleted bool) {
	for _, fd := range hostfs.Children(r.procPath(s, "fd")) {
		info, _ := os.ReadFile(r.procPath(s, "fdinfo/"+filepath.Base(fd))) // A socket may have been closed.
		flags, _ := strconv.ParseInt(field(string(info), "flags"), 8, 64)
		target, _ := os.Readlink(fd)
		holdsDeleted = holdsDeleted || strings.Contains(target, vmm.DiskFile+"-") && strings.HasSuffix(target, "(deleted)")
		var file syscall.Stat_t
		if syscall.Stat(fd, &file) == nil && file.Mode&syscall.S_IFMT == syscall.S_IFREG && flags&syscall.O_ACCMODE != 0 {
			inodes = append(inodes, file.Ino)
		}
	}
	return inodes, holdsDeleted
}

// expectSealed finds that the VMM of one machine can write no file of another.
func (r rig) expectSealed(running, snapshot *Sandbox) {
	running.t.Helper()
	inodes, _ := r.writable(running)
	for _, path := range r.chain(snapshot) {
		var file syscall.Stat_t
		must(running.t, syscall.Stat(path, &file))
		if slices.Contains(inodes, file.Ino) || len(inodes) == 0 || file.Mode&0o222 != 0 {
			running.t.Errorf("%s has the mode %o, and is among %v, which a VMM writes", path, file.Mode, inodes)
		}
	}
}

// testSharedDisk is for a VMM that chains files.
func (r rig) testSharedDisk(t *testing.T) {
	const mib = 1 << 20
	s := Boot(t, r.open(), Small)
	sum := s.Shell("head -c 1M /dev/urandom >/dev/shm/piece; for name in stays goes; do cat $(yes /dev/shm/piece | head -n 32) >$name; done; cksum <stays")
	first, _ := s.Copy()
	s.Shell("rm goes; echo second >word")
	second, _ := s.Copy()
	disk := func() (space int64) {
		memories, _ := filepath.Glob(filepath.Join(r.Dir, "machines", "*", "memory", vmm.StateFile)) // The pattern is valid.
		for _, memory := range memories {
			space -= SpaceOf(t, memory)
		}
		return space + SpaceOf(t, filepath.Join(r.Dir, "machines"))
	}
	before := disk()
	third, _ := s.Copy()
	fork, _ := second.Fork()
	fork.expectOnDisk("word", "second")
	if added := disk() - before; added > 4*mib {
		t.Errorf("a snapshot and a fork of 64 MiB have added %d MiB", added/mib)
	}

	r.expectSealed(s, third)
	r.expectSealed(fork, third)

	fork.Remove()
	before = SpaceOf(t, filepath.Join(r.Dir, "machines"))
	frees, err := s.backend.(vm.Sharer).Frees(s.ctx(), []vm.ID{first.id})
	must(t, err)
	first.Remove()
	if freed := before - SpaceOf(t, filepath.Join(r.Dir, "machines")); max(freed-frees[0], frees[0]-freed) > 2*mib {
		t.Errorf("a deletion was to free %d bytes, and freed %d", frees[0], freed)
	}

	// With the last copy gone, the disk is one file again, without what was deleted.
	finish := s.stream()
	second.Remove()
	third.Remove()
	r.awaitChain(s, 1)
	finish()
	if _, holdsDeleted := r.writable(s); holdsDeleted || SpaceOf(t, r.path(s, vmm.DiskFile)) > 56*mib {
		t.Errorf("the merged disk takes %d MiB. A deleted file is open: %v", SpaceOf(t, r.path(s, vmm.DiskFile))/mib, holdsDeleted)
	}
	s.Shell("echo merged >word")
	s.reboot()
	s.expect("cksum <stays; cat word", sum+"\nmerged")

	// A disk grows under a snapshot, and keeps that size in a merge.
	snapshot, _ := s.Copy()
	s.size.DiskBytes *= 3
	s.reboot()
	fill := fmt.Sprintf("fallocate -l %d big; rm big; cksum <stays", 2*Small.DiskBytes)
	s.expect(fill, sum)
	snapshot.Remove()
	r.awaitChain(s, 1)
	s.size = Small
	s.reboot()
	s.expect(fill, sum)
}

func (r rig) testLongChain(t *testing.T) {
	s := Boot(t, r.open(), Small)
	var snapshots []*Sandbox
	for i := range 26 {
		s.Shell(fmt.Sprintf("echo >>lines; echo %d >file%[1]d", i))
		snapshot, _ := s.Copy()
		must(t, os.RemoveAll(r.path(snapshot, "memory"))) // to spare the host
		snapshots = append(snapshots, snapshot)
	}
	r.awaitChain(s, 24)
	const count = "wc -l <lines; cat file* | wc -l"
	s.kill() // What was merged must be on the disk already.
	s.start()
	s.expect(count, "26\n26")
	snapshots[20].start()
	snapshots[20].expect(count, "21\n21")
}

// testCopiesUnderLoad copies a guest that keeps rewriting its memory and a file. Each copy must find both as it left them.
func (r rig) testCopiesUnderLoad(t *testing.T) {
	s := Boot(t, r.open(), Small)
	s.Shell(`cat >/dev/shm/churn <<'END'
open DISK, "+>", "/workspace/churn"; syswrite DISK, "\0" x (1 << 20); $memory = "\0" x (32 << 20);
while (1) {
	for ($i = 0; $i < 32 << 20; $i += 4096) { vec($memory, $i, 8)++ == $round or die "memory" }
	for ($i = 0; $i < 1 << 20; $i += 65536) { sysseek DISK, $i, 0; sysread DISK, $byte, 1; ord $byte == $round or die "disk"; sysseek DISK, $i, 0; syswrite DISK, chr(($round + 1) % 256) }
	$round = ($round + 1) % 256; $last = -e "/dev/shm/last"; system "sync; echo 1 >/proc/sys/vm/drop_caches; touch /dev/shm/runs"; last if $last;
}
print "whole"
END
		(perl /dev/shm/churn; touch /dev/shm/done) >/dev/shm/log 2>&1 &
		until [ -e /dev/shm/runs -o -e /dev/shm/done ]; do sleep 0.1; done`)
	const finish = "touch /dev/shm/last; until [ -e /dev/shm/done ]; do sleep 0.1; done; cat /dev/shm/log"
	for range 3 {
		fork, _ := s.Fork()
		fork.expect(finish, "whole")
		fork.Remove() // which starts a merge
	}
	s.expect(finish, "whole")
}
