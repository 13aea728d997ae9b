package session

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

// maxSteps is how many of an operation's latest steps State shows.
const maxSteps = 8

var errClosed = errors.New("the daemon is stopping")

// An operation changes what a sandbox is or whether it runs. A sandbox has one
// at a time. Its ctx ends with the daemon and not with the caller, so that a
// deck that detaches leaves nothing half done.
type operation struct {
	*Manager
	sb       *sandbox
	listener vm.Progress
}

// queue counts an operation in, so that from now on the sandbox shows as busy.
// The caller holds m.mu, and must go on to call run.
func (m *Manager) queue(ctx context.Context, sb *sandbox) (*operation, error) {
	if m.closed {
		return nil, errClosed
	}
	m.work.Add(1)
	sb.operations++
	return &operation{m, sb, vm.ProgressOf(ctx)}, nil
}

// run waits for the sandbox's turn, for as long as ctx lasts, and does the work.
func (op *operation) run(ctx context.Context, work func(*operation) error) error {
	select {
	case op.sb.turn <- struct{}{}:
		return op.runInTurn(work)
	case <-ctx.Done():
		op.edit(func() { op.sb.operations-- })
		op.work.Done()
		return context.Cause(ctx)
	}
}

func (op *operation) runInTurn(work func(*operation) error) error {
	defer op.work.Done()
	defer op.edit(func() {
		op.sb.operations--
		op.sb.steps = nil
		<-op.sb.turn
	})
	if err := op.sb.checkPresent(); err != nil {
		return err
	}
	op.mourn() // The work must not take a machine that has just ended for a running one.
	return work(op)
}

// operate does work on the named sandbox, in its turn.
func (m *Manager) operate(ctx context.Context, name string, work func(*operation) error) error {
	return m.operateHere(ctx, name, func(op *operation) error {
		if err := op.reach(ctx); err != nil {
			return err
		}
		return work(op)
	})
}

// operateHere is operate for work that must go ahead even if the sandbox's host is out of reach.
func (m *Manager) operateHere(ctx context.Context, name string, work func(*operation) error) error {
	sb, err := m.sandbox(name)
	if err != nil {
		return err
	}
	m.mu.Lock()
	op, err := m.queue(ctx, sb)
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return op.run(ctx, work)
}

// inBackground does work that nobody waits for. The caller holds m.mu.
func (m *Manager) inBackground(sb *sandbox, work func(*operation)) {
	op, err := m.queue(m.ctx, sb)
	if err != nil {
		return
	}
	go func() {
		defer fault.Recover("an operation", m.Events.Reporter(sb.name))
		// This fails only if the sandbox or the daemon has gone in the meantime.
		_ = op.run(m.ctx, func(op *operation) error {
			work(op)
			return nil
		})
	}()
}

// report shows a step in the deck and to the caller. A warning stays as a notice.
func (op *operation) report(step vm.Step) {
	op.listener(step)
	if step.Warning {
		op.Events.Notify(events.Notice{Sandbox: op.sb.name, Text: step.Text, Problem: true})
		return
	}
	op.edit(func() {
		steps := op.sb.steps
		if last := len(steps) - 1; last >= 0 && (steps[last].Text == step.Text || strings.HasPrefix(steps[last].Text, logMark) || steps[last].Fraction > 0 && step.Fraction > 0) {
			steps = steps[:last]
		}
		op.sb.steps = append(steps[max(0, len(steps)-maxSteps+1):], step)
	})
}

func (op *operation) step(format string, args ...any) {
	op.report(vm.Step{Text: fmt.Sprintf(format, args...)})
}

func (op *operation) warn(format string, args ...any) {
	op.report(vm.Step{Text: fmt.Sprintf(format, args...), Warning: true})
}

// commit stores the sandbox's new record in one transaction with whatever else
// changes, and only then believes it.
func (op *operation) commit(record store.Sandbox, also ...func(*store.Tx) error) error {
	err := op.db.Update(func(tx *store.Tx) error {
		for _, change := range also {
			if err := change(tx); err != nil {
				return err
			}
		}
		return store.Sandboxes.Put(tx, record.Name, record)
	})
	if err != nil {
		return problem.New("cannot store %s: %w", record.Name, err).Hint("Nothing was changed. Check that there is room in %s", op.home.State)
	}
	op.edit(func() { op.sb.record = record })
	return nil
}

// want records whether the sandbox should come back after a reboot. A full disk
// must not keep a sandbox from stopping, so a failure is only shown.
func (op *operation) want(wanted bool) {
	if record := op.sb.record; record.Wanted != wanted {
		record.Wanted = wanted
		op.Events.Report(op.sb.name, op.commit(record))
	}
}
