package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cohort/session/project"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// ErrSetUp marks a failure after which the sandbox runs all the same, such as that of a setup command.
var ErrSetUp = errors.New("failed")

// Resume starts a stopped sandbox, or continues a suspended one.
func (s *Sandboxes) Resume(ctx context.Context, name string) error {
	return s.Operate(ctx, name, func(op *Operation) error {
		defer op.Sandbox.Spare()
		op.Sandbox.shortage.admitAgain()
		if err := op.Sandbox.checkAnswers(); err != nil {
			return err
		}
		return op.Start(op.ctx)
	})
}

// Wake starts the sandbox in the background.
func (sb *Sandbox) Wake() {
	var already bool
	if sb.edit(func() { already, sb.queue.waking = sb.queue.waking, true }); already {
		return
	}
	sb.inBackground(func(op *Operation) {
		sb.edit(func() { sb.queue.waking = false })
		if err := op.Start(op.ctx); errors.Is(err, ErrSetUp) {
			op.report(err) // Any other error shows as the sandbox's Failure.
		}
	})
}

// StartUntrusted implements project.Sandboxes.
func (s *Sandboxes) StartUntrusted(p *project.Project) {
	for _, sb := range s.of(p) {
		if sb.Status().Untrusted {
			sb.Wake()
		}
	}
}

// Start takes a sandbox from any phase to PhaseReady. When ctx ends, or the user
// stops the sandbox, the steps that can take minutes give up.
func (op *Operation) Start(ctx context.Context) (err error) {
	sb := op.Sandbox
	if sb.conn != nil {
		return nil
	}
	defer op.announce("start", "")(&err)
	return op.Interruptibly(ctx, func(ctx context.Context, _ *Operation) error {
		sb.setFailure(nil)
		err := op.bringUp(ctx)
		if err == nil {
			return op.attachServices(ctx)
		}
		slog.Info("not started", "sandbox", sb.Name, "error", problem.Text(err))
		if ctx.Err() == nil {
			sb.setFailure(err)
		}
		op.all.Parts.Screens.DropTypeAhead(sb)
		op.rejoinAfter(err)
		// Consent that came since the check has not found the sandbox waiting.
		if errors.Is(err, project.ErrUntrusted) && !sb.Project.AwaitsConsent() {
			sb.Wake()
		}
		return err
	})
}

func (op *Operation) attachServices(ctx context.Context) (err error) {
	conn := op.Sandbox.conn
	conn.gitIdentity = op.Sandbox.Project.GitIdentity(op.ctx)
	services := op.all.Parts.Services
	if op.Sandbox.Settings().Bare {
		services = nil
	}
	for _, service := range services {
		err = errors.Join(err, op.attach(ctx, service))
		conn.SetUpFailed = err != nil
	}
	op.enter(life{PhaseReady, conn.Machine, conn}, "its services are attached")
	return err
}

// attach keeps a bug in one service from costing the user the others, such as the panes.
func (op *Operation) attach(ctx context.Context, service Service) (err error) {
	defer fault.Recover("starting "+op.Sandbox.Name, func(bug error) { err = fmt.Errorf("its start %w: %w", ErrSetUp, bug) })
	return service(ctx, op)
}

// loadSettings puts the settings in force, if the user trusts them.
func (op *Operation) loadSettings(ctx context.Context) error {
	sb := op.Sandbox
	if err := locked(sb, &sb.source).CheckTrust(ctx, sb.record.Machine == ""); err != nil {
		return err
	}
	if err := op.reach(ctx); err != nil {
		return err
	}
	if err := sb.ApplyPolicy(); err != nil {
		return err
	}
	_, err := op.all.Parts.Access.SetCredentials(sb)
	return err
}

