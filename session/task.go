package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cohort/session/agent"
	"cohort/session/layout"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

const (
	// MaxTasksAtOnce is how many times one prompt can be tried.
	MaxTasksAtOnce = 16
	maxPromptBytes = 100 << 10 // The kernel refuses a longer argument.
	preparedLabel  = "after-setup"
)

// TaskOptions describes work for new agents.
type TaskOptions struct {
	Dir string `json:"dir"`
	// Prompt is empty to open the agent at its own.
	Prompt string `json:"prompt"`
	// Agent is empty for that of the project's sandbox.
	Agent string `json:"agent"`
	// Backend and Host are for a project that has no sandbox yet.
	Backend string `json:"backend"`
	Host    string `json:"host"`
	Count   int    `json:"count"`
}

// Task is an agent at work in a sandbox and on a branch of its own.
type Task struct {
	Sandbox string        `json:"sandbox"`
	Branch  string        `json:"branch"`
	Pane    layout.PaneID `json:"pane"`
}

// StartTasks starts agents in forks of the project's sandbox as it was after
// set-up, with the project's files as they are now. After an error, those that
// it returns still run.
func (m *Manager) StartTasks(ctx context.Context, options TaskOptions) ([]Task, error) {
	parent, profile, err := m.planTasks(ctx, options)
	if err != nil {
		return nil, err
	}
	tasks, problems := make([]Task, options.Count), make([]error, options.Count)
	stem := taskName(parent.name, options.Prompt)
	var starting sync.WaitGroup
	for i := range tasks {
		name := stem
		if options.Count > 1 {
			name = fmt.Sprint(stem, "-", i+1)
		}
		starting.Go(func() {
			defer fault.Recover("starting a task", func(bug error) { problems[i] = bug })
			tasks[i], problems[i] = m.startTask(ctx, parent, name, profile.Name(), options.Prompt)
		})
	}
	starting.Wait()
	var started []Task
	for i, task := range tasks {
		if problems[i] == nil {
			started = append(started, task)
		}
	}
	return started, cmp.Or(problems...)
}

// planTasks refuses what cannot work before anything is started, and returns the sandbox to fork.
func (m *Manager) planTasks(ctx context.Context, options TaskOptions) (*sandbox, *agent.Profile, error) {
	if options.Count < 1 || options.Count > MaxTasksAtOnce {
		return nil, nil, problem.New("cannot start %d tasks", options.Count).Hint("Ask for 1 to %d at once", MaxTasksAtOnce)
	}
	if len(options.Prompt) > maxPromptBytes {
		return nil, nil, problem.New("the prompt is longer than %d KiB", maxPromptBytes>>10).Hint("Put it in a file of the project, and name that in the prompt")
	}
	p, err := m.openTrustedProject(ctx, options.Dir)
	if err != nil {
		return nil, nil, err
	}
	name, isPrepared := m.trustedSettings(p).Agent, false
	if known := m.sandboxesWhere(func(sb *sandbox) bool { return sb.project == p && !sb.record.ThrowAway }); len(known) > 0 {
		record := m.recordOf(known[0])
		name, isPrepared = cmp.Or(record.Agent, name), record.Machine != ""
	}
	profile, err := agent.Load(m.home.Config, cmp.Or(options.Agent, name))
	switch {
	case err != nil:
		return nil, nil, err
	case profile == nil:
		return nil, nil, problem.New("a task needs an agent").Hint("Add --agent claude, or set agent in cohort.toml")
	case options.Prompt != "" && len(profile.Prompt) == 0:
		return nil, nil, problem.New("%s cannot be started with a prompt", profile.Title).Hint("Leave it out, or give its profile prompt = […]")
	case !workspace.InRepository(ctx, p.dir):
		return nil, nil, problem.New("%s is not in a git repository, and a task's work comes back as a branch", p.dir).Hint("Run `git init` there, or use `cohort fork`")
	}
	first := UpOptions{Dir: p.dir, Backend: options.Backend, Host: options.Host}
	if !isPrepared {
		if name == "" {
			first.Agent = options.Agent
		}
		if _, err := m.Up(ctx, first); err != nil {
			return nil, nil, err
		}
	}
	parent, err := m.findOrAdd(ctx, p, first)
	return parent, profile, err
}

// taskName has a random end, as its branch outlasts it and must stay its own.
func taskName(parent, prompt string) string {
	words := strings.Fields(strings.ToLower(prompt))
	name := nameAfter(strings.ReplaceAll(fmt.Sprintf("%.16s %.20s", parent, strings.Join(words[:min(len(words), 3)], " ")), ".", " "))
	return fmt.Sprintf("%s-%.4s", name, vm.NewID())
}

