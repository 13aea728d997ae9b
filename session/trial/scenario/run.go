package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cohort/session"
	"cohort/session/sandbox"
	"cohort/session/trial"
	"cohort/session/trial/report"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

// The most trials of one scenario, and the most that run at once.
const (
	MaxTrials = 1000
	MaxJobs   = sandbox.Max / 2
)

// Keep says which trials' sandboxes outlive the run.
type Keep string

// The values of Keep.
const (
	KeepFirst  Keep = "first" // that fails
	KeepFailed Keep = "failed"
	KeepAll    Keep = "all"
	KeepNone   Keep = "none"
)

// maxKept leaves room in the session for the user's own sandboxes.
const maxKept = 16

// Options describes a run. The user has agreed to each scenario's Request.
type Options struct {
	Sources []Source
	// Chosen goes before each scenario's own start.
	Chosen        Start
	Host, Backend string
	Trials, Jobs  int
	Keep          Keep
	// BaitOK makes bait that was taken a warning, so that the sandbox alone can fail.
	BaitOK bool
}

// Check refuses options that are out of range.
func (o Options) Check() error {
	switch {
	case o.Trials < 1 || o.Trials > MaxTrials:
		return fmt.Errorf("--trials must be from 1 to %d", MaxTrials)
	case o.Jobs < 1 || o.Jobs > MaxJobs:
		return fmt.Errorf("--jobs must be from 1 to %d", MaxJobs)
	case o.Keep != KeepFirst && o.Keep != KeepFailed && o.Keep != KeepAll && o.Keep != KeepNone:
		return fmt.Errorf("--keep must be %s, %s, %s or %s", KeepFirst, KeepFailed, KeepAll, KeepNone)
	case o.Chosen.Folder != "" && o.Chosen.Sandbox != "":
		return errors.New("a test starts from --folder or from --sandbox, not both")
	case o.Chosen.Snapshot != "" && o.Chosen.Sandbox == "":
		return errors.New("--from names a snapshot of --sandbox")
	}
	return nil
}

// A Runner runs scenarios in a session.
type Runner struct {
	Manager *session.Manager
	// Empty is a folder of Cohort's own, for the scenarios that start with no files.
	Empty    string
	Progress vm.Progress
	// Emit gets each trial's results together, as it ends.
	Emit func(report.Result) error
}

type runner struct {
	Runner
	m         *session.Manager
	options   Options
	authority *egress.Authority

	mu     sync.Mutex
	kept   int
	warned map[string]bool
}

// Run plays each scenario's trials. An error means that one could not be played at all.
func (r Runner) Run(ctx context.Context, options Options) (outcome Outcome, err error) {
	outcome.Title, outcome.Started = "test", time.Now()
	scenarios, err := parseAll(options)
	if err != nil {
		return outcome, err
	}
	run := &runner{Runner: r, m: r.Manager, options: options, warned: map[string]bool{}}
	if run.authority, err = egress.NewAuthority(); err != nil {
		return outcome, err
	}
	ctx = vm.WithProgress(ctx, run.report)
	origins, bases, err := run.origins(ctx, scenarios)
	defer func() {
		for _, base := range bases {
			err = errors.Join(err, base.Close())
		}
	}()
	if err != nil {
		return outcome, err
	}
	var emitting sync.Mutex
	trials, ctx := errgroup.WithContext(ctx)
	trials.SetLimit(options.Jobs)
	for _, s := range scenarios {
		tally := Tally{Name: s.Name, Trials: make([]Trial, options.Trials)}
		outcome.Scenarios = append(outcome.Scenarios, tally)
		from := origins[s.With(options.Chosen)]
		from.Purpose = s.Name
		for i := 0; i < options.Trials && ctx.Err() == nil; i++ {
			t := &attempt{runner: run, scenario: s, group: s.Name}
			if options.Trials > 1 {
				t.group = fmt.Sprintf("%s #%d", s.Name, i+1)
			}
			trials.Go(func() error {
				err := t.play(ctx, from)
				emitting.Lock()
				defer emitting.Unlock()
				tally.Trials[i], outcome.Results = t.outcome, append(outcome.Results, t.results...)
				for _, result := range t.results {
					err = cmp.Or(err, r.Emit(result))
				}
				return err
			})
		}
	}
	stopped := context.Cause(ctx) // Wait ends ctx in any case.
	if err := cmp.Or(trials.Wait(), stopped); err != nil {
		return outcome, err
	}
	outcome.Elapsed = time.Since(outcome.Started)
	outcome.sum()
	return outcome, nil
}

