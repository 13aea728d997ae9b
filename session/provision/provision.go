// Package provision gives a sandbox what it needs after a boot: the user's own files and
// habits, and the packages, setup and start commands of cohort.toml. Commands run only
// within operations, and what is done is in the sandbox's record. Each connection has a
// goroutine that copies in the user's files as they are saved, and they share a watcher.
package provision

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

const (
	// The guest's records of setup and start, and of packages, which root installs.
	setUpLog    = "/var/tmp/cohort-setup.log"
	packagesLog = "/var/tmp/cohort-packages.log"
	// startWait is how long a start command holds up the panes. One that takes
	// longer, such as a server in the foreground, runs on beside them.
	startWait = 20 * time.Second
	// Every logPeriod a command's latest line becomes a step.
	logPeriod = 2 * time.Second
)

// These scripts need no more than a POSIX shell. They run $1 with the arguments after
// it, add its output to the log at $0, and show the end of that if it fails.
const (
	chooseShell = `shell=$(command -v bash || echo sh); script=$1; shift; `
	orShowLog   = ` || { status=$?; tail "$0"; exit $status; }`
	runScript   = chooseShell + `"$shell" -lc "$script" "$shell" "$@" >>"$0" 2>&1` + orShowLog
	startScript = chooseShell + `setsid "$shell" -lc "$script" >>"$0" 2>&1 & wait $!` + orShowLog
)

//go:embed packages.sh
var installPackages string

// A Provisioner serves one session.
type Provisioner struct {
	Home   home.Home
	Events *events.Hub

	// startOwed means that this boot's start commands have not run, as when they wait for a set-up that works.
	startOwed sandbox.ConnSlot[bool]
	adopted   sandbox.ConnSlot[adopted]
	sources   sources
}

// Begin is the sandbox.Service that gives a guest the user's own things. It comes before the agent's.
func (p *Provisioner) Begin(ctx context.Context, op *sandbox.Operation) error {
	if conn := op.Sandbox.Conn(); conn.FreshBoot || op.Sandbox.Record().Provisioning {
		p.startOwed.Set(conn, true)
		p.markUnfinished(op, true)
	}
	p.attachHome(ctx, op)
	p.adoptHabits(ctx, op)
	return nil
}

// Finish is the sandbox.Service that runs the commands, if they are due.
func (p *Provisioner) Finish(ctx context.Context, op *sandbox.Operation) error {
	conn := op.Sandbox.Conn()
	if !p.startOwed.Get(conn) {
		return nil
	}
	defer func() { p.markUnfinished(op, ctx.Err() != nil) }()
	if err := SetUp(ctx, op); err != nil {
		return err
	}
	p.installShell(ctx, op, false)
	p.startOwed.Set(conn, false)
	for _, command := range op.Sandbox.Settings().Start {
		// Giving up the wait kills only the shell that waits.
		waiting, cancel := context.WithTimeout(ctx, startWait)
		err := runLogged(waiting, op, "start: "+command, setUpLog, startScript, command)
		cancel()
		if err != nil && !errors.Is(waiting.Err(), context.DeadlineExceeded) {
			return err
		}
	}
	return nil
}

// CatchUp runs a set-up that is new or has failed in a running sandbox,
// and then the start commands that it held up.
func (p *Provisioner) CatchUp(ctx context.Context, op *sandbox.Operation) error {
	if p.startOwed.Get(op.Sandbox.Conn()) {
		return p.Finish(ctx, op)
	}
	defer p.installShell(ctx, op, false)
	return SetUp(ctx, op)
}

// SettingsChanged runs a set-up that is new, and follows the user's choices for their own things.
func (p *Provisioner) SettingsChanged(conn *sandbox.Conn, old project.Settings) {
	if setUpDigest(conn.Sandbox.Settings()) != setUpDigest(old) {
		conn.Sandbox.QueueIfReady(p.CatchUp)
	}
	if habitsFor(conn.Sandbox).Shell != p.adopted.Get(conn).habits.Shell {
		conn.Sandbox.QueueIfReady(p.changeShell)
	}
	if h := homeFolders.Get(conn); h != nil {
		h.stale.Fire()
	}
}

