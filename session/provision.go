package session

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"cohort/session/config"
	"cohort/session/workspace"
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
	// Every logPeriod a command's latest line becomes a step, which logMark begins.
	logPeriod = 2 * time.Second
	logMark   = "› "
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

var errSetUp = errors.New("failed")

// packProject starts packing the project for a machine that has yet to boot, as both
// take time. copyIn fills /workspace with it. Call finish in any case.
func (op *operation) packProject(ctx context.Context, machine vm.ID) (copyIn func() error, finish func()) {
	const ahead = 1 << 20 // bytes; a larger project then waits for the guest
	ctx, cancel := context.WithCancel(ctx)
	options := op.workspaceOptions(op.sb, machine)
	archive, packer := io.Pipe()
	var report workspace.Report
	var packing sync.WaitGroup
	packing.Go(func() {
		buffer := bufio.NewWriterSize(packer, ahead)
		var err error
		if report, err = workspace.Pack(ctx, buffer, op.filesOf(op.sb), options); err == nil {
			err = buffer.Flush()
		}
		packer.CloseWithError(err)
	})
	finish = func() { cancel(); archive.Close(); packing.Wait() }
	return func() error {
		op.step("Copying the project in")
		if err := unpack(ctx, op.sb.conn.link, ".", func(w io.Writer) error { _, err := io.Copy(w, archive); return err }); err != nil {
			return fmt.Errorf("cannot copy the project in: %w", err)
		}
		finish()
		for _, warning := range report.Warnings() {
			op.warn("%s", warning)
		}
		return nil
	}, finish
}

// setProvisioning is written only for a sandbox that has commands to run.
func (op *operation) setProvisioning(on bool) {
	settings, record := op.settings(op.sb), op.sb.record
	on = on && (len(settings.Start) > 0 || setUpDigest(settings) != record.SetUp)
	if record.Provisioning != on {
		record.Provisioning = on
		op.Events.Report(record.Name, op.commit(record))
	}
}

// catchUpSetUp runs a set-up that is new or has failed in a running sandbox,
// and then the start commands that it held up.
func (op *operation) catchUpSetUp(ctx context.Context) error {
	if op.sb.conn.startOwed {
		defer func() { op.setProvisioning(ctx.Err() != nil) }()
		return op.provision(ctx)
	}
	return op.setUp(ctx)
}

// provision runs what cohort.toml asks for after a boot.
func (op *operation) provision(ctx context.Context) error {
	err := op.setUp(ctx)
	if op.sb.conn.startOwed = err != nil; err != nil {
		return err
	}
	for _, command := range op.settings(op.sb).Start {
		// Giving up the wait kills only the shell that waits.
		waiting, cancel := context.WithTimeout(ctx, startWait)
		err := op.runLogged(waiting, "start: "+command, setUpLog, startScript, command)
		cancel()
		if err != nil && !errors.Is(waiting.Err(), context.DeadlineExceeded) {
			return err
		}
	}
	return nil
}

func setUpDigest(settings config.Settings) string {
	if len(settings.Packages)+len(settings.Setup) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", settings.Packages, settings.Setup)))
}

// setUp installs the packages and runs the setup commands, unless these very ones have run.
func (op *operation) setUp(ctx context.Context) error {
	settings, record := op.settings(op.sb), op.sb.record
	if record.SetUp = setUpDigest(settings); record.SetUp == op.sb.record.SetUp {
		return nil
	}
	if len(settings.Packages) > 0 && record.Isolation.Tier == vm.TierProcess {
		return problem.New("packages %w: the process back end runs the host's own tools", errSetUp).Hint("Install them on the host and remove `packages`, or choose another back end")
	}
	if len(settings.Packages) > 0 {
		if err := op.runLogged(ctx, "packages: "+strings.Join(settings.Packages, " "), packagesLog, runScript, append([]string{installPackages}, settings.Packages...)...); err != nil {
			return err
		}
	}
	for _, command := range settings.Setup {
		if err := op.runLogged(ctx, "setup: "+command, setUpLog, runScript, command); err != nil {
			return err
		}
	}
	op.flushDisk() // What is recorded as done must outlast a killed VM.
	return op.commit(record)
}

// runLogged runs one of the scripts above, as the owner of its log, and shows how it fails.
func (op *operation) runLogged(ctx context.Context, what, log, script string, args ...string) error {
	op.step("%s", what)
	defer op.showLog(ctx, log)()
	var output pipe.Tail
	status, err := op.sb.conn.link.Exec(ctx, link.Command{
		Argv: append([]string{"sh", "-c", script, log}, args...), Root: log == packagesLog,
		Env: op.environment(op.sb), Stdout: &output, Stderr: &output,
	})
	if err != nil {
		return fmt.Errorf("%s %w: %w", what, errSetUp, err)
	} else if strings.HasPrefix(output.Lines(1), `cohort: "sh":`) {
		return problem.New("%s %w: the image has no shell", what, errSetUp).Hint("Remove packages, setup and start from cohort.toml, or use an image that has sh")
	} else if status != 0 {
		return problem.New("%s %w with status %d", what, errSetUp, status).
			Hint("%s\nThe sandbox runs, and its whole log is in %s. `cohort egress log %s` shows what was denied", output.Lines(8), log, op.sb.name)
	}
	return nil
}

// showLog makes a step of a log's latest line now and then, until stop is called.
func (op *operation) showLog(ctx context.Context, log string) (stop func()) {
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
			status, err := op.sb.conn.link.Exec(ctx, link.Command{Argv: []string{"tail", "-c", "1000", log}, Stdout: &end})
			// A progress bar redraws its line after a carriage return.
			if line := end.Lines(1); err == nil && status == 0 && line != "" {
				op.step(logMark+"%.200s", strings.TrimSpace(line[strings.LastIndexByte(line, '\r')+1:]))
			}
		}
	})
	return func() { cancel(); showing.Wait() }
}