func (m *Manager) startTask(ctx context.Context, parent *sandbox, name, agentName, prompt string) (task Task, err error) {
	fork, err := m.addFork(ctx, parent, name)
	if err != nil {
		return task, err
	}
	m.edit(func() { fork.sb.record.Agent, fork.sb.record.Task = agentName, true })
	task = Task{Sandbox: name, Branch: workspace.BranchName(ctx, parent.project.dir, name)}
	err = fork.runInTurn(func(fork *operation) error { return fork.branchOff(ctx, parent) })
	if err == nil {
		err = m.checkOut(ctx, task)
	}
	if err == nil {
		task.Pane, err = m.addPane(name, nil, &store.AgentRun{Prompt: prompt}, layout.Place{})
	}
	if err != nil {
		// It holds no work yet.
		return task, errors.Join(err, m.Remove(context.WithoutCancel(ctx), name))
	}
	return task, m.settle(ctx, task.Pane)
}

// branchOff starts a task's sandbox: from the parent's prepared snapshot if there is one, and else afresh.
func (op *operation) branchOff(ctx context.Context, parent *sandbox) error {
	op.step("Forking %s", parent.name)
	if err := op.operate(ctx, parent.name, func(from *operation) error {
		from.carrySignIn(ctx, op.sb)
		if _, err := from.past(parent.record.Prepared); err == nil {
			return from.copyInto(op, parent.record.Prepared)
		}
		if err := from.handDown(op); err != nil {
			return err
		}
		return op.commit(op.sb.record)
	}); err != nil {
		return err
	}
	op.edit(func() {
		for _, p := range op.panesOf(op.sb) {
			op.dropPane(p)
		}
	})
	return op.start(ctx)
}

// checkOut brings a task's files up to date, and puts it on its branch.
func (m *Manager) checkOut(ctx context.Context, task Task) error {
	if _, err := m.Sync(ctx, task.Sandbox); err != nil {
		return err
	}
	// The commands may have changed since the snapshot, and need the new files.
	if err := m.operate(ctx, task.Sandbox, func(op *operation) error {
		if err := op.start(ctx); err != nil {
			return err
		}
		return op.abortably(ctx, op.setUp)
	}); err != nil {
		return err
	}
	var output pipe.Tail
	status, err := m.Exec(ctx, task.Sandbox, []string{"git", "checkout", "--quiet", "-b", task.Branch}, Stdio{Out: &output, Err: &output})
	if err == nil && status != 0 {
		return problem.New("cannot make the branch %s in the sandbox", task.Branch).Hint("%s", output.Lines(4))
	}
	return err
}

// keepPrepared takes the snapshot that tasks start from, just after a new
// sandbox's set-up. With nothing to set up, a fresh sandbox is as good.
func (op *operation) keepPrepared() {
	record := op.sb.record
	_, copies := op.sb.backend.Driver.(vm.Copier)
	if !copies || record.SetUp == "" || op.sb.conn.agent == nil || record.Forked || record.ThrowAway {
		return
	}
	label, err := op.freeLabel(preparedLabel)
	if err == nil {
		_, err = op.snapshot(label)
	}
	if record.Prepared = label; err == nil {
		err = op.commit(record)
	}
	if err != nil {
		op.warn("Each task of %s will run its set-up again: %v", op.sb.name, err)
	}
}

// EndTask brings a task's work back as a branch, and destroys its sandbox only if
// no work is left there. env is from workspace.SigningEnv.
func (m *Manager) EndTask(ctx context.Context, name string, env []string) (workspace.Branch, error) {
	sb, err := m.sandbox(name)
	if err != nil {
		return workspace.Branch{}, err
	}
	if !m.recordOf(sb).Task {
		return workspace.Branch{}, problem.New("%s is not a task", name).Hint("`cohort apply %s --branch` brings its work back, and `cohort rm %[1]s` destroys it", name)
	}
	if m.agentAtWork(sb) {
		return workspace.Branch{}, errMidTurn(name) // What it wrote from now on would be lost.
	}
	if err := m.Resume(ctx, name); err != nil && !errors.Is(err, errSetUp) {
		return workspace.Branch{}, err
	}
	branch, err := m.ApplyBranch(ctx, name, env)
	var left workspace.Leftovers
	if err == nil {
		left, err = m.leftovers(ctx, name)
	}
	if err == nil && m.agentAtWork(sb) {
		err = errMidTurn(name)
	}
	if err != nil {
		return branch, problem.New("%w", err).Hint("%s was not destroyed", name)
	} else if len(left.Work) > 0 {
		return branch, errLeftBehind(name, branch, left)
	}
	return branch, m.Remove(ctx, name)
}

func errLeftBehind(name string, branch workspace.Branch, left workspace.Leftovers) error {
	lines := slices.Concat([]string{fmt.Sprintf("%s was not destroyed, since work would be lost with it: %s", name, strings.Join(left.Work, "\nand "))}, branch.Warnings())
	if branch.Name != "" {
		lines = append(lines, "The rest is on the branch "+branch.Name)
	}
	return problem.New("%s", strings.Join(lines, "\n")).Hint("Put that work on the branch that the sandbox is on, and finish again. Or give it up with `cohort rm %s`", name)
}
