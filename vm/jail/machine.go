//go:build linux

package jail

import (
	"context"
	"errors"
	"io"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostproc"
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
}

// watch returns os.ErrProcessDone if r has ended.
func watch(isolation vm.Isolation, f folder, r run) (*machine, error) {
	w, err := r.First.Watch(r.end, errEnded)
	if err != nil {
		return nil, err
	}
	return &machine{isolation: isolation, folder: f, run: r, watch: w}, nil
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
