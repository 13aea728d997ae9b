package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cohort/session/events"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// maxSteps is how many of an operation's latest steps a Status shows.
const maxSteps = 8

// OutputMark begins a step that is a line of a command's output. The next step replaces it.
const OutputMark = "› "

var errClosed = errors.New("the daemon is stopping")

// An Operation changes what a sandbox is or whether it runs. A sandbox has one at
// a time. Its context ends with the daemon and not with the caller, so that a
// deck that detaches leaves nothing half done.
type Operation struct {
	Sandbox *Sandbox
	// Caller hears the steps.
	Caller vm.Progress

	all   *Sandboxes
	ctx   context.Context
	leave func()
	// untilStopped ends if the user stops the sandbox after this operation was queued.
	untilStopped context.Context
	asked        roomRequest
}

// queue is a sandbox's operations, both the one that runs and those that wait.
type queue struct {
	length int
	waking bool // a start in the background waits
	// untilStopped is shared by the operations since the last interrupt.
	untilStopped context.Context
	interrupt    context.CancelCauseFunc
}

// enqueue counts an operation in, so that from now on the sandbox shows as busy.
// The caller must go on to call wait or Run.
func (sb *Sandbox) enqueue(ctx context.Context) (*Operation, error) {
	leave, joined := sb.all.Work.Join()
	if !joined {
		return nil, errClosed
	}
	op := &Operation{Sandbox: sb, Caller: vm.ProgressOf(ctx), all: sb.all, ctx: sb.all.Work.Context(), leave: leave}
	sb.edit(func() { sb.queue.length++ })
	op.heedLaterStops()
	return op, nil
}

// heedLaterStops has the operation give up for a stop that comes from now on, and for
// no earlier one. Work that must not be left out calls it again once it has the lock,
// since the stop that waits behind it may yet be abandoned.
func (op *Operation) heedLaterStops() {
	op.Sandbox.mu.Lock()
	defer op.Sandbox.mu.Unlock()
	q := &op.Sandbox.queue
	if q.untilStopped == nil {
		q.untilStopped, q.interrupt = context.WithCancelCause(context.Background())
	}
	op.untilStopped = q.untilStopped
}

// interrupt makes the starts give up that are under way or queued. Later ones go ahead.
func (s *Sandboxes) interrupt(name, why string) {
	if sb := s.lookUp(name); sb != nil {
		sb.edit(func() {
			if sb.queue.interrupt != nil {
				sb.queue.interrupt(fmt.Errorf("%s was %s while it started", name, why))
			}
			sb.queue = queue{length: sb.queue.length}
		})
	}
}

// wait waits for the operation lock, for as long as ctx lasts, and does the work.
func (op *Operation) wait(ctx context.Context, work func(*Operation) error) error {
	sb := op.Sandbox
	select {
	case sb.operating <- struct{}{}:
		return op.Run(work)
	case <-ctx.Done():
		defer op.leave()
		sb.edit(func() { sb.queue.length-- })
		return context.Cause(ctx)
	}
}

// Run does the work of an operation that has the lock, and then lets go of that.
func (op *Operation) Run(work func(*Operation) error) error {
	sb := op.Sandbox
	defer op.leave()
	defer sb.edit(func() {
		sb.queue.length--
		sb.steps = nil
		<-sb.operating
	})
	if err := sb.CheckPresent(); err != nil {
		return err
	}
	op.handleMachineExit() // The work must not take a machine that has just ended for a running one.
	return work(op)
}

// Operate does work on the sandbox, once the operations before it have ended.
func (sb *Sandbox) Operate(ctx context.Context, work func(*Operation) error) error {
	sb.awaitGuard(ctx)
	sb.TellOfPauses(ctx)
	return sb.operateWithoutHost(ctx, func(op *Operation) error {
		if err := op.reach(ctx); err != nil {
			return err
		}
		return work(op)
	})
}

// Operate is Sandbox.Operate by name.
func (s *Sandboxes) Operate(ctx context.Context, name string, work func(*Operation) error) error {
	sb, err := s.Get(name)
	if err != nil {
		return err
	}
	return sb.Operate(ctx, work)
}

// operateWithoutHost is Operate for work that must go ahead even if the sandbox's host is out of reach.
func (sb *Sandbox) operateWithoutHost(ctx context.Context, work func(*Operation) error) error {
	op, err := sb.enqueue(ctx)
	if err != nil {
		return err
	}
	return op.wait(ctx, work)
}

