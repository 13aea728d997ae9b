// Package launch takes a folder to a running sandbox with a pane: `cohort up`, `cohort
// run`, and opening the deck. It only calls the other parts, and starts no goroutines.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"cohort/session/agent"
	"cohort/session/agent/install"
	"cohort/session/changes"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/project"
	"cohort/session/provision"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

// A Launcher serves one session.
type Launcher struct {
	// Context ends with the daemon.
	Context     context.Context
	Home        home.Home
	DB          *store.DB
	Events      *events.Hub
	Projects    *project.Projects
	Sandboxes   *sandbox.Sandboxes
	Panes       *pane.Panes
	Workspaces  *changes.Workspaces
	Agents      *install.Installer
	Provisioner *provision.Provisioner

	// adding has a mutex by project, which keeps two commands from each making its first sandbox.
	adding    sync.Map
	firstPane atomic.Int64 // the pane of the first run, or 0
}

// UpOptions says which sandbox to start.
type UpOptions struct {
	Dir string `json:"dir"`
	// Name is empty for the project's first sandbox, which is named after its folder.
	Name string `json:"name"`
	// Backend, if set, goes before the one in cohort.toml.
	Backend string `json:"backend"`
	// Agent, if set, becomes the sandbox's own.
	Agent string `json:"agent"`
	// Host, if set, goes before the one in the user's config.toml.
	Host string `json:"host"`
}

// Up starts a project's sandbox, making it if there is none, and returns its name when it is ready.
func (l *Launcher) Up(ctx context.Context, options UpOptions) (string, error) {
	if _, err := agent.Load(l.Home.Config, options.Agent); err != nil {
		return "", err
	}
	p, err := l.Projects.OpenTrusted(ctx, options.Dir)
	if err != nil {
		return "", err
	}
	sb, err := l.FindOrAdd(ctx, p, options)
	if err != nil {
		return "", err
	}
	if why := whyEmulated(sb); why != "" {
		vm.ProgressOf(ctx)(vm.Step{Text: why, Warning: true})
	}
	return sb.Name, sb.Operate(ctx, func(op *sandbox.Operation) error {
		if sb.Conn() != nil { // A start warns by itself.
			op.WarnOfOldImage()
		}
		if err := l.Agents.StartWith(ctx, op, options.Agent); err != nil {
			return err
		}
		return op.Interruptibly(ctx, l.Provisioner.CatchUp)
	})
}

// FindOrAdd returns the sandbox that options means, and stores a new one if there is none.
func (l *Launcher) FindOrAdd(ctx context.Context, p *project.Project, options UpOptions) (*sandbox.Sandbox, error) {
	adding, _ := l.adding.LoadOrStore(p, &sync.Mutex{})
	adding.(*sync.Mutex).Lock()
	defer adding.(*sync.Mutex).Unlock()
	found := l.Sandboxes.Where(func(sb *sandbox.Sandbox) bool {
		return sb.Name == options.Name || options.Name == "" && isMain(sb, p)
	})
	if len(found) == 0 {
		return l.add(ctx, p, options)
	}
	sb, record := found[0], found[0].Record()
	switch host := hosts.Stored(options.Host); {
	case sb.Project != p:
		return nil, problem.New("%s is already the sandbox of %s", sb.Name, sb.Project.Dir).Hint("Choose another name")
	case options.Host != "" && host != record.Host:
		return nil, problem.New("%s was made on %s, and stays there", sb.Name, place(record.Host)).Hint("For a second sandbox on %s: cohort up DIR --host %s --name NEW", place(host), options.Host)
	case !sb.Suits(options.Backend):
		return nil, problem.New("%s was made on the %s back end, and keeps it", sb.Name, record.Backend).Hint("Add --name for a second sandbox on %s", options.Backend)
	}
	return sb, nil
}

// isMain reports whether a sandbox can be the one that its folder stands for.
func isMain(sb *sandbox.Sandbox, p *project.Project) bool {
	return sb.Project == p && !sb.Record().ThrowAway && !sb.Record().Forked
}

func (l *Launcher) add(ctx context.Context, p *project.Project, options UpOptions) (*sandbox.Sandbox, error) {
	draft, err := l.Sandboxes.Draft(ctx, p, options.Host, options.Backend)
	if err != nil {
		return nil, err
	}
	draft.Record.Name = options.Name
	op, err := l.Sandboxes.Add(ctx, draft)
	if err != nil {
		return nil, err
	}
	return op.Sandbox, op.Run((*sandbox.Operation).Register)
}

// place names where a sandbox runs, in a sentence.
func place(host string) string { return cmp.Or(host, "this machine") }

// OpenAgent opens a pane with the sandbox's agent, and returns once that runs.
// If agentName is given, that becomes the sandbox's agent first.
func (l *Launcher) OpenAgent(ctx context.Context, name, agentName string, at layout.Place) (layout.PaneID, error) {
	if _, err := agent.Load(l.Home.Config, agentName); err != nil {
		return 0, err
	}
	if err := l.Sandboxes.Operate(ctx, name, func(op *sandbox.Operation) error { return l.Agents.StartWith(op.Context(), op, agentName) }); err != nil {
		return 0, err
	}
	return l.Panes.Start(ctx, name, nil, &store.AgentRun{}, at)
}

// StartPane starts a sandbox and a pane in it, and returns once the program runs. With no
// command it runs the sandbox's agent, if there is one.
func (l *Launcher) StartPane(ctx context.Context, name string, command []string) (id layout.PaneID, err error) {
	if len(command) == 0 {
		id, err = l.OpenAgent(ctx, name, "", layout.Place{})
	} else if err = l.Sandboxes.Resume(ctx, name); err == nil {
		id, err = l.Panes.Start(ctx, name, command, nil, layout.Place{})
	}
	if err == nil {
		l.Panes.WarnIfUnstored(ctx, "the pane will end with the daemon")
	}
	return id, err
}

// Reopen forks a snapshot, and gives the fork a pane in which the agent goes
// on with its conversation. Without an agent, that is a shell.
func (l *Launcher) Reopen(ctx context.Context, name, label string) (opened pane.Info, err error) {
	parent, err := l.Sandboxes.Get(name)
	if err != nil {
		return opened, err
	}
	draft := parent.DraftFork()
	draft.Stem = sandbox.NameAfter(fmt.Sprintf("%.26s-%s", name, label))
	if opened.Sandbox, err = l.Sandboxes.ForkAs(ctx, parent, draft, label); err != nil {
		return opened, err
	}
	if opened.ID, err = l.Panes.Add(opened.Sandbox, nil, &store.AgentRun{Resume: true}, layout.Place{}); err != nil {
		return opened, errors.Join(err, l.Sandboxes.Remove(context.WithoutCancel(ctx), opened.Sandbox))
	}
	return opened, l.Panes.Settle(ctx, opened.ID)
}
