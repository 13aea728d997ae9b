package project

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/workspace"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// userFile is the state of reading the user's config.toml or grants.toml.
type userFile struct {
	mu      sync.Mutex
	applied []byte // nil until the file has been read
	notice  int    // says what is wrong with it
}

// A reader yields a file's content. It is called under that file's lock, so that
// what was read before a slow wait cannot replace what was saved during it.
type reader func() ([]byte, error)

func (ps *Projects) fromDisk(path string) reader {
	if watcher := ps.watcher.Load(); watcher != nil {
		return func() ([]byte, error) { return watcher.Read(path) }
	}
	return func() ([]byte, error) { return config.ReadFile(path) }
}

func (ps *Projects) userPath(name string) string { return filepath.Join(ps.Home.Config, name) }

// Watch applies each file as it is saved, until Close.
func (ps *Projects) Watch() error {
	watcher, err := config.Watch(ps.fileChanged)
	if err == nil {
		ps.watcher.Store(watcher)
		ps.UpdateWatch()
	}
	return err
}

// Close ends Watch.
func (ps *Projects) Close() error {
	if watcher := ps.watcher.Load(); watcher != nil {
		return watcher.Close()
	}
	return nil
}

// UpdateWatch follows the user's files, and those of the projects that have sandboxes now.
func (ps *Projects) UpdateWatch() {
	watcher := ps.watcher.Load()
	if watcher == nil {
		return
	}
	ps.watching.Lock()
	defer ps.watching.Unlock()
	paths, _ := filepath.Glob(ps.userPath("themes/*.toml")) // A theme that is missed only does not reload.
	paths = append(paths, ps.userPath(config.UserFile), ps.userPath(config.GrantsFile))
	for _, record := range ps.Sandboxes.Records(nil) {
		paths = append(paths, filepath.Join(record.Project, config.ProjectFile))
	}
	watcher.Set(paths...)
}

// Rewatch is for a project whose path may lead to another folder than the one that is watched.
func (p *Project) Rewatch() {
	if watcher := p.all.watcher.Load(); watcher != nil {
		watcher.Recheck()
	}
}

// fileChanged applies a saved file. What is wrong with it shows as a notice.
func (ps *Projects) fileChanged(event watch.Event) {
	defer fault.Recover("reading "+event.Path, ps.Events.Reporter(""))
	switch p := ps.known(filepath.Dir(event.Path)); {
	case p != nil && event.Path == p.file():
		_ = p.loadFile(ps.Context, event.Confirm)
	case event.Path == ps.userPath(config.UserFile):
		_ = ps.loadConfigFile(ps.Context, event.Confirm)
		ps.UpdateWatch() // It may name a new theme.
	case event.Path == ps.userPath(config.GrantsFile):
		_ = ps.loadGrantsFile(event.Confirm)
	default:
		ps.Events.Changed() // Decks read themes for themselves.
	}
}

// ReadFiles reads all that bears on the project now, since a script may save a
// file and run a command before the watcher has noticed.
func (p *Project) ReadFiles(ctx context.Context) error {
	return errors.Join(p.all.ReadUserFiles(ctx), p.loadFile(ctx, p.all.fromDisk(p.file())))
}

// ReadUserFiles is Project.ReadFiles for the user's own files alone.
func (ps *Projects) ReadUserFiles(ctx context.Context) error {
	return errors.Join(ps.loadConfigFile(ctx, ps.fromDisk(ps.userPath(config.UserFile))), ps.loadGrantsFile(ps.fromDisk(ps.userPath(config.GrantsFile))))
}

// loadFile takes in the project's cohort.toml. A bad one changes nothing.
func (p *Project) loadFile(ctx context.Context, read reader) error {
	if p.fileless {
		return nil
	}
	ps := p.all
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	data, err := read()
	if errors.Is(err, watch.ErrOutdated) {
		return nil
	}
	if len(data) == 0 && p.accepted && len(ps.Sandboxes.Records(p)) > 0 && workspace.Hollow(p.Dir) {
		return nil // The project is away, which is no edit of its settings.
	}
	_, manifest := p.manifests() // It has the presets' hosts that were looked up last time.
	if err == nil {
		manifest, err = config.NewManifest(ctx, p.Dir, data, manifest, ps.Registries)
	}
	if err == nil {
		err = manifest.CheckAgent(ps.agentNames())
	}
	if err == nil {
		err = p.propose(manifest)
	} else {
		ps.edit(func() { p.proposed = nil })
	}
	inUse := len(ps.Sandboxes.Records(p)) > 0
	ps.showFileProblem(&p.notice, err, inUse && ctx.Err() == nil)
	return err
}

func (ps *Projects) loadConfigFile(ctx context.Context, read reader) error {
	return ps.applyUserFile(&ps.configFile, read, func(data []byte) error {
		user, err := config.ParseUser(ps.Home.Config, data)
		if err == nil {
			err = cmp.Or(user.CheckAgent(ps.agentNames()), agent.CheckProviders(ps.Home.Config, user))
		}
		if err != nil {
			return err
		}
		user, err = user.WithPresets(ctx, ps.Registries)
		ps.Events.Report("", err)
		ps.edit(func() { ps.user = user })
		ps.Leases.SetSources(user.Secrets)
		ps.UserChanged()
		return ctx.Err()
	})
}

func (ps *Projects) loadGrantsFile(read reader) error {
	return ps.applyUserFile(&ps.grantsFile, read, func(data []byte) error {
		grants, err := config.ParseGrants(ps.Home.Config, data)
		if err == nil {
			ps.edit(func() { ps.grants = grants })
		}
		return err
	})
}

// AddGrant writes a rule to grants.toml. The caller applies it to the sandboxes.
func (ps *Projects) AddGrant(grant config.Grant) error {
	file := &ps.grantsFile
	file.mu.Lock()
	defer file.mu.Unlock()
	grants, err := config.AddGrant(ps.Home.Config, grant, time.Now())
	if err == nil {
		file.applied = nil
		ps.edit(func() { ps.grants = grants })
	}
	return err
}

func (ps *Projects) applyUserFile(file *userFile, read reader, apply func([]byte) error) error {
	file.mu.Lock()
	defer file.mu.Unlock()
	data, err := read()
	if errors.Is(err, watch.ErrOutdated) {
		return nil
	}
	if err == nil && (file.applied == nil || !bytes.Equal(data, file.applied)) {
		if err = apply(data); err == nil {
			file.applied = append([]byte{}, data...)
			ps.Sandboxes.Reapply(nil)
		}
	}
	ps.showFileProblem(&file.notice, err, true)
	return err
}

// showFileProblem keeps one notice for a file, which goes once the file is mended.
func (ps *Projects) showFileProblem(notice *int, err error, worthShowing bool) {
	if *notice != 0 {
		ps.Events.Dismiss(*notice)
		*notice = 0
	}
	if err != nil && worthShowing {
		*notice = ps.Events.Notify(events.Notice{Text: problem.Text(err) + "\nThe last good settings stay in force", Problem: true})
	}
}
