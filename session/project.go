package session

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"cohort/session/config"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm/problem"
)

// trustedFiles has, by a project's real path, the cohort.toml that it runs from.
const trustedFiles store.Table[config.Manifest] = "trust"

var errUntrusted = errors.New("has not been accepted")

// project is a folder on the host, and how far the user trusts its cohort.toml.
type project struct {
	dir string
	// fileless marks a trial's own folder, whose cohort.toml is not read.
	fileless bool
	// reviewing is held while the file is read or accepted, which can be slow.
	reviewing sync.Mutex
	// adding keeps two commands from each making the project's first sandbox.
	adding sync.Mutex

	// Writing these takes reviewing and m.mu; reading them takes either.
	trusted  config.Manifest
	accepted bool // whether trusted was ever set
	proposed *proposal
	problem  int // the notice that says what is wrong with the file

	declined bool // guarded by m.mu
}

// proposal is a cohort.toml that asks for more than the trusted one.
type proposal struct {
	manifest config.Manifest
	request  TrustRequest
}

func (p *project) file() string { return filepath.Join(p.dir, config.ProjectFile) }

func (p *project) request() *TrustRequest {
	if p.proposed == nil {
		return nil
	}
	return &p.proposed.request
}

func (p *project) untrusted() error {
	return problem.New("%s %w", p.file(), errUntrusted).Hint("Run `cohort trust` on its folder to see what it asks for")
}

func (m *Manager) loadProject(tx *store.Tx, dir string) (*project, error) {
	trusted, accepted, err := trustedFiles.Get(tx, dir)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.projects[dir] == nil {
		m.projects[dir] = &project{dir: dir, trusted: trusted, accepted: accepted}
	}
	return m.projects[dir], nil
}

// openProject returns the project in a folder, with every config file as it is now.
func (m *Manager) openProject(ctx context.Context, dir string) (p *project, err error) {
	if dir, err = realProject(dir); err != nil {
		return nil, err
	}
	if err := workspace.CheckFolder(dir); err != nil {
		return nil, err
	}
	err = m.db.View(func(tx *store.Tx) (err error) {
		p, err = m.loadProject(tx, dir)
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, m.readFiles(ctx, p)
}

// Projects lists the folders that this daemon knows.
func (m *Manager) Projects() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.projects))
}

// Review returns what a project's cohort.toml asks for beyond what the user has
// accepted, or nil. With relearn, its presets' hosts are looked up afresh.
func (m *Manager) Review(ctx context.Context, dir string, relearn bool) (*TrustRequest, error) {
	p, err := m.openProject(ctx, dir)
	if err != nil {
		return nil, err
	}
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	if relearn {
		manifest, err := config.Load(ctx, p.dir, config.Manifest{}, m.Hosts.Registries)
		if err != nil {
			return nil, err
		}
		if err := m.propose(p, manifest); err != nil {
			return nil, err
		}
	}
	return p.request(), nil
}

// loadProjectFile takes in the project's file. A bad one changes nothing.
func (m *Manager) loadProjectFile(ctx context.Context, p *project, read reader) error {
	if p.fileless {
		return nil
	}
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	data, err := read()
	if errors.Is(err, watch.ErrOutdated) {
		return nil
	}
	learnt := p.trusted
	if p.proposed != nil {
		learnt = p.proposed.manifest
	}
	var manifest config.Manifest
	if err == nil {
		manifest, err = config.NewManifest(ctx, p.dir, data, learnt, m.Hosts.Registries)
	}
	if err == nil {
		err = manifest.CheckAgent(m.agentNames())
	}
	if err == nil {
		err = m.propose(p, manifest)
	} else {
		m.edit(func() { p.proposed = nil })
	}
	inUse := len(m.sandboxesOf(p)) > 0
	m.showFileProblem(&p.problem, err, inUse && ctx.Err() == nil)
	return err
}

