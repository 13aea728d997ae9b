package session

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"cohort/session/agent"
	"cohort/session/hosts"
	"cohort/session/layout"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

const maxSandboxes = 64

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

// Up starts a project's sandbox, making it if there is none, and returns when it is ready.
func (m *Manager) Up(ctx context.Context, options UpOptions) (Sandbox, error) {
	if _, err := agent.Load(m.home.Config, options.Agent); err != nil {
		return Sandbox{}, err
	}
	p, err := m.openTrustedProject(ctx, options.Dir)
	if err != nil {
		return Sandbox{}, err
	}
	sb, err := m.findOrAdd(ctx, p, options)
	if err != nil {
		return Sandbox{}, err
	}
	err = m.operate(ctx, sb.name, func(op *operation) error {
		if err := op.startWith(ctx, options.Agent); err != nil {
			return err
		}
		return op.abortably(ctx, op.catchUpSetUp)
	})
	if err != nil {
		return Sandbox{}, err
	}
	return m.Sandbox(sb.name)
}

func (m *Manager) openTrustedProject(ctx context.Context, dir string) (*project, error) {
	p, err := m.openProject(ctx, dir)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.proposed != nil {
		return nil, p.untrusted()
	}
	return p, nil
}

// findOrAdd returns the sandbox that options means, and stores a new one if there is none.
func (m *Manager) findOrAdd(ctx context.Context, p *project, options UpOptions) (*sandbox, error) {
	p.adding.Lock()
	defer p.adding.Unlock()
	found := m.sandboxesWhere(func(sb *sandbox) bool {
		return sb.name == options.Name || options.Name == "" && sb.project == p && !sb.record.ThrowAway && !sb.record.Forked
	})
	if len(found) == 0 {
		op, err := m.plan(ctx, p, options, false)
		if err != nil {
			return nil, err
		}
		return op.sb, op.runInTurn((*operation).register)
	}
	sb := found[0]
	if sb.project != p {
		return nil, problem.New("%s is already the sandbox of %s", sb.name, sb.project.dir).Hint("Choose another name")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if host := hosts.Stored(options.Host); options.Host != "" && host != sb.record.Host {
		return nil, problem.New("%s was made on %s, and stays there", sb.name, place(sb.record.Host)).Hint("For a second sandbox on %s: cohort up DIR --host %s --name NEW", place(host), options.Host)
	}
	if !suits(options.Backend, sb.record) {
		return nil, problem.New("%s was made on the %s back end, and keeps it", sb.name, sb.record.Backend).Hint("Add --name for a second sandbox on %s", options.Backend)
	}
	return sb, nil
}

// plan adds a new sandbox to the session, and returns its first operation.
func (m *Manager) plan(ctx context.Context, p *project, options UpOptions, throwAway bool) (*operation, error) {
	// A sandbox waits for a file that is not yet trusted, and is then made as that says.
	m.mu.Lock()
	manifest := p.trusted
	if p.proposed != nil {
		manifest = p.proposed.manifest
	}
	m.mu.Unlock()
	settings := m.merge(p.dir, manifest)
	backend, isolation, err := m.Hosts.Choose(ctx, options.Host, cmp.Or(options.Backend, settings.Backend), settings.MinTier)
	if err != nil {
		return nil, err
	}
	name := nameAfter(filepath.Base(p.dir))
	if throwAway {
		name += "-run"
	}
	if options.Backend != "" {
		settings.Backend = ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.addSandbox(ctx, newSandbox(store.Sandbox{
		Name: cmp.Or(options.Name, firstFree(name, m.nameTaken)), Project: p.dir, Created: time.Now(),
		Backend: backend.Name, BackendSetting: settings.Backend, Isolation: isolation,
		Authority: string(vm.NewID()), ThrowAway: throwAway,
	}, p, backend))
}

// addSandbox returns the new sandbox's first operation, which already has the
// turn. The caller holds m.mu, and must go on to call runInTurn.
func (m *Manager) addSandbox(ctx context.Context, sb *sandbox) (*operation, error) {
	if err := checkName("sandbox", sb.name); err != nil {
		return nil, err
	}
	if m.nameTaken(sb.name) {
		return nil, problem.New("there is already a sandbox %s", sb.name).Hint("Choose another name, such as %s", firstFree(sb.name, m.nameTaken))
	}
	if len(m.sandboxes) >= maxSandboxes {
		return nil, problem.New("a session has at most %d sandboxes", maxSandboxes).Hint("`cohort rm NAME` removes one")
	}
	op, err := m.queue(ctx, sb)
	if err == nil {
		sb.turn <- struct{}{}
		m.sandboxes[sb.name] = sb
	}
	return op, err
}

// register stores a new sandbox, or else forgets it.
func (op *operation) register() error {
	err := op.commit(op.sb.record)
	if err != nil {
		op.forget()
	}
	op.watchFiles()
	return err
}

// Open makes sure that a folder has a sandbox and a pane, and returns the pane.
// The sandbox starts in the background, once its cohort.toml is accepted.
func (m *Manager) Open(dir string) (layout.PaneID, error) { return m.openOn(m.ctx, "", dir) }

// openOn takes only progress from ctx: a caller that leaves does not cut it short.
func (m *Manager) openOn(ctx context.Context, host, dir string) (layout.PaneID, error) {
	p, err := m.openProject(m.ctx, dir)
	if err != nil {
		return 0, err
	}
	sb, err := m.findOrAdd(vm.WithProgress(m.ctx, vm.ProgressOf(ctx)), p, UpOptions{Host: host})
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	p.declined = false
	panes, isNew := m.panesOf(sb), sb.record.Machine == ""
	m.wake(sb)
	m.mu.Unlock()
	if len(panes) > 0 {
		return panes[0].id, nil
	}
	id, err := m.addPane(sb.name, nil, &store.AgentRun{}, layout.Place{})
	if err == nil && isNew {
		m.noteFirstRun(sb, id)
	}
	return id, err
}

// OpenDeck prepares what `cohort DIR…` shows, typed in the folder here, and
// returns the pane to focus, or 0. host is as in UpOptions.
func (m *Manager) OpenDeck(ctx context.Context, dirs []string, here, host string) (focus layout.PaneID, err error) {
	if len(dirs) == 0 {
		if dirs, err = m.defaultProjects(here); err != nil {
			return 0, err
		}
	}
	// A mistake in any folder is reported before the others start.
	for _, dir := range dirs {
		if _, err := m.openProject(ctx, dir); err != nil {
			return 0, err
		}
	}
	for _, dir := range dirs {
		id, err := m.openOn(ctx, host, dir)
		if err != nil {
			return 0, err
		}
		focus = cmp.Or(focus, id)
	}
	m.edit(func() {
		for _, sb := range m.sandboxes {
			// These were running until a crash or a reboot.
			if sb.record.Wanted && sb.state != Running && len(m.panesOf(sb)) > 0 {
				m.wake(sb)
			}
		}
	})
	m.offerGVisor()
	return focus, nil
}

// defaultProjects fills an empty deck: with the sandboxes that run, or else with
// the current folder, unless that is no project.
func (m *Manager) defaultProjects(here string) ([]string, error) {
	m.mu.Lock()
	hasPanes := len(m.panes) > 0
	m.mu.Unlock()
	if hasPanes {
		return nil, nil
	}
	running := m.sandboxesWhere(func(sb *sandbox) bool { return sb.state == Running && !sb.record.ThrowAway })
	var err error
	for _, sb := range running {
		_, paneErr := m.addPane(sb.name, nil, &store.AgentRun{}, layout.Place{})
		err = errors.Join(err, paneErr)
	}
	if len(running) > 0 || workspace.CheckFolder(here) != nil {
		return nil, err
	}
	return []string{here}, nil
}

// place names where a sandbox runs, in a sentence.
func place(host string) string { return cmp.Or(host, "this machine") }