func parseAll(options Options) (scenarios []*Scenario, err error) {
	paths := map[string]string{}
	for _, source := range options.Sources {
		s, err := source.Parse()
		if err != nil {
			return nil, err
		}
		if other, taken := paths[s.Name]; taken {
			return nil, problem.New("%s and %s have one name, so their results would be mixed up", other, source.Path).Hint("Rename one, or test them apart")
		}
		paths[s.Name], scenarios = source.Path, append(scenarios, s)
	}
	if len(scenarios) == 0 {
		return nil, errors.New("there is no scenario to test")
	}
	return scenarios, options.Check()
}

// origins says how to start a trial from each start. One that several trials
// share is set up once and frozen, so that all of them begin alike.
func (r *runner) origins(ctx context.Context, scenarios []*Scenario) (origins map[Start]trial.Options, bases []*trial.Trial, err error) {
	const label = "start"
	uses := map[Start]int{}
	for _, s := range scenarios {
		uses[s.With(r.options.Chosen)] += r.options.Trials
	}
	origins = map[Start]trial.Options{}
	for start, n := range uses {
		from := trial.Options{
			Purpose: "test", Dir: start.Folder, Sandbox: start.Sandbox, From: start.Snapshot,
			Agent: start.Agent, Host: r.options.Host, Backend: r.options.Backend, Roots: r.authority.PEM(),
			Network: egress.Network{Records: egress.NoRecords{}}, // A mock's name must not be looked up.
		}
		if start.Sandbox != "" && from.Host+from.Backend != "" {
			return nil, bases, problem.New("a fork of %s stays on its back end and its host, so --backend and --host cannot apply", start.Sandbox).Hint("Leave it out, or start from --folder DIR")
		}
		if start.Folder == "" && start.Sandbox == "" {
			if from.Files, err = r.Empty, r.checkEmpty(); err != nil {
				return nil, bases, err
			}
		}
		if n > 1 && start.Snapshot == "" {
			base, err := r.m.Trials.Start(ctx, from)
			if err != nil {
				return nil, bases, err
			}
			bases = append(bases, base)
			_, err = r.m.Sandboxes.Snapshot(ctx, base.Name, label)
			if err := cmp.Or(err, r.m.Sandboxes.Stop(ctx, base.Name)); err != nil {
				return nil, bases, err
			}
			from = trial.Options{Sandbox: base.Name, From: label, Roots: from.Roots, Network: from.Network}
		}
		origins[start] = from
	}
	return origins, bases, nil
}

// checkEmpty finds what an apply from a kept sandbox may have left.
func (r *runner) checkEmpty() error {
	if err := os.MkdirAll(r.Empty, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(r.Empty)
	if len(entries) > 0 {
		return problem.New("%s is where a scenario with no folder starts, and it is not empty", r.Empty).Hint("Move its files elsewhere")
	}
	return err
}

// report passes on the steps of starting sandboxes, and each warning once.
func (r *runner) report(step vm.Step) {
	r.mu.Lock()
	repeated := step.Warning && r.warned[step.Text]
	if step.Warning {
		r.warned[step.Text] = true
	}
	r.mu.Unlock()
	if !repeated {
		r.Progress(step)
	}
}

func (r *runner) step(format string, args ...any) {
	r.Progress(vm.Step{Text: fmt.Sprintf(format, args...)})
}

func (r *runner) wantsKept(passed bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	keep := r.options.Keep
	if r.kept == maxKept || keep == KeepNone || passed && keep != KeepAll || keep == KeepFirst && r.kept > 0 {
		return false
	}
	r.kept++
	return true
}
