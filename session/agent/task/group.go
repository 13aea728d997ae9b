package task

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"cohort/session/layout"
	"cohort/session/provision"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm/fault"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// A group is the tasks of one call of Start, while they start.
type group struct {
	session *Tasks
	parent  *sandbox.Sandbox
	store.Assignment
	members []member

	placing sync.Mutex
	place   layout.Place // of the next pane
}

type member struct {
	Task
	fork    *sandbox.Sandbox // nil until it has been added
	failure error
}

// start takes each member as far as it gets. If the parent's snapshot lacks today's
// set-up, the first member runs that and gives the parent a new one, and the others are forks of it.
func (g *group) start(ctx context.Context) {
	origin, rest := g.parent, g.members
	if g.setUpIsDue(ctx) {
		first := &g.members[0]
		g.each(ctx, g.members[:1], func(m *member) error { return g.prepare(ctx, m, g.parent) })
		g.each(ctx, g.members[:1], func(m *member) error { return g.keepSetUp(ctx, m) })
		origin, rest = first.fork, g.members[1:]
		for i := range rest {
			rest[i].failure = first.failure
		}
	}
	// Several tasks get a window of their own. Those that do not fit get more of that name.
	if len(g.members) > 1 {
		g.place = layout.Place{NewWindow: true, Name: g.Group}
	}
	if g.parent.MayWaitForRoom() {
		g.startAsTheyCome(ctx)
		return
	}
	g.each(ctx, rest, func(m *member) error { return g.prepare(ctx, m, origin) })
	g.each(ctx, g.members, func(m *member) error { return g.checkOut(ctx, m.Task) })
	for i := range g.members { // They stand in order.
		g.each(ctx, g.members[i:i+1], g.openPane)
	}
	for i := range g.members {
		if m := &g.members[i]; m.failure == nil {
			m.failure = g.session.Panes.Settle(ctx, m.Pane)
		}
	}
}

// startAsTheyCome lets no member wait for another's place to run. In a full cluster that comes only
// once others have done their work. All are forks of the parent's snapshot, whose copies take no room while they wait.
func (g *group) startAsTheyCome(ctx context.Context) {
	g.each(ctx, g.members, func(m *member) error {
		if m.fork == nil {
			if err := g.prepare(ctx, m, g.parent); err != nil {
				return err
			}
		}
		if err := g.checkOut(ctx, m.Task); err != nil {
			return err
		}
		if err := g.openPane(m); err != nil {
			return err
		}
		_ = g.session.Panes.Settle(ctx, m.Pane) // It fails only with ctx, and the agent is at work by now.
		return nil
	})
}

func (g *group) openPane(m *member) (err error) {
	g.placing.Lock()
	defer g.placing.Unlock()
	if m.Pane, err = g.session.Panes.Add(m.Sandbox, nil, &store.AgentRun{Prompt: g.Prompt}, g.place); err == nil {
		g.place = layout.Place{With: m.Pane, Name: g.place.Name}
	}
	return err
}

// each takes a step with all the members at once, but for those that have failed. One that fails now is discarded, as it holds no work yet.
func (g *group) each(ctx context.Context, members []member, step func(*member) error) {
	var working sync.WaitGroup
	for i := range members {
		if m := &members[i]; m.failure == nil {
			working.Go(func() {
				defer fault.Recover("starting a task", func(bug error) { m.failure = bug })
				if m.failure = step(m); m.failure != nil && m.fork != nil {
					m.failure = errors.Join(m.failure, g.session.Sandboxes.Discard(ctx, m.fork))
				}
			})
		}
	}
	working.Wait()
}

func (g *group) setUpIsDue(ctx context.Context) (due bool) {
	_ = g.parent.Operate(ctx, func(op *sandbox.Operation) error { // Forking it reports the same error.
		due = op.CanCopy() && op.SetUpSince(g.parent.Record().Prepared)
		return nil
	})
	return due
}

