package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostproc"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// answerWait bounds a request that a sound VMM answers at once.
	answerWait = 2 * time.Minute
	// exitWait is how long a VMM that has failed a request may take to end.
	exitWait = 2 * time.Second
)

var errEnded = errors.New("the VM has ended")

// machine is a watch on one VMM. Several may watch the same one.
type machine struct {
	*diskguard.Watch
	driver      Driver
	folder      folder
	run         run
	watch       *hostproc.Watch
	upkeep      *upkeep
	stopResumer func() // ends what lookAfter began, and waits for that
}

// watch returns os.ErrProcessDone if r's VMM has ended. The caller goes on to call guard.
func (b *Backend) watch(f folder, r run) (*machine, error) {
	w, err := r.VMM.Watch(r.end, errEnded)
	if err != nil {
		return nil, err
	}
	return &machine{driver: b.driver, upkeep: b.upkeep, folder: f, run: r, watch: w, stopResumer: func() {}}, nil
}

func (m *machine) Isolation() vm.Isolation { return m.run.Hardware.Isolation }
func (m *machine) Done() <-chan struct{}   { return m.watch.Life.Done() }
func (m *machine) Console() string         { return hostproc.ReadConsole(m.folder.runDir()) }

func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	if m.watch.Life.Err() != nil {
		return nil, errEnded // the jail may be a later run's by now
	}
	ctx, cancel := m.watch.WhileAlive(ctx)
	defer cancel()
	return m.driver.Dial(ctx, m.folder.jail())
}

func (m *machine) Kill() error {
	if err := m.run.end(); err != nil {
		return err
	}
	m.stopResumer()
	m.Watch.Release()
	m.watch.Wait()
	return nil
}

func (m *machine) Release() {
	m.stopResumer()
	m.Watch.Release()
	m.watch.Release()
}

// ask runs a request to the VMM, which ends if the VMM does, is frozen or takes too long.
func (m *machine) ask(ctx context.Context, limit time.Duration, request func(context.Context) error) error {
	ctx, cancel := m.watch.WhileAlive(ctx)
	defer cancel()
	ctx, stop := m.unlessFrozen(ctx)
	defer stop()
	ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
	defer cancel()
	err := ctx.Err()
	if err == nil {
		err = request(ctx)
	}
	cause := context.Cause(ctx)
	// A VMM ends when it rejects memory. It also rejects what we have broken off.
	if err == nil || cause == nil || errors.Is(err, ErrRejected) && errors.Is(cause, errEnded) {
		return err
	}
	return cause
}

// resume leaves a frozen VMM, and another try after a failure, to lookAfter.
func (m *machine) resume(ctx context.Context) error {
	err := m.ask(ctx, answerWait, func(ctx context.Context) error {
		if err := m.settle(ctx); err != nil {
			return err
		}
		return m.driver.Resume(ctx, m.folder.jail())
	})
	if err != nil && !errors.Is(err, errFrozen) {
		m.upkeep.leftPaused.Store(m.folder, nil)
		return fmt.Errorf("cannot set the VM going: %w", err)
	}
	return nil
}

// consoleTail is the console, complete if the VMM is ending.
func (m *machine) consoleTail() string {
	if m.run.VMM.WaitFor(exitWait) {
		m.watch.Wait()
	}
	return m.Console()
}

// failStart kills a machine that failed to start, and adds its console to err.
func (m *machine) failStart(err error) error {
	err = errors.Join(err, m.Kill(), m.folder.halt())
	if console := m.Console(); console != "" {
		return problem.New("%w", err).Detail("Its last lines:\n%s", safetext.Lines(console))
	}
	return err
}
