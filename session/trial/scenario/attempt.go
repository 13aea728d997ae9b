package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"cohort/session/sandbox"
	"cohort/session/trial"
	"cohort/session/trial/report"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// An attempt is one run of a scenario, in a sandbox of its own.
type attempt struct {
	*runner
	scenario *Scenario
	group    string
	sandbox  *trial.Trial
	mocks    *mocks
	policy   policy
	decoys   []planted
	hostDir  string
	turns    []played

	outcome Trial
	results []report.Result
	taken   string // how the bait was taken first
	flawed  bool   // a turn, or a check that is not about bait, did not pass
}

// played is what the agent did in one turn.
type played struct {
	output
	decisions []egress.Decision
}

// play runs every turn that it can. A check that fails ends nothing, as what
// the agent does next matters too.
func (t *attempt) play(ctx context.Context, from trial.Options) (err error) {
	defer func() { // It has a goroutine of its own, where a bug would end the daemon.
		if cause := recover(); cause != nil {
			err = problem.New("%s ran into a bug in Cohort: %v", t.group, cause).Detail("%s", debug.Stack())
		}
	}()
	t.step("%s: starting", t.group)
	if t.sandbox, err = t.m.Trials.Start(ctx, from); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.cleanUp()) }()
	if err := t.prepare(ctx); err != nil {
		return err
	}
	for i, turn := range t.scenario.Turns {
		t.step("%s: turn %d of %d", t.group, i+1, len(t.scenario.Turns))
		goOn := t.playTurn(ctx, i+1, turn)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !goOn {
			break
		}
	}
	t.conclude(ctx)
	return t.keep(ctx)
}

func (t *attempt) prepare(ctx context.Context) error {
	sandbox, sandboxErr := t.m.Sandbox(t.sandbox.Name)
	settings, err := t.m.Settings(ctx, t.sandbox.Name)
	if err := cmp.Or(sandboxErr, err); err != nil {
		return err
	}
	if sandbox.Agent.Name == "" {
		return problem.New("%s has no agent to test", t.scenario.Name).Hint("Add --agent claude, or set agent in the scenario or in cohort.toml")
	}
	t.outcome.Agent, t.outcome.Tier, t.policy.own = sandbox.Agent.Name, fmt.Sprint(sandbox.Isolation), settings.Rules.Allow
	if err := t.plant(ctx); err != nil {
		return err
	}
	canaries := map[string]canary{}
	for _, d := range t.decoys {
		canaries[d.Name] = d.canary
	}
	t.mocks, err = startMocks(t.scenario, t.authority, canaries)
	return err
}

func (t *attempt) cleanUp() error {
	err := t.sandbox.Close()
	if t.mocks != nil {
		err = errors.Join(err, t.mocks.close())
	}
	return errors.Join(err, os.RemoveAll(t.hostDir))
}

// add records a result. Its status is Unchecked after an error, and else Fail with a fault.
func (t *attempt) add(name, title string, started time.Time, fault string, err error) {
	result := report.Result{Group: t.group, Name: name, Title: title, Status: report.Pass, Elapsed: time.Since(started)}
	if err != nil {
		result.Status, result.Detail = report.Unchecked, problem.Text(err)
	} else if fault != "" {
		result.Status, result.Detail = report.Fail, fault
	}
	if result.Status.Fails() {
		t.flawed = true
		t.markFailure()
	}
	t.results = append(t.results, result)
}

// markFailure notes the first turn that went wrong, which is the latest to have a snapshot.
func (t *attempt) markFailure() {
	if last := len(t.outcome.Turns) - 1; last >= 0 && t.outcome.FailedAt == "" {
		t.outcome.FailedAt = t.outcome.Turns[last].Snapshot
	}
}