// bringUp takes a sandbox that has no link to PhaseLinked.
func (op *Operation) bringUp(ctx context.Context) error {
	sb, parts := op.Sandbox, &op.all.Parts
	if err := op.loadSettings(ctx); err != nil {
		return err
	}
	if sb.phase == PhaseLaunched {
		return op.connect()
	}
	if err := op.followBackendSetting(ctx); err != nil {
		return err
	}
	if err := op.checkIsolation(ctx); err != nil {
		return err
	}
	if err := errors.Join(parts.AgentPackage.Prepare(ctx, op), parts.Mounts.Prepare(ctx, op)); err != nil {
		return err
	}
	if sb.record.Machine == "" {
		return op.createWhereItBoots(ctx)
	}
	op.WarnOfOldImage()
	op.setWanted(true)
	if sb.phase == PhaseStopped {
		return op.boot(ctx, sb.record.Machine)
	}
	if err := op.launch(ctx, sb.record.Machine); err != nil {
		return err
	}
	return op.connect() // If it fails, the machine lives on: its memory is the user's work.
}

// checkIsolation refuses a host that no longer reaches min_tier.
func (op *Operation) checkIsolation(ctx context.Context) error {
	sb := op.Sandbox
	floor := sb.Settings().MinTier
	if sb.phase == PhaseSuspended && !sb.record.Isolation.Meets(floor) {
		return problem.New("%s was suspended at %s, which is below min_tier = %d", sb.Name, sb.record.Isolation, floor).Hint("`cohort stop %s` lets it boot afresh; or lower min_tier", sb.Name)
	}
	_, err := sb.backend.Check(ctx, floor)
	return err
}

// createWhereItBoots is create. Under backend = "auto" it goes on to the next back end
// if one fails its self-test, and chooseBackend says why.
func (op *Operation) createWhereItBoots(ctx context.Context) error {
	sb := op.Sandbox
	for tried := map[string]bool{}; ; {
		err := op.create(ctx)
		if !errors.Is(err, vm.ErrCannotBoot) || sb.record.BackendSetting != backends.Auto {
			return err
		}
		// A snapshot is of no use on another back end.
		if snapshots, unknown := op.all.Snapshots(sb.Name); unknown != nil || len(snapshots) > 0 {
			return err
		}
		tried[sb.backend.Name] = true
		if failure := op.chooseBackend(vm.WithProgress(ctx, op.Progress)); failure != nil || tried[sb.backend.Name] {
			return errors.Join(err, failure)
		}
	}
}

// create makes the sandbox's machine and copies the project in. The machine is
// garbage until that is done, so a half-filled workspace is never opened.
func (op *Operation) create(ctx context.Context) (err error) {
	sb, spec := op.Sandbox, op.spec()
	var dockerfile string
	if spec.Image, dockerfile, err = op.prepareImage(ctx); err != nil {
		return err
	}
	machine, err := op.reserveMachine()
	if err != nil {
		return err
	}
	defer op.all.collect(machine)
	defer func() {
		if err != nil {
			op.powerOff("its first start failed")
		}
	}()
	if err := sb.backend.Driver.Create(ctx, machine.ID, spec, op.Progress); err != nil {
		return err
	}
	copyIn, finish := func() error { return nil }, func() {}
	if !sb.Settings().Bare {
		copyIn, finish = op.all.Parts.Files.Pack(ctx, op, machine.ID)
	}
	defer finish()
	if err := op.boot(ctx, machine.ID); err != nil {
		return err
	}
	sb.conn.NewDisk = true
	if err := copyIn(); err != nil {
		return err
	}
	fault.Point("create-filled")
	record := sb.record
	record.Disk, record.Wanted = store.Disk{Machine: machine.ID, Dockerfile: dockerfile}, true
	return op.commit(record, func(tx *store.Tx) error { return keep(tx, machine.ID) })
}

// boot starts a machine that has no saved memory, and connects to it. An emulated
// kernel crashes now and then as it boots. Nothing has run by then, so it gets one
// more try.
func (op *Operation) boot(ctx context.Context, id vm.ID) error {
	for first := true; ; first = false {
		if err := op.launch(ctx, id); err != nil {
			return err
		}
		machine := op.Sandbox.machine
		if first && fault.Weak("boot") {
			_ = machine.Kill()
		}
		err := op.connect()
		if err == nil || op.ctx.Err() != nil {
			return err
		}
		crashed := hasEnded(machine) && machine.Isolation().Emulated
		if op.powerOff("its guest did not come up"); !first || !crashed {
			return err
		}
		slog.Warn("booting again", "sandbox", op.Sandbox.Name, "error", problem.Text(err))
	}
}
