// Package selftest proves on the spot that a back end works: it boots a guest, runs
// a program, saves the guest, restores it and runs the program again. It holds no
// state, and no goroutine outlives Run.
package selftest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Report is the outcome of one self-test.
type Report struct {
	Time time.Time `json:"time"`
	// VMM names the program that ran the guest, if there is one.
	VMM string `json:"vmm,omitempty"`
	// Steps are those that passed.
	Steps []Step `json:"steps"`
	// CannotBoot says why no program ran, and CannotSave why none ran after a restore.
	CannotBoot string `json:"cannot_boot,omitempty"`
	CannotSave string `json:"cannot_save,omitempty"`
}

// Step is one part of a self-test.
type Step struct {
	Name string        `json:"name"`
	Took time.Duration `json:"took_ns"`
}

// Passed reports whether every step did.
func (r Report) Passed() bool { return r.CannotBoot == "" && r.CannotSave == "" }

// A Keeper is a back end that tests itself at its first use, and acts on the result.
type Keeper interface {
	// SelfTest tests it again, with a machine like the stopped machine id.
	SelfTest(ctx context.Context, id vm.ID, spec vm.Spec) (Report, error)
	// LastSelfTest returns the zero Report if there has been none with today's kernel, CPU and VMM.
	LastSelfTest(ctx context.Context) Report
}

// A guest has leastWait to answer, or slowness times as long as its boot took if that is more.
const (
	leastWait = 30 * time.Second
	slowness  = 5
)

// Run tests a back end with the new machine id, which the caller must then remove.
// A back end that cannot save memory has its machine stopped instead. An error means
// that nothing was learnt, as on a full disk.
func Run(ctx context.Context, backend vm.Backend, id vm.ID, spec vm.Spec) (Report, error) {
	g := &guest{backend: backend, id: id, spec: spec}
	defer g.release()
	report := Report{Time: time.Now(), Steps: []Step{}}
	for _, step := range []struct {
		name    string
		run     func(context.Context) error
		failure *string
	}{
		{"boot", g.start, &report.CannotBoot},
		{"run", g.runProgram, &report.CannotBoot},
		{"save", g.save, &report.CannotSave},
		{"restore", g.start, &report.CannotSave},
		{"run again", g.runProgram, &report.CannotSave},
	} {
		began := time.Now()
		switch err := step.run(ctx); {
		case ctx.Err() != nil:
			return report, context.Cause(ctx)
		case errors.Is(err, syscall.ENOSPC):
			return report, err
		case err != nil && spec.Image != "" && g.machine != nil && step.failure == &report.CannotBoot:
			return report, err // The kernel has booted, so the fault may be the project's image.
		case err != nil:
			*step.failure = fmt.Sprintf("the step %q failed: %s", step.name, problem.Text(err))
			return report, nil
		}
		report.Steps = append(report.Steps, Step{step.name, time.Since(began)})
	}
	return report, nil
}

// guest is the machine under test.
type guest struct {
	backend vm.Backend
	id      vm.ID
	spec    vm.Spec

	machine    vm.Machine
	link       *link.Client
	answerWait time.Duration
	// What the program must count: the lines in its memory, and those on the disk.
	inMemory, onDisk int
}

func (g *guest) start(ctx context.Context) (err error) {
	var warnings []string
	began := time.Now()
	g.machine, err = g.backend.Start(ctx, g.id, g.spec, func(step vm.Step) {
		if step.Warning {
			warnings = append(warnings, step.Text)
		}
	})
	if err != nil {
		return err
	}
	g.answerWait = max(g.answerWait, leastWait, slowness*time.Since(began)).Round(time.Second)
	return g.ask(ctx, func(ctx context.Context) error {
		if g.link, err = link.Connect(ctx, g.machine.Dial, nil); err != nil {
			return err
		}
		status, err := g.link.Setup(ctx, link.Setup{Hostname: "self-test"})
		if err == nil && status.FreshBoot && g.inMemory > 0 {
			return problem.New("the guest booted afresh").Detail("%s", strings.Join(warnings, "\n"))
		}
		return err
	})
}

// runProgram gives the program a line, and checks its count.
func (g *guest) runProgram(ctx context.Context) error {
	const pty = "self-test"
	return g.ask(ctx, func(ctx context.Context) error {
		if g.inMemory == 0 {
			// That is cohort-guest, which even an image without a shell has.
			if err := g.link.StartPTY(ctx, link.PTY{ID: pty, Argv: []string{link.GuestProgram, link.CountCommand}, Cols: 80, Rows: 24}); err != nil {
				return err
			}
		}
		terminal, err := g.link.AttachPTY(ctx, pty, 0)
		if err != nil {
			return err
		}
		defer terminal.Close()
		defer context.AfterFunc(ctx, func() { terminal.Close() })()
		if err := terminal.Input([]byte("\n")); err != nil {
			return err
		}
		g.inMemory, g.onDisk = g.inMemory+1, g.onDisk+1
		want, last := fmt.Sprintf(link.CountFormat, g.inMemory, g.onDisk), ""
		for lines := bufio.NewScanner(terminal); last != want; last = cmp.Or(strings.TrimSpace(lines.Text()), last) {
			if !lines.Scan() {
				return fmt.Errorf("the program printed %q, and not %q", last, want)
			}
		}
		return nil
	})
}

func (g *guest) save(ctx context.Context) (err error) {
	if suspender, ok := g.backend.(vm.Suspender); ok {
		err = suspender.Suspend(ctx, g.id)
	} else {
		g.inMemory, err = 0, g.machine.Kill()
	}
	g.release()
	return err
}

// ask runs a request to the guest, which ends if the guest does or takes too long.
func (g *guest) ask(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func(ended <-chan struct{}, wait time.Duration) {
		select {
		case <-ended:
			cancel(errors.New("the guest has crashed"))
		case <-time.After(wait):
			cancel(fmt.Errorf("the guest gave no answer in %v", wait))
		case <-ctx.Done():
		}
	}(g.machine.Done(), g.answerWait)
	err := request(ctx)
	if err == nil {
		return nil
	}
	if err = cmp.Or(context.Cause(ctx), err); g.machine.Console() != "" {
		return problem.New("%w", err).Detail("Its last lines:\n%s", safetext.Lines(g.machine.Console()))
	}
	return err
}

func (g *guest) release() {
	if g.link != nil {
		g.link.Close()
	}
	if g.machine != nil {
		g.machine.Release()
	}
	g.link, g.machine = nil, nil
}
