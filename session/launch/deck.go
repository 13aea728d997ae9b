package launch

import (
	"cmp"
	"context"
	"errors"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
)

// Open makes sure that a folder has a sandbox and a pane, and returns the pane.
// The sandbox starts in the background, once its cohort.toml is accepted.
func (l *Launcher) Open(dir string) (layout.PaneID, error) { return l.openOn(l.Context, "", dir) }

// openOn takes only progress from ctx: a caller that leaves does not cut it short.
func (l *Launcher) openOn(ctx context.Context, host, dir string) (layout.PaneID, error) {
	p, err := l.Projects.Open(l.Context, dir)
	if err != nil {
		return 0, err
	}
	sb, err := l.FindOrAdd(vm.WithProgress(l.Context, vm.ProgressOf(ctx)), p, UpOptions{Host: host})
	if err != nil {
		return 0, err
	}
	return l.show(sb)
}

// show starts a sandbox in the background, and returns a pane in it.
func (l *Launcher) show(sb *sandbox.Sandbox) (layout.PaneID, error) {
	panes, record, p := l.Panes.Of(sb), sb.Record(), sb.Project
	p.AskAgain()
	if sb.Wake(); len(panes) > 0 {
		return panes[0].ID, nil
	}
	id, err := l.Panes.Add(sb.Name, nil, &store.AgentRun{}, layout.Place{})
	if err == nil && record.Machine == "" && len(l.Sandboxes.All()) == 1 && record.Agent == "" && !p.NamesAgent() {
		l.firstPane.Store(int64(id))
		l.Events.Changed()
	}
	return id, err
}

// OpenDeck prepares what `cohort DIR…` shows, typed in the folder here, and
// returns the pane to focus, or 0. host is as in UpOptions.
func (l *Launcher) OpenDeck(ctx context.Context, dirs []string, here, host string) (focus layout.PaneID, err error) {
	if len(dirs) == 0 {
		if dirs, err = l.defaultProjects(here); err != nil {
			return 0, err
		}
	}
	// A mistake in any folder is reported before the others start.
	for _, dir := range dirs {
		if _, err := l.Projects.Open(ctx, dir); err != nil {
			return 0, err
		}
	}
	for _, dir := range dirs {
		id, err := l.openOn(ctx, host, dir)
		if err != nil {
			return 0, err
		}
		focus = cmp.Or(focus, id)
	}
	for _, sb := range l.Sandboxes.All() {
		// These were running until a crash or a reboot.
		if sb.Record().Wanted && !sb.Phase().Runs() && len(l.Panes.Of(sb)) > 0 {
			sb.Wake()
		}
	}
	l.explainEmulation()
	return focus, nil
}

// defaultProjects fills an empty deck: with the sandboxes that run, or else with
// the current folder, unless that is no project.
func (l *Launcher) defaultProjects(here string) ([]string, error) {
	if panes, _ := l.Panes.All(); len(panes) > 0 {
		return nil, nil
	}
	running := l.Sandboxes.Where(func(sb *sandbox.Sandbox) bool { return sb.Phase().Runs() && !sb.Record().ThrowAway })
	var err error
	for _, sb := range running {
		_, paneErr := l.Panes.Add(sb.Name, nil, &store.AgentRun{}, layout.Place{})
		err = errors.Join(err, paneErr)
	}
	if len(running) > 0 || workspace.CheckFolder(here) != nil {
		return nil, err
	}
	return []string{here}, nil
}

// FirstRun reports whether the deck should ask for an agent. It should while the home's first
// pane is the only one and nobody has used it, unless a file has chosen an agent.
func (l *Launcher) FirstRun() bool { return l.Panes.AloneAndUnused(layout.PaneID(l.firstPane.Load())) }

// ChooseFirstAgent answers FirstRun: it makes the agent, or agent.Shell, the
// user's default, and opens it in place of the first run's shell.
func (l *Launcher) ChooseFirstAgent(ctx context.Context, name string) error {
	if _, err := agent.Load(l.Home.Config, name); err != nil {
		return err
	}
	if err := config.SetUser(l.Home.Config, "", "agent", name); err != nil {
		return err
	}
	if err := l.Projects.ReadUserFiles(ctx); err != nil {
		return err
	}
	defer l.Events.Changed()
	first := layout.PaneID(l.firstPane.Swap(0))
	if !l.Panes.AloneAndUnused(first) || name == agent.Shell {
		return nil
	}
	_, err := l.Panes.ReplaceWithAgent(first, &store.AgentRun{})
	return err
}
