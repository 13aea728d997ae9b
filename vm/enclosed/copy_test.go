//go:build linux

package enclosed

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/statedir"
	"cohort/vm/vmtest"
)

// traps is what a careless copy would follow, wait for, lose or be refused.
const traps = `ln -s /disk/outside link; ln -s .. up; mkfifo pipe; mkdir -p shut/in; echo hidden >shut/in/file; chmod 0 shut/in/file shut/in shut
	echo one >first; ln first shut/second; chmod 4751 first; touch -d '2001-02-03 04:05:06' first "$(printf 'odd\n\377')"
	truncate -s 64M sparse; echo end >>sparse
	long=$(printf %0200d 0); mkdir $long; echo deep >$long/file; for i in $(seq 30); do mkdir next; mv $long next; mv next $long; done`

func expectTraps(s *vmtest.Sandbox) {
	s.Expect(`readlink link; readlink up; stat -c %a shut shut/in/file; cat shut/in/file; test first -ef shut/second; stat -c '%a %h %y' first | cut -c-26
		test -f "$(printf 'odd\n\377')"; tail -c 4 sparse; for i in $(seq 30); do mv 0* old; mv old/0* .; rmdir old; done; cat 0*/file`,
		"/disk/outside\n..\n0\n0\nhidden\n4751 2 2001-02-03 04:05:06\nend\ndeep")
}

func TestImport(t *testing.T) {
	inPods(t, pod{claim: "parent", steps: []step{func(t *testing.T, b backend) {
		must(t, errors.Join(b.Create(t.Context(), "parent", small, ignore), os.WriteFile("/disk/outside", []byte("the claim's"), 0o600)))
		s, _ := vmtest.Adopt(t, b, "parent")
		earlier, _ := s.Copy()
		s.Shell(traps)
		_, err := b.Copy(t.Context(), "parent", "child")
		must(t, err)
		earlier.Remove()
		fork, _ := s.Fork()
		fork.Expect("stat -c %F pipe", "fifo") // gVisor keeps one only for as long as the pod.
		s.Shell("echo later >first")
	}}}, pod{claim: "child", source: "parent", imageless: true, steps: []step{func(t *testing.T, b backend) {
		expectError(t, b.Import(t.Context(), "/source/state", "absent", vm.Spec{}), "no machine")
		expectError(t, b.Import(t.Context(), "/source/state", "parent", vm.Spec{}), "no longer a copy")
		must(t, b.Import(t.Context(), "/source/state", "child", vm.Spec{}))
	}}}, pod{claim: "child", imageless: true, steps: []step{func(t *testing.T, b backend) {
		s, _ := vmtest.Adopt(t, b, "child")
		s.Expect("cat first", "one")
		expectTraps(s)
		s.Shell("mkdir -p $(printf 'd/%.0s' $(seq 500))")
		_, err := b.Copy(t.Context(), "child", "deep")
		expectError(t, err, "nest more than")
		must(t, b.Remove(t.Context(), "deep"))
		s.Remove()
		if left := hostfs.Children("/disk/state/machines"); len(left) > 0 {
			t.Errorf("it has left %q", left)
		}
	}}})
}

func TestSnapshotsHoldOnlyWhatHasChanged(t *testing.T) {
	const megabyte = 1 << 20
	snapshot := func(t *testing.T, b backend, id vm.ID, least, most int64) {
		t.Helper()
		copied, err := b.Copy(t.Context(), "one", id)
		if must(t, err); copied.Bytes < least || copied.Bytes > most {
			t.Errorf("%s takes %d bytes", id, copied.Bytes)
		}
	}
	inPods(t, pod{steps: []step{func(t *testing.T, b backend) {
		must(t, b.Create(t.Context(), "one", small, ignore))
		s, _ := vmtest.Adopt(t, b, "one")
		s.Shell("mkdir a b; echo a >a/file; echo b >b/file; touch -r a/file b/file")
		snapshot(t, b, "whole", 2*megabyte, 20*megabyte)
		s.Shell("mv a c; mv b a; head -c 4194304 /dev/urandom >large; echo small >small")
		snapshot(t, b, "large", 4*megabyte, 5*megabyte)
		s.Shell("rm large")
		snapshot(t, b, "stale", 1, megabyte/4)
		snapshot(t, b, "next", 1, megabyte/4)
		frees, err := b.Frees(t.Context(), []vm.ID{"whole", "large", "one"})
		if must(t, err); frees[0] > megabyte/4 || frees[1] > 5*megabyte || frees[2] < 2*megabyte {
			t.Errorf("they would free %d", frees)
		}
		must(t, errors.Join(b.Remove(t.Context(), "whole"), b.Remove(t.Context(), "large"), b.Remove(t.Context(), "stale")))
		if space := vmtest.SpaceOf(t, "/disk/state/machines/next"); space > frees[2]+megabyte {
			t.Errorf("the last snapshot takes %d bytes for the disk's %d", space, frees[2])
		}
	}}}, pod{steps: []step{func(t *testing.T, b backend) {
		snapshot(t, b, "new-pod", 1, megabyte/4)
		s, _ := vmtest.Adopt(t, b, "new-pod")
		s.Expect("cat a/file c/file small; ls", "b\na\nsmall\na\nc\nsmall")

		for _, pack := range hostfs.Children("/disk/state/machines/next/packs") {
			must(t, os.Truncate(pack, 1))
		}
		_, err := b.Start(t.Context(), "next", small, ignore)
		expectError(t, err, "is damaged")
		snapshot(t, b, "afresh", 2*megabyte, 20*megabyte)
	}}})
}