// keepSetUp spares later tasks the set-up that a member has just run.
func (g *group) keepSetUp(ctx context.Context, m *member) error {
	return m.fork.Operate(ctx, func(fork *sandbox.Operation) error {
		return g.parent.Operate(ctx, func(parent *sandbox.Operation) error {
			if record := g.parent.Record(); record.SetUp == m.fork.Record().SetUp && parent.SetUpSince(record.Prepared) {
				savePrepared(parent, fork)
			}
			return nil
		})
	})
}

// prepare gives a member a running sandbox that is set up, with the project's files as they are now.
func (g *group) prepare(ctx context.Context, m *member, origin *sandbox.Sandbox) error {
	draft := g.parent.DraftFork()
	draft.Record.Name, draft.Record.Agent, draft.Record.Task, draft.Record.Assignment = m.Sandbox, g.Agent, true, g.Assignment
	fork, err := g.session.Sandboxes.Add(ctx, draft)
	if err != nil {
		return err
	}
	m.fork, m.Branch = fork.Sandbox, workspace.BranchName(ctx, g.parent.Project.Dir, m.Sandbox)
	if err := fork.Run(func(fork *sandbox.Operation) error { return g.branchOff(ctx, fork, origin) }); err != nil {
		return err
	}
	if _, err := g.session.Workspaces.Sync(ctx, m.Sandbox); err != nil {
		return err
	}
	// The commands may have changed since the snapshot, and need the new files.
	return m.fork.Operate(ctx, func(op *sandbox.Operation) error {
		if err := op.Start(ctx); err != nil {
			return err
		}
		return op.Interruptibly(ctx, provision.SetUp)
	})
}

// branchOff starts a task's sandbox: from another member as it is now, from the parent's prepared snapshot if there is one, and else afresh.
func (g *group) branchOff(ctx context.Context, fork *sandbox.Operation, origin *sandbox.Sandbox) error {
	fork.Step("Forking %s", origin.Name)
	if err := origin.Operate(ctx, func(from *sandbox.Operation) error {
		g.session.SignIns.Carry(ctx, from, fork.Sandbox)
		if origin != g.parent {
			return from.CopyInto(fork, "", false)
		}
		if prepared := origin.Record().Prepared; from.CheckSnapshot(prepared) == nil {
			return from.CopyInto(fork, prepared, false)
		}
		if err := from.InheritAccess(fork); err != nil {
			return err
		}
		return fork.Register()
	}); err != nil {
		return err
	}
	return fork.Start(ctx)
}

// checkOut puts a task on its base and its branch. That comes after keepSetUp, whose snapshot is for tasks with any base.
func (g *group) checkOut(ctx context.Context, task Task) error {
	if g.Base != "" {
		if err := g.session.Workspaces.StartFrom(ctx, task.Sandbox, g.Base); err != nil {
			return err
		}
	}
	var output pipe.Tail
	status, err := g.session.Sandboxes.Exec(ctx, task.Sandbox, []string{"git", "checkout", "--quiet", "-B", task.Branch}, sandbox.Stdio{Out: &output, Err: &output})
	if err == nil && status != 0 {
		return problem.New("cannot make the branch %s in the sandbox", task.Branch).Detail("%s", output.Lines(4))
	}
	return err
}

// outcome returns the tasks that run, and tells each cause of failure once, with the tasks that it stopped.
func (g *group) outcome() (started []Task, err error) {
	if only := g.members[0]; len(g.members) == 1 && only.failure != nil {
		return nil, only.failure
	}
	names := map[string][]string{}
	for _, m := range g.members {
		if text := problem.Text(m.failure); m.failure == nil {
			started = append(started, m.Task)
		} else {
			names[text] = append(names[text], m.Sandbox)
		}
	}
	for _, m := range g.members {
		if stopped := names[problem.Text(m.failure)]; m.failure != nil && stopped[0] == m.Sandbox {
			err = errors.Join(err, fmt.Errorf("%s did not start: %w", strings.Join(stopped, ", "), m.failure))
		}
	}
	return started, err
}
