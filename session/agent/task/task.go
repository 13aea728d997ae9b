// Package task starts agents on one piece of work, each in a fork and on a branch of
// its own, compares their attempts, and brings their work back. It holds no state: a
// task's group, prompt and base are in its sandbox's record. What works on several tasks
// runs a goroutine for each until it returns.
package task

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"cohort/session/access"
	"cohort/session/agent"
	"cohort/session/agent/install"
	"cohort/session/agent/signin"
	"cohort/session/agent/turn"
	"cohort/session/changes"
	"cohort/session/cost"
	"cohort/session/home"
	"cohort/session/journal"
	"cohort/session/launch"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

const (
	// MaxAtOnce is how many times one prompt can be tried. It leaves room for the user's other sandboxes.
	MaxAtOnce      = sandbox.Max / 2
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
	// Name is that of the only task, or else that of the group, whose tasks add a number. Empty makes one up.
	Name string `json:"name"`
	// Base is a revision to start from. Empty means the project's files as they are.
	Base string `json:"base"`
	// Model is empty for the agent's usual one.
	Model string `json:"model"`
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
	Access     *access.Access
	Costs      *cost.Costs
	Journal    *journal.Journal
}

// Start starts agents in forks of the project's sandbox as it was after set-up, with the
// project's files as they are now or as the base has them. After an error, those that
// it returns still run.
func (ts *Tasks) Start(ctx context.Context, options Options) (started []Task, err error) {
	if options.Count < 1 || options.Count > MaxAtOnce {
		return nil, problem.New("cannot start %d tasks", options.Count).Hint("Ask for 1 to %d at once", MaxAtOnce)
	}
	if len(options.Prompt) > maxPromptBytes {
		return nil, problem.New("the prompt is longer than %d KiB", maxPromptBytes>>10).Hint("Put it in a file of the project, and name that in the prompt")
	}
	p, err := ts.Projects.OpenTrusted(ctx, options.Dir)
	if err != nil {
		return nil, err
	}
	usual, isPrepared := p.Trusted().Agent, false
	if known := ts.Sandboxes.Where(func(sb *sandbox.Sandbox) bool { return sb.Project == p && !sb.Record().ThrowAway }); len(known) > 0 {
		record := known[0].Record()
		usual, isPrepared = cmp.Or(record.Agent, usual), record.Machine != ""
	}
	assignment, err := ts.assign(ctx, p.Dir, cmp.Or(options.Agent, usual), options)
	if err != nil {
		return nil, err
	}
	first := launch.UpOptions{Dir: p.Dir, Backend: options.Backend, Host: options.Host}
	if !isPrepared {
		if usual == "" {
			first.Agent = options.Agent
		}
		if _, err := ts.Launcher.Up(ctx, first); err != nil {
			return nil, err
		}
	}
	parent, err := ts.Launcher.FindOrAdd(ctx, p, first)
	if err != nil {
		return nil, err
	}
	assignment.Group = cmp.Or(options.Name, taskName(parent.Name, options.Prompt))
	if err := ts.checkName(ctx, p.Dir, assignment.Group, options.Count); err != nil { // The parent may just have taken it.
		return nil, err
	}
	g := &group{session: ts, parent: parent, Assignment: assignment}
	for _, name := range memberNames(assignment.Group, options.Count) {
		g.members = append(g.members, member{Task: Task{Sandbox: name}})
	}
	g.start(ctx)
	return g.outcome()
}

// assign refuses what cannot work before anything is started.
func (ts *Tasks) assign(ctx context.Context, dir, agentName string, options Options) (none store.Assignment, err error) {
	profile, err := agent.Load(ts.Home.Config, agentName)
	switch {
	case err != nil:
		return none, err
	case profile == nil:
		return none, problem.New("a task needs an agent").Hint("Add --agent claude, or set agent in cohort.toml")
	case options.Prompt != "" && len(profile.Prompt) == 0:
		return none, problem.New("%s cannot be started with a prompt", profile.Title).Hint("Leave it out, or give its profile prompt = […]")
	case !workspace.InRepository(ctx, dir):
		return none, problem.New("%s is not in a git repository, and a task's work comes back as a branch", dir).Hint("Run `git init` there, or use `cohort fork`")
	}
	if options.Model != "" {
		if profile, err = ts.Projects.LoadAgent(agentName, store.Sandbox{}); err == nil {
			_, err = profile.WithModel(ts.Home.Config, options.Model)
		}
	}
	if err == nil && options.Name != "" {
		err = ts.checkName(ctx, dir, options.Name, options.Count)
	}
	if err != nil {
		return none, err
	}
	base, err := workspace.FindBase(ctx, dir, options.Base)
	return store.Assignment{Prompt: options.Prompt, Base: base.Commit, BaseBranch: base.Branch, Agent: agentName, Model: options.Model}, err
}

// checkName keeps the names of sandboxes, groups and branches from meaning two things.
func (ts *Tasks) checkName(ctx context.Context, dir, group string, count int) error {
	names := memberNames(group, count)
	if err := cmp.Or(ts.Sandboxes.CheckFree(group), ts.Sandboxes.CheckFree(names...)); err != nil {
		return err
	}
	for _, name := range append([]string{group}, names...) {
		if members := ts.members(name); len(members) > 0 {
			return problem.New("there is already a group of tasks %s, with %s", name, strings.Join(members, ", ")).Hint("Choose another name")
		}
	}
	for _, name := range names {
		if branch := workspace.BranchName(ctx, dir, name); workspace.HasBranch(ctx, dir, branch) {
			return problem.New("there is already a branch %s, which is where the work of a task %s would go", branch, name).Hint("Choose another name, or delete the branch")
		}
	}
	return nil
}

func memberNames(group string, count int) (names []string) {
	if count == 1 {
		return []string{group}
	}
	for i := range count {
		names = append(names, fmt.Sprint(group, "-", i+1))
	}
	return names
}

// taskName has a random end, as its branch outlasts it and must stay its own.
func taskName(parent, prompt string) string {
	words := strings.Fields(strings.ToLower(prompt))
	name := sandbox.NameAfter(strings.ReplaceAll(fmt.Sprintf("%.16s %.20s", parent, strings.Join(words[:min(len(words), 3)], " ")), ".", " "))
	return fmt.Sprintf("%s-%.4s", name, vm.NewID())
}

// KeepPrepared is the sandbox.Service that takes the snapshot that tasks start from, just after a new
// sandbox's set-up. With nothing to set up a fresh sandbox is as good, and outside a repository there
// are no tasks. A user who has no agent does not wait for a slow one: their first task takes it.
func (ts *Tasks) KeepPrepared(ctx context.Context, op *sandbox.Operation) error {
	conn, record := op.Sandbox.Conn(), op.Sandbox.Record()
	if !conn.NewDisk || conn.SetUpFailed || !op.CanCopy() || record.SetUp == "" || record.Forked || record.ThrowAway || !workspace.InRepository(ctx, record.Project) {
		return nil
	}
	if op.Sandbox.Settings().Profile != nil || !op.CopyIsSlow(ctx) {
		savePrepared(op, op)
	}
	return nil
}

// savePrepared makes source's state the snapshot that the tasks of parent start from.
func savePrepared(parent, source *sandbox.Operation) {
	label, err := parent.FreeLabel(preparedLabel)
	if err == nil {
		_, err = parent.SnapshotOf(source, label)
	}
	if err == nil {
		err = parent.Update(func(record *store.Sandbox) { record.Prepared = label })
	}
	if err != nil {
		source.Warn("Each task of %s will run its set-up again: %s", parent.Sandbox.Name, problem.Text(err))
	}
}
