//go:build linux

package jail

import (
	"context"
	"errors"
	"io"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostproc"
	"cohort/vm/jail/guard"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

var errEnded = errors.New("the sandbox has ended")

// machine is a watch on one run. Several may watch the same one.
type machine struct {
	// Watch is nil until guard, which every machine that leaves this package has had.
	*diskguard.Watch
	isolation vm.Isolation
	folder    folder
	run       run
	watch     *hostproc.Watch
	// killed and atCeiling are as in cgroup.Group.Killed, and set before the watch ends.
	killed, atCeiling bool
}

// watch returns os.ErrProcessDone if r has ended.
func watch(isolation vm.Isolation, f folder, r run) (*machine, error) {
	m := &machine{isolation: isolation, folder: f, run: r}
	var err error
	m.watch, err = r.First.Watch(func() error {
		m.killed, m.atCeiling = r.Cgroup.Killed()
		return r.end()
	}, errEnded)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Cause implements vm.Explained.
func (m *machine) Cause() error {
	switch {
	case m.watch.Life.Err() == nil || !m.killed:
		return m.watch.Cause()
	case m.atCeiling:
		return problem.New("it ran out of memory").Hint("Raise `memory` under [sandbox] in cohort.toml")
	}
	return hostproc.ErrHostMemory
}

func (m *machine) Isolation() vm.Isolation { return m.isolation }
func (m *machine) Done() <-chan struct{}   { return m.watch.Life.Done() }
func (m *machine) Console() string         { return hostproc.ReadConsole(m.folder.runDir()) }

// Unenforced implements vm.Capped.
func (m *machine) Unenforced() []string { return m.run.Cgroup.Unenforced() }

func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	if m.watch.Life.Err() != nil {
		return nil, errEnded // the socket may be a later run's by now
	}
	ctx, cancel := m.watch.WhileAlive(ctx)
	defer cancel()
	conn, err := m.folder.link().Dial(ctx, socketName)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *machine) Kill() error {
	if err := m.run.end(); err != nil {
		return err
	}
	m.watch.Wait()
	return nil
}

func (m *machine) Release() {
	if m.Watch != nil {
		m.Watch.Release()
	}
	m.watch.Release()
}

// guard has m's disk guarded. With a limit of 0, a guard that is there keeps its own.
func (m *machine) guard(diskBytes int64) (err error) {
	var r record
	_ = statedir.ReadRecord(m.folder.recordFile(), &r) // Without the ids it measures less, and still watches the host's disk.
	disk := guard.Disk{Dir: m.folder.disk(), IDs: r.IDs}
	m.Watch, err = guard.Kind.Watch(m.watch.Life, diskguard.Post[guard.Disk]{Dir: m.folder.runDir(), Process: m.run.First, DiskBytes: diskBytes, Argument: disk})
	return err
}