// inBackground queues work that nobody waits for.
func (sb *Sandbox) inBackground(work func(*Operation)) {
	op, err := sb.enqueue(context.Background())
	if err != nil {
		return
	}
	go func() {
		defer fault.Recover("an operation", op.report)
		// This fails only if the sandbox or the daemon has gone in the meantime.
		_ = op.wait(op.ctx, func(op *Operation) error {
			work(op)
			return nil
		})
	}()
}

// QueueIfReady queues slow work for a ready sandbox, and shows its failure as a notice.
func (sb *Sandbox) QueueIfReady(work Service) {
	sb.inBackground(func(op *Operation) {
		if sb.phase != PhaseReady {
			return
		}
		if err := op.Interruptibly(op.ctx, work); op.untilStopped.Err() == nil {
			op.report(err)
		}
	})
}

// Interruptibly runs slow work that a stop, a reset or a removal ends.
func (op *Operation) Interruptibly(ctx context.Context, work Service) error {
	if err := context.Cause(op.untilStopped); err != nil {
		return err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer context.AfterFunc(op.untilStopped, func() { abort(context.Cause(op.untilStopped)) })()
	err := work(ctx, op)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Context ends with the daemon.
func (op *Operation) Context() context.Context { return op.ctx }

// Progress shows a step in the deck and to the caller. A warning stays as a notice.
func (op *Operation) Progress(step vm.Step) {
	sb := op.Sandbox
	op.Caller(step)
	if step.Warning {
		op.all.Events.Notify(events.Warning(sb.Name, step))
		return
	}
	if step.Obstacle == vm.NoRoom {
		op.askForRoom()
	}
	sb.edit(func() {
		steps := sb.steps
		if last := len(steps) - 1; last >= 0 && replaces(step, steps[last]) {
			steps = steps[:last]
		}
		sb.steps = append(steps[max(0, len(steps)-maxSteps+1):], step)
	})
}

func replaces(step, last vm.Step) bool {
	return last.Text == step.Text || strings.HasPrefix(last.Text, OutputMark) || last.Fraction > 0 && step.Fraction > 0
}

// Step shows what the operation does next.
func (op *Operation) Step(format string, args ...any) {
	op.Progress(vm.Step{Text: fmt.Sprintf(format, args...)})
}

// Warn shows something that the user must still see once the operation is over.
func (op *Operation) Warn(format string, args ...any) {
	op.Progress(vm.Step{Text: fmt.Sprintf(format, args...), Warning: true})
}

// Caveat is Warn for what is no problem, and would be said of each of the project's sandboxes or at each start. The deck shows it once.
func (op *Operation) Caveat(format string, args ...any) {
	sb, text := op.Sandbox, fmt.Sprintf(format, args...)
	op.Caller(vm.Step{Text: text, Warning: true, Routine: true})
	op.all.Events.Notify(events.Notice{Sandbox: sb.Name, Text: text, Caveat: sb.Project.Dir + "\n" + text})
}

// report shows an error that does not end the operation. It ignores nil.
func (op *Operation) report(err error) { op.all.Events.Report(op.Sandbox.Name, err) }

// Update stores a change to the sandbox's record.
func (op *Operation) Update(change func(*store.Sandbox)) error {
	record := op.Sandbox.record
	change(&record)
	return op.commit(record)
}

// commit stores the sandbox's new record in one transaction with whatever else
// changes. Only if that succeeds does the sandbox get the record.
func (op *Operation) commit(record store.Sandbox, also ...func(*store.Tx) error) error {
	err := op.all.DB.Update(func(tx *store.Tx) error {
		for _, change := range also {
			if err := change(tx); err != nil {
				return err
			}
		}
		return store.Sandboxes.Put(tx, record.Name, record)
	})
	if err != nil {
		return problem.New("cannot store %s: %w", record.Name, err).Hint("Nothing was changed. Check that there is room in %s", op.all.Home.State)
	}
	op.Sandbox.edit(func() { op.Sandbox.record = record })
	return nil
}

// setWanted records whether the sandbox should come back after a reboot. A full
// disk must not keep a sandbox from stopping, so a failure is only shown.
func (op *Operation) setWanted(wanted bool) {
	if op.Sandbox.record.Wanted != wanted {
		op.report(op.Update(func(record *store.Sandbox) { record.Wanted = wanted }))
	}
}