// propose applies a manifest that needs no consent, and else holds it for the
// user. The caller holds p.reviewing.
func (m *Manager) propose(p *project, manifest config.Manifest) error {
	if err := manifest.CheckHostPaths(p.dir, p.trusted); err != nil {
		m.edit(func() { p.proposed = nil })
		return err
	}
	changes := config.Changes(p.trusted, manifest)
	if len(changes) > 0 && config.AppliesUnasked(changes) {
		changes = append(m.uncovered(p, manifest), changes...)
	}
	if config.AppliesUnasked(changes) {
		if len(changes) == 0 {
			return m.accept(p, manifest)
		}
		return errors.Join(m.keepGuards(p, true), m.accept(p, manifest))
	}
	if p.proposed == nil || p.proposed.request.Digest != manifest.Digest() {
		request := TrustRequest{Project: p.dir, Digest: manifest.Digest(), Changes: m.withAgentChanges(changes, p.trusted, manifest)}
		m.edit(func() { p.proposed, p.declined = &proposal{manifest, request}, false })
	}
	return nil
}

// accept makes a manifest the one that the project runs from. The caller holds p.reviewing.
func (m *Manager) accept(p *project, manifest config.Manifest) error {
	if p.accepted && p.trusted.Digest() == manifest.Digest() {
		m.release(p)
		return nil
	}
	if err := m.db.Update(func(tx *store.Tx) error { return trustedFiles.Put(tx, p.dir, manifest) }); err != nil {
		return problem.New("cannot store %s: %w", p.file(), err).Hint("Check that there is room in %s", m.home.State)
	}
	m.edit(func() { p.trusted, p.accepted = manifest, true })
	m.regrant(m.sandboxesOf(p))
	m.release(p)
	return nil
}

// release starts the sandboxes that waited for the user's answer.
func (m *Manager) release(p *project) {
	m.edit(func() {
		p.proposed = nil
		for _, sb := range m.sandboxes {
			if sb.project == p && sb.untrusted {
				m.wake(sb)
			}
		}
	})
}

func (m *Manager) sandboxesOf(p *project) []*sandbox {
	return m.sandboxesWhere(func(sb *sandbox) bool { return sb.project == p })
}

// Trust accepts the cohort.toml that a TrustRequest described.
func (m *Manager) Trust(dir, digest string) error {
	warnings, err := m.TrustAndPin(dir, digest)
	for _, warning := range warnings {
		m.Events.Notify(events.Notice{Text: warning, Problem: true})
	}
	return err
}

// TrustAndPin is Trust, but returns the warnings about secrets that stay pinned
// to other hosts than the file names.
func (m *Manager) TrustAndPin(dir, digest string) (warnings []string, err error) {
	m.mu.Lock()
	p := m.projects[dir]
	m.mu.Unlock()
	changed := problem.New("the cohort.toml in %s has changed since you saw it", dir).Hint("Look at it again")
	if p == nil {
		return nil, changed
	}
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	if p.accepted && p.trusted.Digest() == digest {
		return nil, nil
	}
	if p.proposed == nil || p.proposed.request.Digest != digest {
		return nil, changed
	}
	settings := m.merge(p.dir, p.proposed.manifest)
	if warnings, err = m.leases.Pin(settings.Credentials); err != nil {
		return nil, err
	}
	if err := m.accept(p, p.proposed.manifest); err != nil {
		return nil, err
	}
	return slices.Concat(warnings, settings.Warnings, settings.Withheld), m.keepGuards(p, false)
}

// Decline stops asking about a project's file, until it changes or one of the
// project's sandboxes is started. They keep to what was accepted before.
func (m *Manager) Decline(dir string) {
	m.edit(func() {
		if p := m.projects[dir]; p != nil {
			p.declined = true
		}
	})
}

// checkTrust says whether a sandbox may start. One that has a disk can run from
// the file as it was last accepted; a new one is made from the file as it is.
func (op *operation) checkTrust(ctx context.Context) error {
	p := op.sb.project
	fileErr := op.readFiles(ctx, p)
	op.mu.Lock()
	defer op.mu.Unlock()
	switch isNew := op.sb.record.Machine == ""; {
	case p.accepted && (!isNew || op.sb.staging != nil):
		return nil
	case p.proposed != nil:
		p.declined, op.sb.untrusted = false, true
		return p.untrusted()
	}
	return fileErr
}
