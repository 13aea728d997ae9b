package sandbox

import (
	"context"
	"errors"

	"cohort/vm"
	"cohort/vm/backends"
)

// A host that does not answer says nothing of its machines. So a sandbox there is
// never taken for stopped: it keeps its machine and its link, which wait for the host,
// or else it is in PhaseUnknown until the host has been asked.

func outOfReach(backend backends.Backend) bool {
	return backend.Host != nil && backend.Host.Trouble() != nil
}

// reach comes before any work that needs the sandbox's host.
func (op *Operation) reach(ctx context.Context) error {
	sb := op.Sandbox
	host := sb.backend.Host
	if host == nil {
		return nil
	}
	if host.Trouble() != nil || sb.phase == PhaseUnknown {
		op.Step("Reaching %s", host.Name())
	}
	if err := host.Reach(ctx); err != nil || sb.phase != PhaseUnknown {
		return err
	}
	return op.askBackend()
}

// reachWithoutOperating is reach for work that is no operation.
func (sb *Sandbox) reachWithoutOperating(ctx context.Context) error {
	host, wasAway := sb.Backend().Host, locked(sb, &sb.stopWaiting) != nil
	if host == nil {
		return nil
	}
	if err := host.Reach(ctx); err != nil || !wasAway {
		return err
	}
	return sb.Operate(ctx, (*Operation).rejoin)
}

// markUnknown notes that the back end could not say whether the machine runs.
func (op *Operation) markUnknown(err error) {
	if op.Sandbox.backend.Host != nil {
		op.enter(life{phase: PhaseUnknown}, "its host did not answer")
		op.rejoinAfter(err)
	}
}

// rejoinAfter takes the sandbox up again once its host is back, if that was the cause of err.
func (op *Operation) rejoinAfter(err error) {
	sb := op.Sandbox
	if sb.backend.Host != nil && sb.phase.mayRun() && (errors.Is(err, vm.ErrUnreachable) || outOfReach(sb.backend)) {
		op.rejoinLater()
	}
}

// rejoinLater has the sandbox rejoin when its host answers.
func (op *Operation) rejoinLater() {
	sb, host := op.Sandbox, op.Sandbox.backend.Host
	if locked(sb, &sb.stopWaiting) != nil {
		return
	}
	ctx, stop := context.WithCancel(op.ctx)
	sb.edit(func() { sb.stopWaiting = stop })
	op.all.Work.Go(func() {
		defer stop()
		if host.KeepDialing(ctx) != nil {
			return
		}
		sb.inBackground(func(op *Operation) {
			sb.edit(func() { sb.stopWaiting = nil })
			if err := op.rejoin(); err != nil && sb.phase == PhaseUnknown {
				sb.setFailure(err)
			}
		})
	})
}

// rejoin catches up with a machine that runs, and starts none that does not.
func (op *Operation) rejoin() error {
	sb := op.Sandbox
	if sb.phase == PhaseUnknown {
		if err := op.askBackend(); err != nil {
			return err
		}
		sb.setFailure(nil)
	}
	if sb.phase.Runs() {
		op.heedLaterStops()
		return op.Start(op.ctx)
	}
	op.all.Parts.Screens.DropTypeAhead(sb)
	return op.all.Parts.Access.Lapse(sb)
}
