package session

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/store"
)

// recover picks up where the last daemon left off, however that one ended.
func (m *Manager) recover() error {
	var garbage []store.Machine
	var names []string
	err := m.db.View(func(tx *store.Tx) error {
		var garbageErr, networkErr error
		garbage, garbageErr = store.Garbage.List(tx, "")
		names, networkErr = store.NetworkUsers(tx)
		return errors.Join(garbageErr, networkErr, m.loadSandboxes(tx), m.loadDeck(tx))
	})
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", m.home.Database(), err)
	}
	if err := errors.Join(os.RemoveAll(m.home.Scratch()), os.Mkdir(m.home.Scratch(), 0o700)); err != nil {
		return err
	}
	m.adoptHostPanes()
	m.edit(func() {
		for _, id := range m.deck.Layout.Panes() {
			if m.panes[id] == nil {
				m.deck.Layout.Remove(id)
			}
		}
	})
	for _, machine := range garbage {
		if machine.Host == "" {
			m.collect(machine)
		} else {
			m.edit(func() { m.spawn(func() { m.collect(machine) }) })
		}
	}
	undos, _ := os.ReadDir(m.undoFolder("")) // There is none before the first apply.
	for _, undo := range undos {
		names = append(names, undo.Name())
	}
	m.obeyRecordSetting()
	for _, name := range append(names, m.recordings.Sandboxes()...) {
		if m.sandboxes[name] == nil {
			m.Events.Report("", m.forgetName(name))
		}
	}
	m.Events.Report("", errors.Join(m.removeDraftKeys(), m.collectAuthorities()))
	for _, sb := range m.sandboxesWhere(func(*sandbox) bool { return true }) {
		m.Events.Report(sb.name, m.operateHere(m.ctx, sb.name, (*operation).adopt))
	}
	return nil
}

// removeDraftKeys deletes what a crash has left of lease.WritePrivate. It could
// hold a secret long after the user has removed that.
func (m *Manager) removeDraftKeys() error {
	entries, err := os.ReadDir(m.home.Keys())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			err = errors.Join(err, os.Remove(filepath.Join(m.home.Keys(), entry.Name())))
		}
	}
	return err
}

func (m *Manager) loadSandboxes(tx *store.Tx) error {
	records, err := store.Sandboxes.List(tx, "")
	cutOff, cutOffErr := store.CutOff.List(tx, "")
	if err := errors.Join(err, cutOffErr); err != nil {
		return err
	}
	for _, record := range records {
		backend, backendErr := m.Hosts.Backend(record.Host, record.Backend)
		project, err := m.loadProject(tx, record.Project)
		if err := errors.Join(backendErr, err); err != nil {
			return err
		}
		sb := newSandbox(record, project, backend)
		sb.cutOff = slices.Contains(cutOff, sb.name)
		m.sandboxes[sb.name] = sb
	}
	return nil
}

// adopt finds out whether the sandbox runs, and if so goes on to catch up with it.
func (op *operation) adopt() error {
	sb := op.sb
	if sb.record.Host != "" {
		return op.adoptRemote()
	}
	if sb.record.ThrowAway {
		return op.remove() // The command that it was made for ended with the last daemon.
	}
	if err := errors.Join(op.log.Load(sb.name), op.observe()); err != nil {
		return err
	}
	if sb.machine == nil {
		return op.leases.Lapse(sb.name)
	}
	op.edit(func() { op.wake(sb) })
	return nil
}
