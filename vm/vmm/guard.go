package vmm

import (
	"context"
	"os"
	"sync"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/problem"
)

// A guard pauses a VM by stopping its VMM's process. That works on every VMM, needs
// no answer from it, and is apart from the pause in which a guest is saved.
var guardKind = diskguard.Define("vmm", func(post diskguard.Post[struct{}]) (diskguard.Subject, error) {
	vmm, err := os.FindProcess(post.Process.PID)
	send := func(signal os.Signal) func() error { return func() error { return vmm.Signal(signal) } }
	return diskguard.Subject{Dir: post.Dir, Freeze: send(syscall.SIGSTOP), Thaw: send(syscall.SIGCONT)}, err
})

var errFrozen = problem.New("the VM is paused, as the host's disk is nearly full: %w", syscall.ENOSPC).Hint("Free some space on the host")

// guard starts m's guard if it has none, and follows it.
func (m *machine) guard() (err error) {
	m.Watch, err = guardKind.Watch(m.watch.Life, diskguard.Post[struct{}]{Dir: m.folder.runDir(), Process: m.run.VMM})
	return err
}

// unlessFrozen returns a context that ends once the VMM cannot answer.
func (m *machine) unlessFrozen(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var waiting sync.WaitGroup
	if state := m.Shortage(); state.Frozen {
		cancel(errFrozen)
	} else {
		waiting.Go(func() {
			if _, err := m.NextShortage(ctx, state); err == nil {
				cancel(errFrozen)
			}
		})
	}
	return ctx, func() { cancel(nil); waiting.Wait() }
}

func (m *machine) catchUpOnResume(ctx context.Context) {
	for ctx.Err() == nil {
		if _, paused := m.upkeep.leftPaused.LoadAndDelete(m.folder); !paused {
			return
		}
		if m.resume(context.WithoutCancel(ctx)) != nil {
			_ = vm.Sleep(ctx, time.Second) // The loop sees its error.
		}
	}
}

// lookAfter keeps m's guest going after a full disk, and its files tidy, until m ends or is released.
func (b *Backend) lookAfter(m *machine) *machine {
	ctx, cancel := context.WithCancel(m.watch.Life)
	var running sync.WaitGroup
	m.stopResumer = func() { cancel(); running.Wait() }
	if resumer, ok := m.driver.(DiskFullResumer); ok {
		running.Go(func() { resumer.ResumeAfterDiskFull(ctx, m.folder.jail()) })
	}
	running.Go(func() {
		b.upkeep.repeat(ctx, m.folder, func(ctx context.Context) {
			m.catchUpOnResume(ctx)
			m.tidy(ctx)
			m.catchUpOnResume(ctx)
		})
	})
	running.Go(func() {
		for state, err := (vm.Shortage{}), error(nil); err == nil; state, err = m.NextShortage(ctx, state) {
			// A VMM that was frozen during a save has missed the call to resume.
			if state.FrozenAt != 0 && !state.Frozen {
				b.upkeep.leftPaused.Store(m.folder, nil)
				b.upkeep.holdOff(m.folder)()
			}
		}
	})
	return m
}
