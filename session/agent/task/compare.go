package task

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sync/errgroup"

	"cohort/session/cost"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/vm/fault"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// lookWait is how long one sandbox may hold up a comparison. One that is woken has to boot too.
	lookWait = 2 * time.Minute
	// RunWait is how long a command may usually take.
	RunWait = 30 * time.Minute
)

// AtOnce is in how many sandboxes a comparison works at a time.
func AtOnce() int { return max(4, runtime.NumCPU()/2) }

// forEach returns what work gives for each name, in order.
func forEach[T any](names []string, work func(name string) T) []T {
	results := make([]T, len(names))
	var working errgroup.Group
	working.SetLimit(AtOnce())
	for i, name := range names {
		working.Go(func() (err error) {
			defer fault.Recover("looking at "+name, func(found error) { err = found })
			results[i] = work(name)
			return nil
		})
	}
	if bug := working.Wait(); bug != nil {
		panic(bug) // An empty result would pass for a sandbox with nothing to lose.
	}
	return results
}

// Group returns the name and the tasks of the group that a sandbox is in, or that has the name.
// A sandbox that is in none is by itself. It works in memory.
func (ts *Tasks) Group(name string) (group string, members []string) {
	sb, err := ts.Sandboxes.Get(name)
	if err != nil {
		return name, ts.members(name)
	}
	if record := sb.Record(); record.Task && record.Assignment.Group != "" {
		return record.Assignment.Group, ts.members(record.Assignment.Group)
	}
	return "", []string{name}
}

// members lists a group's tasks by their numbers.
func (ts *Tasks) members(group string) (names []string) {
	for _, sb := range ts.Sandboxes.All() {
		if record := sb.Record(); record.Task && group != "" && record.Assignment.Group == group {
			names = append(names, sb.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	return names
}

// An Attempt is what one sandbox has to show.
type Attempt struct {
	Sandbox string
	// Agent and Model are empty unless it was started with them.
	Agent, Model string
	// Status is its agent's, or else its state.
	Status string
	// Changes has no patches. Problem says why they are not known, if they are not.
	Changes []workspace.Change
	Problem string
	Spent   cost.Spent
	// Answer is the model's text.
	Answer string
	// Run is nil unless a command was given.
	Run *Run
}

// A Run is how a command ended in a sandbox.
type Run struct {
	// Exit counts only without a Problem, which says why the command did not run to its end.
	Exit    int
	Problem string
	Took    time.Duration
	// Output is the end of it, and is safe to show.
	Output string
}

// Time is how long it took, in few characters.
func (r Run) Time() string {
	if r.Took < 10*time.Second {
		return fmt.Sprintf("%.1fs", r.Took.Seconds())
	}
	return r.Took.Round(time.Second).String()
}

// A Comparison asks for attempts.
type Comparison struct {
	Sandboxes []string
	// Command, if given, runs in each for at most Timeout.
	Command string
	Timeout time.Duration
}

// Compare describes each sandbox. What goes wrong in one shows in its Attempt.
func (ts *Tasks) Compare(ctx context.Context, c Comparison) ([]Attempt, error) {
	for _, name := range c.Sandboxes {
		if _, err := ts.Sandboxes.Get(name); err != nil {
			return nil, err
		}
	}
	return forEach(c.Sandboxes, func(name string) Attempt {
		attempt := ts.Attempt(ctx, name) // What the command writes is no part of the work.
		if c.Command != "" {
			attempt.Run = new(ts.Run(ctx, name, c.Command, c.Timeout))
		}
		return attempt
	}), ctx.Err()
}

// Attempt describes one sandbox, which it wakes if need be.
func (ts *Tasks) Attempt(ctx context.Context, name string) Attempt {
	sb, err := ts.Sandboxes.Get(name)
	if err != nil {
		return Attempt{Sandbox: name, Problem: problem.Text(err)}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lookWait, fmt.Errorf("%s did not answer within %v", name, lookWait))
	defer cancel()
	ts.Access.SettleModels(ctx, sb)
	record := sb.Record()
	attempt := Attempt{Sandbox: name, Agent: record.Agent, Model: record.ModelOf(record.Agent), Spent: ts.Costs.Of(sb), Answer: ts.Journal.Answer(name)}
	if attempt.Changes, err = ts.Workspaces.OwnChanges(ctx, name); err != nil {
		attempt.Problem = problem.Text(cmp.Or(context.Cause(ctx), err))
	}
	attempt.Status = StatusOf(name, sb.Status().State, ts.Panes.Of(sb))
	return attempt
}

// StatusOf returns the most urgent status of a running sandbox's agents, or else its state.
func StatusOf(name string, state sandbox.State, panes []pane.Info) string {
	for _, status := range []string{"blocked", "working", "error", "done", "idle"} {
		if state == sandbox.Running && slices.ContainsFunc(panes, func(p pane.Info) bool { return p.Sandbox == name && p.Agent != "" && p.Status == status }) {
			return status
		}
	}
	return string(state)
}

// Run runs a shell command in a sandbox that is running, as a login shell would. Where tasks take turns for room, it wakes one.
func (ts *Tasks) Run(ctx context.Context, name, command string, timeout time.Duration) (run Run) {
	const shown = 20
	putBack, err := ts.borrowRoom(ctx, name)
	defer putBack()
	if err != nil {
		return Run{Problem: problem.Text(err)}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the command was ended after %v", timeout))
	defer cancel()
	var output pipe.Tail
	argv, start := []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -lc -- "exec 2>&1; $1"`, "sh", command}, time.Now()
	exit, err := ts.Sandboxes.Exec(ctx, name, argv, sandbox.Stdio{Out: &output, Err: &output})
	if err != nil {
		run.Problem = problem.Text(cmp.Or(context.Cause(ctx), err))
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\t", "    ").Replace(ansi.Strip(output.Lines(shown)))
	run.Exit, run.Took, run.Output = exit, time.Since(start), safetext.Lines(text)
	return run
}

// Between returns the changes that lead from one sandbox's files to another's.
func (ts *Tasks) Between(ctx context.Context, from, to string) ([]workspace.Change, error) {
	return ts.Workspaces.Between(ctx, from, to)
}
