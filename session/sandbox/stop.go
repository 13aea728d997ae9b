package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

const (
	shutdownWait = 45 * time.Second
	// syncWait is how long a guest may delay its own snapshot by not flushing its disk.
	syncWait = 30 * time.Second
)

// Stop shuts a sandbox down. Its disk and its panes stay.
func (s *Sandboxes) Stop(ctx context.Context, name string) error {
	s.interrupt(name, "stopped")
	return s.Operate(ctx, name, func(op *Operation) error { return op.stop("it was told to stop") })
}

func (op *Operation) stop(cause string) (err error) {
	defer op.announce("stop", "")(&err)
	sb := op.Sandbox
	sb.shortage.admitAgain()
	if err := op.checkMaySwitchOff(); err != nil {
		return err
	}
	op.setWanted(false)
	if sb.phase == PhaseSuspended {
		// A boot needs the settings, if the memory proves unusable.
		if err := sb.ApplyPolicy(); err != nil {
			return err
		}
		// Its programs may hold what they have not yet written.
		op.heedLaterStops()
		if err := op.Interruptibly(op.ctx, func(ctx context.Context, _ *Operation) error { return op.launch(ctx, sb.record.Machine) }); err != nil {
			return err
		}
	}
	if sb.phase.Runs() {
		op.Step("Shutting down")
		if err := op.shutDown(cause); op.ctx.Err() != nil {
			return errClosed
		} else if refusal := op.checkMaySwitchOff(); err != nil && refusal != nil {
			op.Disconnect("it was paused as it shut down")
			return refusal
		} else if err != nil {
			op.Warn("%s did not shut down cleanly, so it was switched off: %s", sb.Name, problem.Text(err))
		}
	}
	if op.powerOff(cause); sb.phase == PhaseUnknown {
		return problem.New("%s went out of reach, so %s may still run", sb.record.Host, sb.Name).Hint("`cohort ls` shows its state once the connection is back")
	}
	op.all.Parts.Screens.DropTypeAhead(sb)
	sb.setFailure(nil)
	return nil
}

// checkMaySwitchOff spares a paused VM, whose memory holds writes that its disk lacks.
func (op *Operation) checkMaySwitchOff() error {
	if err := op.Sandbox.checkAnswers(); err != nil && op.Sandbox.backend.SavesMemory {
		return fmt.Errorf("to stop now would lose its latest writes: %w", err)
	}
	return nil
}

// shutDown asks the guest to end its machine, and waits for that.
func (op *Operation) shutDown(cause string) error {
	sb := op.Sandbox
	if sb.conn == nil {
		// It runs only to stop, so it gets no network and no lease.
		if err := op.connectThrough(nil, nil); err != nil {
			return err
		}
	}
	op.detachServices(cause)
	ctx, cancel := sb.conn.whileRunning(op.ctx, shutdownWait)
	defer cancel()
	if err := sb.conn.Link.Shutdown(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	if <-ctx.Done(); !hasEnded(sb.machine) {
		return context.Cause(ctx)
	}
	return nil
}

// Suspend puts a sandbox's memory on disk and ends its VM.
func (s *Sandboxes) Suspend(ctx context.Context, name string) error {
	return s.Operate(ctx, name, func(op *Operation) error {
		if op.Sandbox.phase == PhaseStopped {
			return problem.New("%s is stopped, so it has nothing to suspend", name).Hint("`cohort resume %s` starts it", name)
		}
		if err := op.suspend("it was told to suspend"); err != nil {
			return err
		}
		op.setWanted(false)
		return nil
	})
}

func (op *Operation) suspend(cause string) (err error) {
	sb := op.Sandbox
	if !sb.phase.Runs() {
		return nil
	}
	defer op.announce("suspend", "")(&err)
	suspender, ok := sb.backend.Driver.(vm.Suspender)
	if !ok {
		return problem.New("the %s back end cannot save memory, so it cannot suspend", sb.backend.Name).Hint("`cohort stop %s` ends its programs and keeps its files", sb.Name)
	}
	if err := op.checkRoom(); err != nil {
		return err
	}
	op.Step("Suspending")
	op.prepareToSave()
	if err := suspender.Suspend(op.ctx, sb.record.Machine); err != nil {
		return fmt.Errorf("cannot suspend %s, which runs on: %w", sb.Name, err)
	}
	fault.Point("suspend-saved")
	op.releaseMachine(PhaseSuspended, cause)
	return nil
}

// halt suspends the sandbox, or stops it if its back end cannot save memory.
func (op *Operation) halt(cause string) error {
	if op.Sandbox.backend.SavesMemory {
		if err := op.suspend(cause); !errors.Is(err, vm.ErrDiskOnly) {
			return err
		}
	}
	return op.stop(cause)
}

// SuspendAll readies this machine for being switched off. A sandbox whose memory
// cannot be saved is shut down. The next deck brings back those that have panes.
func (s *Sandboxes) SuspendAll(ctx context.Context) error {
	here := s.Where(func(sb *Sandbox) bool { return sb.Record().Host == "" && !sb.Record().ThrowAway })
	problems := make([]error, len(here))
	var suspending sync.WaitGroup
	for i, sb := range here {
		suspending.Go(func() {
			defer fault.Recover("suspending "+sb.Name, func(bug error) { problems[i] = bug })
			s.interrupt(sb.Name, "suspended")
			problems[i] = sb.Operate(ctx, func(op *Operation) error {
				if !sb.phase.Runs() {
					return nil
				}
				defer op.setWanted(sb.record.Wanted)
				return op.halt("the host is shutting down")
			})
		})
	}
	suspending.Wait()
	return errors.Join(problems...)
}

// checkRoom comes before FlushDisk, which a guest cannot do on a full host.
func (op *Operation) checkRoom() error {
	const least = 16 << 20
	var disk unix.Statfs_t
	if err := unix.Statfs(op.all.Home.Machines(""), &disk); err != nil {
		return err
	}
	if disk.Bavail*uint64(disk.Bsize) < least {
		return problem.New("there is no space left in %s", op.all.Home.State).Hint("Nothing was changed. Free some, as with `cohort snapshots NAME --rm LABEL`")
	}
	return op.Sandbox.checkAnswers()
}

// prepareToSave makes the disk whole by itself, for the day when the memory that is
// saved with it cannot be restored. That memory then need not hold the disk's content too.
func (op *Operation) prepareToSave() {
	sb := op.Sandbox
	if sb.conn == nil || sb.machine.Isolation().Tier <= vm.TierContainer {
		return // What its programs have written, the host has.
	}
	if op.FlushDisk(); sb.backend.SavesMemory {
		ctx, cancel := sb.conn.whileRunning(op.ctx, syncWait)
		defer cancel()
		_ = sb.conn.Link.ShedCache(ctx) // The saved memory is only larger.
	}
}

// FlushDisk has the guest write all that it holds back.
func (op *Operation) FlushDisk() {
	sb := op.Sandbox
	if sb.conn == nil {
		return
	}
	ctx, cancel := sb.conn.whileRunning(op.ctx, syncWait)
	defer cancel()
	// With its host out of reach, the work that follows fails and says why.
	if err := sb.conn.Link.Sync(ctx); err != nil && !outOfReach(sb.backend) {
		op.Warn("%s did not flush its disk, which may lack its latest writes: %s", sb.Name, problem.Text(err))
	}
}
