package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"cohort/vm"
	"cohort/vm/problem"
)

// spec is what the sandbox's machine is made of, as its settings stand.
func (op *Operation) spec() vm.Spec {
	sb, parts := op.Sandbox, &op.all.Parts
	settings := sb.Settings()
	return vm.Spec{
		Resources: settings.Resources, Image: settings.Image, ThrowAway: sb.record.ThrowAway, Sandbox: sb.Name,
		Volumes: slices.Concat(parts.Mounts.Volumes(sb), parts.AgentPackage.Volumes(sb)),
	}
}

// launch sets a machine running. ctx ends only its wait for a place, since the
// memory of a machine that is half resumed would be lost.
func (op *Operation) launch(ctx context.Context, id vm.ID) error {
	sb, spec := op.Sandbox, op.spec()
	if scheduler, ok := sb.backend.Driver.(vm.Scheduler); ok {
		if err := scheduler.Schedule(ctx, id, spec, op.Progress); err != nil {
			return err
		}
	}
	machine, err := sb.backend.Driver.Start(context.WithoutCancel(op.ctx), id, spec, op.Progress)
	if err != nil {
		if errors.Is(err, syscall.ENOSPC) && problem.HintOf(err) == "" {
			err = problem.New("cannot start %s: %w", sb.Name, err).Hint("Free some space, and try again")
		}
		return errors.Join(err, op.askBackend())
	}
	op.watchMachine(machine, "it was started")
	was, now := sb.record.Isolation, machine.Isolation()
	if now == was {
		return nil
	}
	if now.Tier < was.Tier || now.Emulated && !was.Emulated {
		op.Warn("%s now runs at %s, where it had %s\n`cohort doctor` says why. min_tier in cohort.toml refuses such a start", sb.Name, now, was)
	}
	sb.edit(func() { sb.record.Isolation = now }) // The label must be true even if it cannot be stored.
	op.report(op.commit(sb.record))
	return nil
}

// askBackend finds out the phase of a sandbox that holds no running machine.
func (op *Operation) askBackend() error {
	sb, cause := op.Sandbox, "its back end says so"
	var machine vm.Machine
	err := error(vm.ErrStopped)
	if sb.record.Machine != "" {
		machine, err = sb.backend.Driver.Adopt(context.WithoutCancel(op.ctx), sb.record.Machine)
	}
	switch {
	case err == nil:
		op.watchMachine(machine, "it was found running")
	case errors.Is(err, vm.ErrSuspended):
		op.enter(life{phase: PhaseSuspended}, cause)
	case errors.Is(err, vm.ErrStopped):
		op.enter(life{phase: PhaseStopped}, cause)
	default:
		op.markUnknown(err)
		return err
	}
	if errors.Is(err, vm.ErrEvicted) {
		op.comeBack(err)
	}
	return nil
}

// comeBack starts a sandbox again that its host has ended, unless the user stops it first.
func (op *Operation) comeBack(cause error) {
	sb := op.Sandbox
	if !sb.record.Wanted {
		return
	}
	op.Warn("%s is starting again with its files, as %s", sb.Name, problem.Text(cause))
	sb.inBackground((*Operation).startAgain)
}

// startAgain goes on trying while the host is away or ends it again, as when one node after another is drained.
func (op *Operation) startAgain() {
	sb := op.Sandbox
	if !sb.record.Wanted {
		return
	}
	// Any other error shows as the sandbox's Failure.
	if err := op.Start(op.ctx); errors.Is(err, vm.ErrUnreachable) || errors.Is(err, vm.ErrEvicted) {
		host := sb.backend.Host
		op.all.Work.Go(func() {
			if vm.Sleep(op.ctx, reconnectDelay) == nil && host.KeepDialing(op.ctx) == nil {
				sb.inBackground((*Operation).startAgain)
			}
		})
	}
}

// KeepMachine has the sandbox's machine outlast the time for which a host keeps a throw-away one.
func (op *Operation) KeepMachine() error {
	if expirer, ok := op.Sandbox.backend.Driver.(vm.Expirer); ok {
		return expirer.Keep(op.ctx, op.Sandbox.record.Machine)
	}
	return nil
}

// watchMachine takes charge of a running machine, and notices if it ends by itself.
func (op *Operation) watchMachine(machine vm.Machine, cause string) {
	sb, daemon := op.Sandbox, op.ctx
	op.enter(life{PhaseLaunched, machine, nil}, cause)
	sb.shortage.watch(machine)
	op.all.Work.Go(func() {
		select {
		case <-machine.Done():
			if locked(sb, &sb.machine) == machine {
				sb.inBackground((*Operation).handleMachineExit)
			}
		case <-daemon.Done():
		}
	})
}

// handleMachineExit cleans up if the sandbox's machine has ended by itself.
func (op *Operation) handleMachineExit() {
	sb := op.Sandbox
	if sb.machine == nil || !hasEnded(sb.machine) {
		return
	}
	failure := problem.New("%w", endOf(sb.machine)).Hint("Its files are kept. `cohort resume %s` starts it again%s", sb.Name, consoleTail(sb.machine))
	comesBack := errors.Is(vm.CauseOf(sb.machine), vm.ErrEvicted)
	op.powerOff("its machine ended by itself")
	if op.report(op.askBackend()); !comesBack {
		sb.setFailure(failure)
	}
}

// endOf says that a machine has ended, and why if that is known.
func endOf(machine vm.Machine) error {
	what := "its VM"
	if machine.Isolation().Tier < vm.TierVM {
		what = "the sandbox"
	}
	if cause := vm.CauseOf(machine); cause != nil {
		return fmt.Errorf("%s has ended: %w", what, cause)
	}
	return fmt.Errorf("%s has ended", what)
}

func hasEnded(machine vm.Machine) bool {
	select {
	case <-machine.Done():
		return true
	default:
		return false
	}
}

// consoleTail returns lines to add to a message, or "".
func consoleTail(machine vm.Machine) string {
	if console := machine.Console(); console != "" {
		return "\nThe console's last lines:\n" + console
	}
	return ""
}

// powerOff ends the machine at once, if it still runs.
func (op *Operation) powerOff(cause string) {
	machine := op.Sandbox.machine
	if machine == nil {
		return
	}
	op.detachServices(cause)
	err := machine.Kill()
	if op.releaseMachine(PhaseStopped, cause); errors.Is(err, vm.ErrUnreachable) {
		op.markUnknown(err)
	} else {
		op.report(err)
	}
}

// releaseMachine cleans up after a machine that has ended.
func (op *Operation) releaseMachine(phase Phase, cause string) {
	op.Disconnect(cause)
	op.Sandbox.machine.Release()
	op.enter(life{phase: phase}, cause)
	op.Sandbox.shortage.watch(nil)
	op.report(op.all.Parts.Access.Lapse(op.Sandbox))
	op.report(op.all.Parts.Screens.Save())
}
