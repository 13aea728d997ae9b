//go:build linux

package jail

import (
	"context"
	"errors"
	"io"

	"cohort/vm"
	"cohort/vm/vmm"
)

var errEnded = errors.New("the sandbox has ended")

// machine is a watch on one run. Several may watch the same one.
type machine struct {
	isolation vm.Isolation
	folder    folder
	run       run
	pidfd     vmm.Handle

	life    context.Context // ends with the run
	watched chan struct{}   // closed when the watching goroutine returns
}

// watch returns os.ErrProcessDone if r has ended.
func watch(isolation vm.Isolation, f folder, r run) (*machine, error) {
	pidfd, err := r.First.Open()
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(context.Background())
	m := &machine{isolation: isolation, folder: f, run: r, pidfd: pidfd, life: life, watched: make(chan struct{})}
	go func() {
		defer close(m.watched)
		defer pidfd.Close()
		if pidfd.Wait() == nil {
			_ = r.end() // the next use of the folder tries again
			end(errEnded)
		}
	}()
	return m, nil
}

func (m *machine) Isolation() vm.Isolation { return m.isolation }
func (m *machine) Done() <-chan struct{}   { return m.life.Done() }
func (m *machine) Console() string         { return vmm.ReadConsole(m.folder.runDir()) }

// Unenforced implements vm.Capped.
func (m *machine) Unenforced() []string { return m.run.Cgroup.Unenforced() }

func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	if m.life.Err() != nil {
		return nil, errEnded // the socket may be a later run's by now
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(m.life, func() { cancel(errEnded) })()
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
	<-m.watched
	return nil
}

func (m *machine) Release() {
	m.pidfd.Close()
	<-m.watched
}
