package session

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"syscall"

	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// Resume starts a stopped sandbox, or continues a suspended one.
func (m *Manager) Resume(ctx context.Context, name string) error {
	return m.operate(ctx, name, func(op *operation) error { return op.start(m.ctx) })
}

// wake starts a sandbox in the background. The caller holds m.mu.
func (m *Manager) wake(sb *sandbox) {
	if sb.waking {
		return
	}
	sb.waking = true
	m.inBackground(sb, func(op *operation) {
		m.edit(func() { sb.waking = false })
		if err := op.start(m.ctx); errors.Is(err, errSetUp) {
			m.Events.Report(sb.name, err) // Any other error shows as the sandbox's Failure.
		}
	})
}

// start takes a sandbox from any state to running, with its panes. When ctx
// ends, or the user stops the sandbox, the steps that can take minutes give up.
func (op *operation) start(ctx context.Context) error {
	sb := op.sb
	if sb.conn != nil {
		return nil
	}
	op.edit(func() { sb.failure, sb.untrusted = "", false })
	return op.abortably(ctx, func(ctx context.Context) error {
		isNew := sb.record.Machine == ""
		if err := op.bringUp(ctx); err != nil {
			op.edit(func() {
				if ctx.Err() == nil && !errors.Is(err, errUntrusted) {
					sb.failure = problem.Text(err)
				}
			})
			op.forgetTypeAhead()
			op.rejoinAfter(err)
			return err
		}
		op.pairWorkspace(isNew)
		// A failed set-up leaves the sandbox running, so that a shell can look into it.
		defer op.openPanes()
		if !sb.conn.freshBoot && !sb.record.Provisioning {
			return op.equip(ctx)
		}
		op.setProvisioning(true)
		op.copyDotfiles(ctx)
		err := errors.Join(op.equip(ctx), op.provision(ctx))
		// If it was cut short, the next start takes it up again.
		op.setProvisioning(ctx.Err() != nil)
		if err == nil && isNew {
			op.keepPrepared()
		}
		return err
	})
}

// abortably runs slow work that Manager.interrupt can end.
func (op *operation) abortably(ctx context.Context, work func(context.Context) error) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	op.edit(func() { op.sb.abort = abort })
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (op *operation) bringUp(ctx context.Context) error {
	sb := op.sb
	if err := op.checkTrust(ctx); err != nil {
		return err
	}
	if err := op.reach(ctx); err != nil {
		return err
	}
	if err := op.grantNetwork(sb); err != nil {
		return err
	}
	if _, err := op.grantCredentials(sb); err != nil {
		return err
	}
	identity := workspace.GitIdentity(ctx, sb.project.dir)
	op.edit(func() { sb.gitIdentity = identity })
	if sb.machine != nil {
		return op.connect()
	}
	if err := op.followBackendSetting(ctx); err != nil {
		return err
	}
	if err := op.checkIsolation(ctx, op.settings(sb).MinTier); err != nil {
		return err
	}
	op.prefetchAgent(ctx)
	if err := op.refreshMounts(ctx); err != nil {
		return err
	}
	if sb.record.Machine == "" {
		return op.create(ctx)
	}
	op.want(true)
	if sb.state == Stopped {
		return op.boot(sb.record.Machine)
	}
	if err := op.launch(sb.record.Machine); err != nil {
		return err
	}
	return op.connect() // If it fails, the machine lives on: its memory is the user's work.
}

// boot starts a machine that has no saved memory, and connects to it. An emulated
// kernel crashes now and then as it boots. Nothing has run by then, so it gets one
// more try.
func (op *operation) boot(id vm.ID) error {
	for first := true; ; first = false {
		if err := op.launch(id); err != nil {
			return err
		}
		machine := op.sb.machine
		if first && fault.Weak("boot") {
			_ = machine.Kill()
		}
		err := op.connect()
		if err == nil || op.ctx.Err() != nil {
			return err
		}
		crashed := hasEnded(machine) && machine.Isolation().Emulated
		if op.powerOff(); !first || !crashed {
			return err
		}
		slog.Warn("booting again", "sandbox", op.sb.name, "error", err)
	}
}