// markUnfinished has the next start take up commands that are cut short. It is
// stored only for a sandbox that has some.
func (p *Provisioner) markUnfinished(op *sandbox.Operation, on bool) {
	settings, record := op.Sandbox.Settings(), op.Sandbox.Record()
	if on = on && (len(settings.Start) > 0 || setUpDigest(settings) != record.SetUp); record.Provisioning != on {
		p.Events.Report(record.Name, op.Update(func(record *store.Sandbox) { record.Provisioning = on }))
	}
}

func setUpDigest(settings project.Settings) string {
	if len(settings.Packages)+len(settings.Setup) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", settings.Packages, settings.Setup)))
}

// SetUp installs the packages and runs the setup commands, unless these very ones have run.
func SetUp(ctx context.Context, op *sandbox.Operation) error {
	settings, record := op.Sandbox.Settings(), op.Sandbox.Record()
	digest := setUpDigest(settings)
	if digest == record.SetUp {
		return nil
	}
	if len(settings.Packages) > 0 && record.Isolation.Tier == vm.TierProcess {
		return problem.New("packages %w: the process back end runs the host's own tools", sandbox.ErrSetUp).Hint("Install them on the host and remove `packages`, or choose another back end")
	}
	if len(settings.Packages) > 0 {
		if err := runLogged(ctx, op, "packages: "+strings.Join(settings.Packages, " "), packagesLog, runScript, append([]string{installPackages}, settings.Packages...)...); err != nil {
			return err
		}
	}
	for _, command := range settings.Setup {
		if err := runLogged(ctx, op, "setup: "+command, setUpLog, runScript, command); err != nil {
			return err
		}
	}
	op.FlushDisk() // What is recorded as done must outlast a killed VM.
	return op.Update(func(record *store.Sandbox) { record.SetUp = digest })
}

// runLogged runs one of the scripts above, as the owner of its log, and shows how it fails.
func runLogged(ctx context.Context, op *sandbox.Operation, what, log, script string, args ...string) error {
	op.Step("%s", what)
	defer showLog(ctx, op, log)()
	ctx, cancel := op.Sandbox.Conn().UnlessPaused(ctx)
	defer cancel()
	var output pipe.Tail
	status, err := op.Sandbox.Conn().Link.Exec(ctx, link.Command{
		Argv: append([]string{"sh", "-c", script, log}, args...), Root: log == packagesLog,
		Env: op.Sandbox.Conn().Environment(), Stdout: &output, Stderr: &output,
	})
	if err != nil {
		return fmt.Errorf("%s %w: %w", what, sandbox.ErrSetUp, err)
	} else if strings.HasPrefix(output.Lines(1), `cohort: "sh":`) {
		return problem.New("%s %w: the image has no shell", what, sandbox.ErrSetUp).Hint("Remove packages, setup and start from cohort.toml, or use an image that has sh")
	} else if status != 0 {
		return problem.New("%s %w with status %d", what, sandbox.ErrSetUp, status).Detail("%s", output.Lines(8)).
			Hint("The sandbox runs, and its whole log is in %s. `cohort egress log %s` shows what was denied", log, op.Sandbox.Name)
	}
	return nil
}

// showLog makes a step of a log's latest line now and then, until stop is called.
func showLog(ctx context.Context, op *sandbox.Operation, log string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(logPeriod):
			}
			var end pipe.Tail
			status, err := op.Sandbox.Conn().Link.Exec(ctx, link.Command{Argv: []string{"tail", "-c", "1000", log}, Stdout: &end})
			// A progress bar redraws its line after a carriage return.
			if line := end.Lines(1); err == nil && status == 0 && line != "" {
				op.Step(sandbox.OutputMark+"%.200s", strings.TrimSpace(line[strings.LastIndexByte(line, '\r')+1:]))
			}
		}
	})
	return func() { cancel(); showing.Wait() }
}
