//go:build linux

package enclosed

import (
	"context"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/guest/procfs"
	"cohort/vm/vmtest"
)

func TestAllThatACopyAddsCounts(t *testing.T) {
	const megabyte = 1 << 20
	inPod(t, func(t *testing.T, b backend) {
		parent := vmtest.Boot(t, b, vm.Resources{CPUs: 1, MemoryBytes: 256 * megabyte, DiskBytes: 8 * megabyte})
		parent.Expect("fallocate -l 9437184 big 2>&1 | grep -c 'No space'", "1")

		// In a copy of a copy, it takes all three files to pass the limit.
		snapshot, _ := parent.Copy()
		s, _ := snapshot.Fork()
		s.Shell(`mkfifo /run/go; setsid sh -c 'read line </run/go; exec 3>gone; rm gone; chmod 0 /tmp; add() { dd if=/dev/zero bs=512k count=7; }
			add >&3; add >/tmp/file; add >/file; read line </run/go' <>/run/go >/dev/null 2>&1 &`)
		record, err := s.Machine().(*machine).run.read()
		must(t, err)
		s.Machine().Release() // Nobody follows it.
		s.Shell("echo >/run/go")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for procfs.State(record.First.PID) != 't' {
			must(t, vm.Sleep(ctx, 10*time.Millisecond))
		}
		m, err := b.Adopt(ctx, s.ID())
		must(t, err)
		defer m.Release()
		state, err := m.(vm.Guarded).NextShortage(ctx, vm.Shortage{MayAdmit: true})
		if must(t, err); !state.Frozen || !state.OverDisk || state.Limit != 8*megabyte || state.Used > 11*megabyte || state.Deleted < 3*megabyte {
			t.Errorf("it was frozen at %+v", state)
		}
	})
}

func TestAGuestCannotShutItsOwnFolders(t *testing.T) {
	inPod(t, func(t *testing.T, b backend) {
		s := vmtest.Boot(t, b, vmtest.Small)
		s.Shell("echo kept >file; touch /tmp/passing; chmod 0 /tmp /")
		s.Stop()
		s.StartWith()
		s.Expect("cat file; ls -A /tmp; stat -c %a /tmp; chmod 0 /tmp", "kept\n1777")
		_, err := b.Frees(t.Context(), []vm.ID{s.ID()})
		must(t, err)
		fork, _ := s.Fork()
		fork.Expect("cat file", "kept")
		s.Remove()
	})
}
