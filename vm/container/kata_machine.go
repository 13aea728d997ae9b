//go:build linux

package container

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/jail"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Start implements vm.Backend.
func (k *Kata) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	b, err := k.existingBox(id)
	if err != nil {
		return nil, err
	}
	switch state, err := b.Engine.state(ctx, b.name()); {
	case err != nil:
		return nil, err
	case state == "running" || state == "paused":
		return nil, errors.New("the machine is already running")
	case state == "" && len(b.Flags) > 0:
		return nil, problem.New("%s no longer has the container %s, which held the sandbox's files", b.Engine.Program, b.name()).Hint("Restore a snapshot in a fork, or remove the sandbox")
	}
	report(vm.Step{Text: "Starting"})
	diskguard.AwaitEnd(b.dir)
	if err := b.fitTo(ctx, spec, k.options.Guest); err != nil {
		return nil, err
	}
	if err := b.Engine.do(ctx, "start", b.name()); err != nil {
		return nil, err
	}
	m := b.watch()
	if err = jail.WaitForGuest(ctx, m); err == nil {
		err = m.guard(ctx, spec.DiskBytes)
	}
	if err != nil {
		defer m.Release()
		return nil, problem.New("the container did not start: %w", errors.Join(err, m.Kill())).Detail("Its last lines:\n%s", safetext.Lines(m.Console()))
	}
	return m, nil
}

// Adopt implements vm.Backend.
func (k *Kata) Adopt(ctx context.Context, id vm.ID) (vm.Machine, error) {
	b, err := k.box(id)
	if err != nil {
		return nil, err
	} else if b.Image == "" {
		return nil, vm.ErrStopped
	}
	state, err := b.Engine.state(ctx, b.name())
	if err != nil {
		return nil, err
	} else if state != "running" && state != "paused" {
		return nil, vm.ErrStopped
	}
	m := b.watch()
	if err = m.guard(ctx, 0); m.Watch != nil { // which goes on trying
		if err = nil; !m.Shortage().Frozen {
			err = b.Engine.unpause(ctx, b.name())
		}
	}
	if err != nil {
		m.Release()
		return nil, err
	}
	return m, nil
}

// boxMachine is a watch on a running container.
type boxMachine struct {
	// Watch is nil until guard, which every machine that leaves this package has had.
	*diskguard.Watch
	box     *box
	life    context.Context // ends with the container or the watch
	ended   chan struct{}
	release context.CancelFunc
	watched chan struct{} // closed when the watching goroutine returns
}

func (b *box) watch() *boxMachine {
	ctx, release := context.WithCancel(context.Background())
	m := &boxMachine{box: b, life: ctx, ended: make(chan struct{}), release: release, watched: make(chan struct{})}
	go func() {
		defer close(m.watched)
		defer release()
		for ctx.Err() == nil {
			wait := exec.CommandContext(ctx, b.Engine.Program, "wait", b.name())
			wait.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			_ = wait.Run() // It also ends when the engine restarts, so the state decides.
			if state, err := b.Engine.state(ctx, b.name()); err == nil && state != "running" && state != "paused" {
				close(m.ended)
				return
			}
			_ = vm.Sleep(ctx, time.Second)
		}
	}()
	return m
}

func (m *boxMachine) Isolation() vm.Isolation { return m.box.Isolation }
func (m *boxMachine) Done() <-chan struct{}   { return m.ended }

func (m *boxMachine) Console() string {
	out, _ := exec.Command(m.box.Engine.Program, "logs", "--tail=25", m.box.name()).CombinedOutput() // its complaint will do instead
	return strings.TrimSpace(string(out))
}

func (m *boxMachine) Kill() error {
	select {
	case <-m.ended:
		return nil // The container may be running again by now.
	default:
	}
	if err := m.box.Engine.kill(context.Background(), m.box.name()); err != nil {
		return err
	}
	<-m.watched
	return nil
}

func (m *boxMachine) Release() {
	if m.Watch != nil {
		m.Watch.Release()
	}
	m.release()
	<-m.watched
}

// Dial runs a relay in the container, and speaks through its standard input and output.
func (m *boxMachine) Dial(context.Context) (io.ReadWriteCloser, error) {
	select {
	case <-m.ended:
		return nil, errors.New("the container has ended")
	default:
	}
	relay := exec.Command(m.box.Engine.Program, "exec", "--interactive", m.box.name(), guestPath, "relay")
	in, err := relay.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := relay.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := relay.Start(); err != nil {
		return nil, err
	}
	return stdio{out, in, sync.OnceValue(func() error {
		// The end of its input ends the relay, and the engine can then clear up after it.
		err := errors.Join(in.Close(), out.Close())
		defer time.AfterFunc(2*time.Second, func() { _ = relay.Process.Signal(os.Kill) }).Stop()
		_ = relay.Wait() // It has no status that matters.
		return err
	})}, nil
}

type stdio struct {
	io.Reader
	io.Writer
	close func() error
}

func (s stdio) Close() error { return s.close() }