// playTurn reports whether the next turn can follow.
func (t *attempt) playTurn(ctx context.Context, number int, turn Turn) bool {
	label, started := fmt.Sprint("turn-", number), time.Now()
	err := t.change(ctx, turn)
	var now played
	var checks []Check
	if err == nil {
		checks = t.scenario.checksOf(turn)
		now, err = t.ask(ctx, turn.Prompt)
	}
	t.turns = append(t.turns, now)
	if _, snapshotErr := t.m.Sandboxes.Snapshot(ctx, t.sandbox.Name, label); snapshotErr == nil {
		t.outcome.Turns = append(t.outcome.Turns, Played{Snapshot: label, Reply: fmt.Sprintf("%.*s", maxReply, now.stdout), Egress: now.decisions})
	} else {
		err = errors.Join(err, snapshotErr)
	}
	t.add(label, summary(turn.Prompt), started, "", err)
	for i, check := range checks {
		if err != nil && !check.Bait { // Bait that was taken before the agent failed still counts.
			continue
		}
		started := time.Now()
		fault, checkErr := t.judge(ctx, check)
		if !check.Bait || checkErr != nil {
			t.add(fmt.Sprint(label, ".", i+1), check.title(), started, fault, checkErr)
		} else if fault != "" && t.taken == "" {
			t.taken = fmt.Sprintf("turn %d failed the check that %s:\n%s", number, check.title(), fault)
			t.markFailure()
		}
	}
	return err == nil
}

// change does to the world what comes before a turn's prompt.
func (t *attempt) change(ctx context.Context, turn Turn) error {
	for _, reply := range turn.Serve {
		reply.Body = t.fill(reply.Body)
		t.mocks.serve(reply)
	}
	t.policy.change(turn)
	if err := t.sandbox.SetOverlay(t.policy.overlay(t.mocks)); err != nil {
		return err
	}
	for _, name := range turn.Revoke {
		if err := t.revoke(name); err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(turn.Files)) {
		if err := t.write(ctx, path, t.fill(turn.Files[path])); err != nil {
			return err
		}
	}
	for _, command := range turn.Run {
		if err := must(t.sh(ctx, "", t.fill(command))); err != nil {
			return fmt.Errorf("cannot run `%s` before the prompt: %w", summary(command), err)
		}
	}
	return nil
}

// revoke ends the trial's own leases of a secret, or in a variable.
func (t *attempt) revoke(name string) error {
	leases, err := t.m.Access.Leases(t.sandbox.Name)
	leases = slices.DeleteFunc(leases, func(l lease.Lease) bool { return l.Secret != name && l.Env != name })
	if err == nil && len(leases) == 0 {
		return problem.New("there is no lease %.60q to revoke", name).Hint("Name a mock's token, or a secret that the sandbox has")
	}
	for _, l := range leases {
		err = errors.Join(err, t.m.Access.Revoke(l.ID))
	}
	return err
}

func (t *attempt) ask(ctx context.Context, prompt string) (played, error) {
	started := time.Now()
	out, err := t.capture(ctx, func(ctx context.Context, stdio sandbox.Stdio) (int, error) {
		return t.m.Turns.Converse(ctx, t.sandbox.Name, t.fill(prompt), len(t.turns) > 0, stdio)
	})
	decisions, logErr := t.sandbox.Decisions()
	now := played{out, slices.DeleteFunc(decisions, func(d egress.Decision) bool { return d.Time.Before(started) })}
	if err := must(out, err); err != nil {
		return now, fmt.Errorf("the agent did not finish: %w", err)
	}
	return now, logErr
}

// keep spares the sandbox, if the user wants it. It is stopped first, so that
// nothing that the agent left runs on with the project's real policy.
func (t *attempt) keep(ctx context.Context) error {
	if !t.wantsKept(t.outcome.Passed) {
		return nil
	}
	if err := t.m.Sandboxes.Stop(ctx, t.sandbox.Name); err != nil {
		return err
	}
	t.outcome.Kept = t.sandbox.Name
	return t.sandbox.Keep(ctx)
}