func TestWhatACrashLeavesIsPutRight(t *testing.T) {
	inPod(t, func(t *testing.T, b backend) {
		s := vmtest.Boot(t, b, vmtest.Small)
		s.Shell(traps)
		snapshot, _ := s.Copy()

		// An import, short of its last step.
		other := NewGVisor(statedir.Options{Dir: "/disk/other", Guest: b.options.Guest})
		must(t, other.Import(t.Context(), b.options.Dir, snapshot.ID(), vm.Spec{}))
		half, err := other.folder(snapshot.ID())
		must(t, errors.Join(err, os.Remove(half.record())))
		_, err = other.Start(t.Context(), snapshot.ID(), small, ignore)
		expectError(t, err, "no machine")

		// A copy's first start, in the middle of its files.
		f, err := b.folder(snapshot.ID())
		must(t, errors.Join(err, os.MkdirAll(f.root()+"/workspace/shut", 0o755), os.Mkdir(f.scratch(), 0o755), other.Remove(t.Context(), snapshot.ID())))
		if hostfs.Exists(string(half)) {
			t.Error("half an import was not removed")
		}
		snapshot.StartWith()
		expectTraps(snapshot)

		// A start, before the guest has answered.
		record, err := f.run().read()
		record.Answered = false
		must(t, errors.Join(err, statedir.WriteRecord(f.run().record(), record)))
		if _, err := b.Adopt(t.Context(), snapshot.ID()); !errors.Is(err, vm.ErrStopped) || !record.First.WaitFor(0) {
			t.Errorf("Adopt has not ended it: %v", err)
		}
	})
}

func TestASnapshotIsOfOneInstant(t *testing.T) {
	onLinux := func(t *testing.T, b backend) { testOneInstant(t, b.onLinux()) }
	inPods(t, pod{steps: []step{testOneInstant}}, pod{claim: "linux", runtime: runc, steps: []step{onLinux}})
}

func testOneInstant(t *testing.T, b backend) {
	s := vmtest.Boot(t, b, vmtest.Small)
	s.Stop()
	s.StartWith(programs)
	s.Shell(`mkfifo /run/in /run/out; setsid /opt/programs/test map <>/run/in 1<>/run/out 2>&1 &
		setsid sh -c 'while :; do echo >>/a-first; echo >>/workspace/z-second; done' >/dev/null 2>&1 &
		until [ -s z-second ]; do sleep 0.01; done`)
	// Nothing syncs in between, which would make the next write show in the file's times.
	copies := []vm.ID{"one", "two"}
	for _, id := range copies {
		s.Expect("echo "+string(id)+" >/run/in; head -n 1 /run/out", "written")
		_, err := b.Copy(t.Context(), s.ID(), id)
		must(t, err)
	}
	s.Stop()
	for _, id := range copies {
		fork, _ := vmtest.Adopt(t, b, id)
		fork.Expect("cat mapped; echo; echo $(($(wc -c </a-first) - $(wc -c <z-second))) | grep -cx '[01]'", string(id)+"\n1")
	}
}

// writeThroughMemory puts each word of its input into one file. Only the first write changes the file's times.
func writeThroughMemory() any {
	f, err := os.Create("/workspace/mapped")
	if err = errors.Join(err, f.Truncate(3)); err != nil {
		return err
	}
	memory, err := unix.Mmap(int(f.Fd()), 0, 3, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	for lines := bufio.NewScanner(os.Stdin); err == nil && lines.Scan(); {
		copy(memory, strings.TrimSpace(lines.Text()))
		fmt.Println("written")
	}
	return err
}

func TestHolesThatGVisorHidesAreRefused(t *testing.T) {
	inPod(t, func(t *testing.T, b backend) {
		must(t, b.Create(t.Context(), "one", small, ignore))
		f, err := b.folder("one")
		must(t, err)
		sparse := f.root() + "/data/sparse"
		must(t, errors.Join(os.WriteFile(sparse, nil, 0o644), os.Truncate(sparse, 14<<40)))
		_, err = b.Copy(t.Context(), "one", "refused")
		expectError(t, err, `"/data/sparse": it is a sparse file`)
		expectError(t, err, "Remove or shorten it")
		must(t, os.Truncate(sparse, 1<<20))
		_, err = b.Copy(t.Context(), "one", "taken")
		must(t, err)
	})
}
