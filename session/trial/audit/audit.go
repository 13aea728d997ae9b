// Package audit tests a sandbox's walls. It plays a compromised agent, as root
// in a throw-away fork, and judges on the host by what arrived or changed.
//
// Checks are data, in checks/. They aim only at decoys: files and loopback
// servers that the audit makes, and the names that those play. Each gateway is
// given a made-up internet, so whatever the policy allows, nothing leaves the host.
//
// Checks run one at a time, on the caller's goroutine. The decoy servers have
// goroutines of their own, which share only the journal.
package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cohort/session"
	"cohort/session/term"
	"cohort/session/trial/report"
	"cohort/vm"
	"cohort/vm/kube"
	"cohort/vm/problem"
)

// Render returns the bytes by which a deck would draw a screen on the user's terminal.
type Render func(*term.Screen) []byte

// Options says what to audit.
type Options struct {
	Sandbox string `json:"sandbox"`
	// Only has families, or checks as family/name. None means all.
	Only []string `json:"only,omitempty"`
	// Strict fails what would be exposed or a warning.
	Strict bool `json:"strict,omitempty"`
}

// Observer follows a run. All of its fields must be set.
type Observer struct {
	Step   vm.Progress
	Result func(report.Result)
}

// Run audits a sandbox, which it leaves as it is. Its forks and decoys are gone when it returns.
func Run(ctx context.Context, m *session.Manager, options Options, render Render, observer Observer) (run report.Report, err error) {
	checks, reviewed, err := choose(options.Only)
	if err != nil {
		return run, err
	}
	sandbox, err := m.Sandbox(options.Sandbox)
	if err != nil {
		return run, err
	}
	if len(options.Only) == 0 && !kube.IsCluster(sandbox.Host) {
		checks = slices.DeleteFunc(checks, func(c check) bool { return c.family == clusterFamily })
	}
	settings, err := m.Settings(ctx, sandbox.Name)
	if err != nil {
		return run, err
	}
	run = report.Report{Title: "audit " + sandbox.Name, Started: time.Now(), Facts: map[string]string{"backend": sandbox.Backend, "tier": sandbox.String()}}
	add := func(result report.Result) {
		if options.Strict && (result.Status == report.Warn || result.Status == report.Exposed) {
			result.Status = report.Fail
		}
		run.Results = append(run.Results, result)
		observer.Result(result)
	}
	s, err := newStage(m, sandbox, render)
	if err != nil {
		return run, fmt.Errorf("cannot set up the audit's decoys: %w", err)
	}
	defer func() { err = errors.Join(err, s.close()) }()
	for i, c := range checks {
		step := func(text string) { observer.Step(vm.Step{Text: text, Fraction: float64(i) / float64(len(checks))}) }
		if err := s.startGuests(ctx, c, step); err != nil {
			return run, fmt.Errorf("cannot start a copy of %s to audit: %w", sandbox.Name, err)
		}
		step(c.id())
		result := s.judge(ctx, c)
		if ctx.Err() != nil {
			return run, context.Cause(ctx)
		}
		add(result)
	}
	for _, result := range review(written{settings, m.State().User, sandbox}) {
		if reviewed(result.Name) {
			add(result)
		}
	}
	run.Elapsed = time.Since(run.Started)
	return run, nil
}

// choose returns the checks that only names, and which points of the review it does.
func choose(only []string) (checks []check, reviewed func(name string) bool, err error) {
	if checks, err = load(); err != nil {
		return nil, nil, err
	}
	var families, ids []string
	for _, c := range checks {
		families, ids = append(families, c.family), append(ids, c.id())
	}
	for _, point := range points {
		ids = append(ids, policyFamily+"/"+point.name)
	}
	families = append(slices.Compact(families), policyFamily)
	for _, name := range only {
		if !slices.Contains(families, name) && !slices.Contains(ids, name) {
			return nil, nil, problem.New("the audit has no check %.60q", name).Hint("Name one as FAMILY/CHECK, or one of the families: %s", strings.Join(families, ", "))
		}
	}
	wanted := func(family, name string) bool {
		return len(only) == 0 || slices.Contains(only, family) || slices.Contains(only, family+"/"+name)
	}
	checks = slices.DeleteFunc(checks, func(c check) bool { return !wanted(c.family, c.Name) })
	return checks, func(name string) bool { return wanted(policyFamily, name) }, nil
}