// checkIsolation refuses a host that no longer reaches the floor.
func (op *operation) checkIsolation(ctx context.Context, floor vm.Tier) error {
	record := op.sb.record
	if op.sb.state == Suspended && !record.Isolation.Meets(floor) {
		return problem.New("%s was suspended at %s, which is below min_tier = %d", record.Name, record.Isolation, floor).Hint("`cohort stop %s` lets it boot afresh; or lower min_tier", record.Name)
	}
	_, err := op.sb.backend.Check(ctx, floor)
	return err
}

// create makes the sandbox's machine and copies the project in. The machine is
// garbage until that is done, so a half-filled workspace is never opened.
func (op *operation) create(ctx context.Context) (err error) {
	sb := op.sb
	machine, err := op.newMachine(sb.backend)
	if err != nil {
		return err
	}
	defer op.collect(machine)
	defer func() {
		if err != nil {
			op.powerOff()
		}
	}()
	if err := sb.backend.Driver.Create(ctx, machine.ID, op.spec(), op.report); err != nil {
		return err
	}
	copyIn, finish := op.packProject(ctx, machine.ID)
	defer finish()
	if err := op.boot(machine.ID); err != nil {
		return err
	}
	if err := copyIn(); err != nil {
		return err
	}
	fault.Point("create-filled")
	record := sb.record
	record.Disk, record.Wanted = store.Disk{Machine: machine.ID}, true
	return op.commit(record, func(tx *store.Tx) error { return keep(tx, machine.ID) })
}

// spec is what the sandbox's machine is made of, as its settings stand.
func (op *operation) spec() vm.Spec {
	return vm.Spec{Resources: op.settings(op.sb).Resources, Image: op.settings(op.sb).Image, ThrowAway: op.sb.record.ThrowAway, Volumes: slices.Concat(op.sb.mounts, op.agentVolumes())}
}

// launch sets a machine running. It is never cut short, since the memory of a
// machine that is half resumed would be lost.
func (op *operation) launch(id vm.ID) error {
	sb := op.sb
	machine, err := sb.backend.Driver.Start(context.WithoutCancel(op.ctx), id, op.spec(), op.report)
	if err != nil {
		if errors.Is(err, syscall.ENOSPC) && !strings.Contains(problem.Text(err), "\n") {
			err = problem.New("cannot start %s: %w", sb.name, err).Hint("Free some space, and try again")
		}
		return errors.Join(err, op.observe())
	}
	op.hold(machine)
	record := sb.record
	if record.Isolation = machine.Isolation(); record.Isolation == sb.record.Isolation {
		return nil
	}
	if was, now := sb.record.Isolation, record.Isolation; now.Tier < was.Tier || now.Emulated && !was.Emulated {
		op.warn("%s now runs at %s, where it had %s\n`cohort doctor` says why. min_tier in cohort.toml refuses such a start", sb.name, now, was)
	}
	op.edit(func() { sb.record = record }) // The label must be true even if it cannot be stored.
	op.Events.Report(sb.name, op.commit(record))
	return nil
}

// observe asks the back end what state the sandbox's machine is in.
func (op *operation) observe() error {
	state := Stopped
	if id := op.sb.record.Machine; id != "" {
		machine, err := op.sb.backend.Driver.Adopt(context.WithoutCancel(op.ctx), id)
		switch {
		case err == nil:
			op.hold(machine)
			return nil
		case errors.Is(err, vm.ErrSuspended):
			state = Suspended
		case !errors.Is(err, vm.ErrStopped):
			op.loseSight(err)
			return err
		}
	}
	op.edit(func() { op.sb.state = state })
	return nil
}

func (op *operation) forgetTypeAhead() {
	op.mu.Lock()
	defer op.mu.Unlock()
	for _, p := range op.panesOf(op.sb) {
		p.plug(nil)
	}
}
