// Package task starts agents on one piece of work, each in a fork and on a branch of
// its own, and brings their work back. It holds no state. Start runs a goroutine for
// each task until it returns.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"cohort/session/agent"
	"cohort/session/agent/install"
	"cohort/session/agent/signin"
	"cohort/session/agent/turn"
	"cohort/session/changes"
	"cohort/session/home"
	"cohort/session/launch"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/project"
	"cohort/session/provision"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

const (
	// MaxAtOnce is how many times one prompt can be tried.
	MaxAtOnce      = 16
	maxPromptBytes = 100 << 10 // The kernel refuses a longer argument.
	preparedLabel  = "after-setup"
)

// Options describes work for new agents.
type Options struct {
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

// Tasks serves one session.
type Tasks struct {
	Home       home.Home
	Projects   *project.Projects
	Sandboxes  *sandbox.Sandboxes
	Panes      *pane.Panes
	Workspaces *changes.Workspaces
	Launcher   *launch.Launcher
	Agents     *install.Installer
	SignIns    *signin.SignIns
	Turns      *turn.Turns
}

// Start starts agents in forks of the project's sandbox as it was after
// set-up, with the project's files as they are now. After an error, those that
// it returns still run.
func (ts *Tasks) Start(ctx context.Context, options Options) (started []Task, err error) {
	parent, profile, err := ts.plan(ctx, options)
	if err != nil {
		return nil, err
	}
	tasks, problems := make([]Task, options.Count), make([]error, options.Count)
	stem := taskName(parent.Name, options.Prompt)
	var starting sync.WaitGroup
	for i := range tasks {
		task := &tasks[i]
		if task.Sandbox = stem; options.Count > 1 {
			task.Sandbox = fmt.Sprint(stem, "-", i+1)
		}
		starting.Go(func() {
			defer fault.Recover("starting a task", func(bug error) { problems[i] = bug })
			problems[i] = ts.startOne(ctx, task, parent, profile.Name(), options.Prompt)
		})
	}
	starting.Wait()
	if options.Count == 1 && problems[0] != nil {
		return nil, problems[0]
	}
	// Each cause is told once, with the tasks that it stopped.
	names := map[string][]string{}
	for i, task := range tasks {
		if text := problem.Text(problems[i]); problems[i] == nil {
			started = append(started, task)
		} else {
			names[text] = append(names[text], task.Sandbox)
		}
	}
	for i, cause := range problems {
		if stopped := names[problem.Text(cause)]; cause != nil && stopped[0] == tasks[i].Sandbox {
			err = errors.Join(err, fmt.Errorf("%s did not start: %w", strings.Join(stopped, ", "), cause))
		}
	}
	return started, err
}

// plan refuses what cannot work before anything is started, and returns the sandbox to fork.
func (ts *Tasks) plan(ctx context.Context, options Options) (*sandbox.Sandbox, *agent.Profile, error) {
	if options.Count < 1 || options.Count > MaxAtOnce {
		return nil, nil, problem.New("cannot start %d tasks", options.Count).Hint("Ask for 1 to %d at once", MaxAtOnce)
	}
	if len(options.Prompt) > maxPromptBytes {
		return nil, nil, problem.New("the prompt is longer than %d KiB", maxPromptBytes>>10).Hint("Put it in a file of the project, and name that in the prompt")
	}
	p, err := ts.Projects.OpenTrusted(ctx, options.Dir)
	if err != nil {
		return nil, nil, err
	}
	name, isPrepared := p.Trusted().Agent, false
	if known := ts.Sandboxes.Where(func(sb *sandbox.Sandbox) bool { return sb.Project == p && !sb.Record().ThrowAway }); len(known) > 0 {
		record := known[0].Record()
		name, isPrepared = cmp.Or(record.Agent, name), record.Machine != ""
	}
	profile, err := agent.Load(ts.Home.Config, cmp.Or(options.Agent, name))
	switch {
	case err != nil:
		return nil, nil, err
	case profile == nil:
		return nil, nil, problem.New("a task needs an agent").Hint("Add --agent claude, or set agent in cohort.toml")
	case options.Prompt != "" && len(profile.Prompt) == 0:
		return nil, nil, problem.New("%s cannot be started with a prompt", profile.Title).Hint("Leave it out, or give its profile prompt = […]")
	case !workspace.InRepository(ctx, p.Dir):
		return nil, nil, problem.New("%s is not in a git repository, and a task's work comes back as a branch", p.Dir).Hint("Run `git init` there, or use `cohort fork`")
	}
	first := launch.UpOptions{Dir: p.Dir, Backend: options.Backend, Host: options.Host}
	if !isPrepared {
		if name == "" {
			first.Agent = options.Agent
		}
		if _, err := ts.Launcher.Up(ctx, first); err != nil {
			return nil, nil, err
		}
	}
	parent, err := ts.Launcher.FindOrAdd(ctx, p, first)
	return parent, profile, err
}

// taskName has a random end, as its branch outlasts it and must stay its own.
func taskName(parent, prompt string) string {
	words := strings.Fields(strings.ToLower(prompt))
	name := sandbox.NameAfter(strings.ReplaceAll(fmt.Sprintf("%.16s %.20s", parent, strings.Join(words[:min(len(words), 3)], " ")), ".", " "))
	return fmt.Sprintf("%s-%.4s", name, vm.NewID())
}

func (ts *Tasks) startOne(ctx context.Context, task *Task, parent *sandbox.Sandbox, agentName, prompt string) error {
	draft := parent.DraftFork()
	draft.Record.Name, draft.Record.Agent, draft.Record.Task = task.Sandbox, agentName, true
	fork, err := ts.Sandboxes.Add(ctx, draft)
	if err != nil {
		return err
	}
	task.Branch = workspace.BranchName(ctx, parent.Project.Dir, task.Sandbox)
	err = fork.Run(func(fork *sandbox.Operation) error { return ts.branchOff(ctx, fork, parent) })
	if err == nil {
		err = ts.checkOut(ctx, *task)
	}
	if err == nil {
		task.Pane, err = ts.Panes.Add(task.Sandbox, nil, &store.AgentRun{Prompt: prompt}, layout.Place{})
	}
	if err != nil {
		// It holds no work yet.
		return errors.Join(err, ts.Sandboxes.Discard(ctx, fork.Sandbox))
	}
	return ts.Panes.Settle(ctx, task.Pane)
}

// branchOff starts a task's sandbox: from the parent's prepared snapshot if there is one, and else afresh.
func (ts *Tasks) branchOff(ctx context.Context, fork *sandbox.Operation, parent *sandbox.Sandbox) error {
	fork.Step("Forking %s", parent.Name)
	if err := parent.Operate(ctx, func(from *sandbox.Operation) error {
		ts.SignIns.Carry(ctx, from, fork.Sandbox)
		if prepared := parent.Record().Prepared; from.CheckSnapshot(prepared) == nil {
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

// checkOut brings a task's files up to date, and puts it on its branch.
func (ts *Tasks) checkOut(ctx context.Context, task Task) error {
	if _, err := ts.Workspaces.Sync(ctx, task.Sandbox); err != nil {
		return err
	}
	// The commands may have changed since the snapshot, and need the new files.
	if err := ts.Sandboxes.Operate(ctx, task.Sandbox, func(op *sandbox.Operation) error {
		if err := op.Start(ctx); err != nil {
			return err
		}
		return op.Interruptibly(ctx, provision.SetUp)
	}); err != nil {
		return err
	}
	var output pipe.Tail
	status, err := ts.Sandboxes.Exec(ctx, task.Sandbox, []string{"git", "checkout", "--quiet", "-b", task.Branch}, sandbox.Stdio{Out: &output, Err: &output})
	if err == nil && status != 0 {
		return problem.New("cannot make the branch %s in the sandbox", task.Branch).Detail("%s", output.Lines(4))
	}
	return err
}

// KeepPrepared is the sandbox.Service that takes the snapshot that tasks start from,
// just after a new sandbox's set-up. With nothing to set up, a fresh sandbox is as good.
func (ts *Tasks) KeepPrepared(_ context.Context, op *sandbox.Operation) error {
	conn, record := op.Sandbox.Conn(), op.Sandbox.Record()
	installed, _ := ts.Agents.Installed(conn)
	if !conn.NewDisk || conn.SetUpFailed || !op.CanCopy() || record.SetUp == "" || installed == nil || record.Forked || record.ThrowAway {
		return nil
	}
	label, err := op.FreeLabel(preparedLabel)
	if err == nil {
		_, err = op.Snapshot(label)
	}
	if err == nil {
		err = op.Update(func(record *store.Sandbox) { record.Prepared = label })
	}
	if err != nil {
		op.Warn("Each task of %s will run its set-up again: %s", record.Name, problem.Text(err))
	}
	return nil
}
