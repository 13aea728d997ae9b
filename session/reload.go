package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"cohort/session/config"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/vm/fault"
)

// userFiles is the state of reading the user's config.toml and grants.toml.
type userFiles struct {
	config, grants userFile
}

type userFile struct {
	sync.Mutex
	applied []byte // nil until the file has been read
	problem int    // the notice that says what is wrong with it
}

// A reader yields a file's content. It is called under that file's lock, so that
// what was read before a slow wait cannot replace what was saved during it.
type reader func() ([]byte, error)

func (m *Manager) fromDisk(path string) reader {
	return func() ([]byte, error) { return m.files.Read(path) }
}

// watchFiles follows the user's files and those of the projects that have sandboxes.
func (m *Manager) watchFiles() {
	paths, _ := filepath.Glob(filepath.Join(m.home.Config, "themes", "*.toml")) // A theme that is missed only does not reload.
	paths = append(paths, filepath.Join(m.home.Config, config.UserFile), filepath.Join(m.home.Config, config.GrantsFile))
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, sb := range m.sandboxes {
		paths = append(paths, sb.project.file())
	}
	m.files.Set(paths...)
}

// fileChanged applies a saved file. What is wrong with it shows as a notice.
func (m *Manager) fileChanged(event watch.Event) {
	defer fault.Recover("reading "+event.Path, m.Events.Reporter(""))
	m.mu.Lock()
	p := m.projects[filepath.Dir(event.Path)]
	m.mu.Unlock()
	switch {
	case p != nil && event.Path == p.file():
		_ = m.loadProjectFile(m.ctx, p, event.Confirm)
	case event.Path == filepath.Join(m.home.Config, config.UserFile):
		_ = m.loadUserFile(m.ctx, event.Confirm)
		m.watchFiles() // It may name a new theme.
	case event.Path == filepath.Join(m.home.Config, config.GrantsFile):
		_ = m.loadGrantsFile(event.Confirm)
	default:
		m.Events.Changed() // Decks read themes for themselves.
	}
}

// readFiles reads all that bears on a project now, since a script may save a
// file and run a command before the watcher has noticed.
func (m *Manager) readFiles(ctx context.Context, p *project) error {
	return errors.Join(m.readUserFiles(ctx), m.loadProjectFile(ctx, p, m.fromDisk(p.file())))
}

func (m *Manager) readUserFiles(ctx context.Context) error {
	return errors.Join(m.loadUserFile(ctx, m.fromDisk(filepath.Join(m.home.Config, config.UserFile))),
		m.loadGrantsFile(m.fromDisk(filepath.Join(m.home.Config, config.GrantsFile))))
}

func (m *Manager) loadUserFile(ctx context.Context, read reader) error {
	return m.applyUserFile(&m.userFiles.config, read, func(data []byte) error {
		user, err := config.ParseUser(m.home.Config, data)
		if err == nil {
			err = user.CheckAgent(m.agentNames())
		}
		if err != nil {
			return err
		}
		user, err = user.WithPresets(ctx, m.Hosts.Registries)
		m.Events.Report("", err)
		m.edit(func() { m.user = user })
		m.leases.SetSources(user.Secrets)
		m.obeyRecordSetting()
		return ctx.Err()
	})
}

func (m *Manager) loadGrantsFile(read reader) error {
	return m.applyUserFile(&m.userFiles.grants, read, func(data []byte) error {
		grants, err := config.ParseGrants(m.home.Config, data)
		if err == nil {
			m.edit(func() { m.grants = grants })
		}
		return err
	})
}

func (m *Manager) applyUserFile(file *userFile, read reader, apply func([]byte) error) error {
	file.Lock()
	defer file.Unlock()
	data, err := read()
	if errors.Is(err, watch.ErrOutdated) {
		return nil
	}
	if err == nil && (file.applied == nil || !bytes.Equal(data, file.applied)) {
		if err = apply(data); err == nil {
			file.applied = append([]byte{}, data...)
			m.regrant(m.sandboxesWhere(func(*sandbox) bool { return true }))
		}
	}
	m.showFileProblem(&file.problem, err, true)
	return err
}

// showFileProblem keeps one notice for a file, which goes once the file is mended.
func (m *Manager) showFileProblem(notice *int, err error, worthShowing bool) {
	if *notice != 0 {
		m.Events.Dismiss(*notice)
		*notice = 0
	}
	if err != nil && worthShowing {
		*notice = m.Events.Notify(events.Notice{Text: fmt.Sprintf("%v\nThe last good settings stay in force", err), Problem: true})
	}
}
