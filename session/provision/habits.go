package provision

import (
	"context"
	"os"

	"cohort/session/personal"
	"cohort/session/sandbox"
	"cohort/vm"
	"cohort/vm/problem"
)

// adopted is the user's shell, time zone and locale as a guest was last asked for them.
type adopted struct {
	habits     personal.Habits
	lacksShell bool
}

func habitsFor(sb *sandbox.Sandbox) personal.Habits {
	return personal.Host{Getenv: os.Getenv, Root: "/"}.Habits(sb.Project.User().Shell)
}

// adoptHabits gives new programs as many of the user's habits as the guest can have.
func (p *Provisioner) adoptHabits(ctx context.Context, op *sandbox.Operation) {
	conn, habits := op.Sandbox.Conn(), habitsFor(op.Sandbox)
	var support personal.Support
	var err error
	if !habits.IsZero() {
		support, err = habits.Probe(ctx, guestOf(conn, false))
	}
	if support.LacksFiles && op.Sandbox.Record().Isolation.Tier != vm.TierProcess {
		op.Step("Adding your locale and time zone")
		if err = habits.Supply(ctx, guestOf(conn, true)); err == nil {
			support, err = habits.Probe(ctx, guestOf(conn, false))
		}
	}
	if err != nil && ctx.Err() == nil {
		op.Warn("%s did not get your shell, time zone and locale: %s", op.Sandbox.Name, problem.Text(err))
	}
	conn.SetPersonal(support.Variables)
	p.adopted.Set(conn, adopted{habits, support.LacksShell})
}

// changeShell acts on a new value of `shell`.
func (p *Provisioner) changeShell(ctx context.Context, op *sandbox.Operation) error {
	p.adoptHabits(ctx, op)
	p.installShell(ctx, op, true)
	return nil
}

// installShell comes after the set-up, which may install the shell itself. Unless the
// user has just asked for it, each disk gets one try, and so they hear of a failure once.
func (p *Provisioner) installShell(ctx context.Context, op *sandbox.Operation, asked bool) {
	conn, record := op.Sandbox.Conn(), op.Sandbox.Record()
	if p.adopted.Get(conn).lacksShell && !asked {
		p.adoptHabits(ctx, op)
	}
	shell := p.adopted.Get(conn).habits.Shell
	if !p.adopted.Get(conn).lacksShell || record.ThrowAway {
		return
	}
	const claimTry = `cd && mkdir -p "$0" && set -C && : >"$0/tried-$1"`
	if status, _, err := conn.RunBriefly(ctx, []string{"sh", "-c", claimTry, personal.StateFolder, shell}, nil); err != nil || status != 0 && !asked {
		return
	}
	if record.Isolation.Tier == vm.TierProcess {
		op.Warn("%s opens its own shell, as it runs the host's tools and %s is not among them\nInstall %[2]s on the host, under /usr or /opt", record.Name, shell)
		return
	}
	_ = runLogged(ctx, op, "shell: "+shell, packagesLog, runScript, installPackages, shell) // The guest's answer decides.
	if p.adoptHabits(ctx, op); p.adopted.Get(conn).lacksShell && ctx.Err() == nil {
		op.Warn("%s opens its own shell, as its image has no %s and that could not be installed (see %s there)\n"+
			"Allow the image's package mirror, and add %[2]q to packages. `cohort egress log %[1]s` shows what was denied", record.Name, shell, packagesLog)
	}
}
