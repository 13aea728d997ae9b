// Package project has the files that say what sandboxes run with: each project's
// cohort.toml, as far as the user trusts it, and the user's own config.toml and
// grants.toml. Projects owns what was read, under its lock. One goroutine reads
// the files again as they are saved.
package project

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/workspace"
	"cohort/store"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// Sandboxes is what runs from the files. A nil project stands for all projects.
type Sandboxes interface {
	Records(*Project) []store.Sandbox
	// Reapply gives them their settings anew, with no restart.
	Reapply(*Project)
	// StartUntrusted starts those that waited for the user's consent.
	StartUntrusted(*Project)
}

// Projects has one session's projects, and the user's own settings.
type Projects struct {
	Context    context.Context
	Home       home.Home
	DB         *store.DB
	Events     *events.Hub
	Leases     *lease.Broker
	Registries func(context.Context) (preset.Registries, error)
	Sandboxes  Sandboxes
	// UserChanged hears that config.toml has been read.
	UserChanged func()

	watcher                atomic.Pointer[watch.Watcher]
	watching               sync.Mutex // keeps the watcher's sets of paths in order
	configFile, grantsFile userFile

	mu     sync.Mutex
	byDir  map[string]*Project
	user   config.User
	grants config.Grants
}

// A Project is a folder on the host, and how far the user trusts its cohort.toml.
type Project struct {
	Dir string

	all *Projects
	// fileless marks a trial's own folder, whose cohort.toml is not read.
	fileless bool
	// reviewing is held while the file is read or accepted, which can be slow.
	reviewing sync.Mutex
	notice    int // says what is wrong with the file; guarded by reviewing

	// Writing these takes reviewing and all.mu; reading them takes either.
	trusted  config.Manifest
	accepted bool // whether trusted was ever set
	proposed *proposal

	declined bool // guarded by all.mu
}

// Load reads the user's files. Without their denies and their min_tier, nothing may run.
func (ps *Projects) Load() error {
	user, userErr := config.LoadUser(ps.Home.Config)
	grants, grantsErr := config.LoadGrants(ps.Home.Config)
	ps.byDir, ps.user, ps.grants = map[string]*Project{}, user, grants
	return errors.Join(userErr, grantsErr)
}

func (ps *Projects) edit(change func()) { ps.Events.Edit(&ps.mu, change) }

// User returns what the user's config.toml says.
func (ps *Projects) User() config.User {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.user
}

// Dirs lists the folders that this daemon knows.
func (ps *Projects) Dirs() []string {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Sorted(maps.Keys(ps.byDir))
}

// known returns nil for a folder that this daemon does not know.
func (ps *Projects) known(dir string) *Project {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.byDir[dir]
}

// Stored returns the project at a real path as it was last accepted. It reads no file of the project's.
func (ps *Projects) Stored(dir string) (*Project, error) {
	p := &Project{Dir: dir, all: ps}
	if err := ps.DB.View(func(tx *store.Tx) (err error) {
		p.trusted, p.accepted, err = trustedFiles.Get(tx, dir)
		return err
	}); err != nil {
		return nil, err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.byDir[dir] = cmp.Or(ps.byDir[dir], p)
	return ps.byDir[dir], nil
}

// Open returns the project in a folder, with every config file as it is now.
func (ps *Projects) Open(ctx context.Context, dir string) (*Project, error) {
	dir, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	if err := workspace.CheckFolder(dir); err != nil {
		return nil, err
	}
	p, err := ps.Stored(dir)
	if err != nil {
		return nil, err
	}
	return p, p.ReadFiles(ctx)
}

// OpenTrusted is Open, but refuses a project whose file waits for consent.
func (ps *Projects) OpenTrusted(ctx context.Context, dir string) (*Project, error) {
	p, err := ps.Open(ctx, dir)
	if err == nil && p.AwaitsConsent() {
		return nil, p.untrusted()
	}
	return p, err
}

// OpenFileless returns a project that has only the user's settings, whatever its folder holds.
func (ps *Projects) OpenFileless(ctx context.Context, dir string) (*Project, error) {
	return &Project{Dir: dir, all: ps, accepted: true, fileless: true}, ps.ReadUserFiles(ctx)
}

// GitIdentity returns the variables that make commits in a sandbox the user's own.
func (p *Project) GitIdentity(ctx context.Context) map[string]string {
	return workspace.GitIdentity(ctx, p.Dir)
}

func (p *Project) file() string { return filepath.Join(p.Dir, config.ProjectFile) }

// realPath returns the one path by which a project folder is known.
func realPath(dir string) (string, error) {
	path, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, os.ErrNotExist) {
		return "", problem.New("there is no folder %s", dir).Hint("Name a project's folder, or make it first")
	} else if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err != nil {
		return "", err
	} else if !info.IsDir() {
		return "", problem.New("%s is a file", dir).Hint("Name the project's folder, such as %s", filepath.Dir(dir))
	}
	return path, nil
}
