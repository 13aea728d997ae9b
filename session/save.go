package session

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"cohort/session/layout"
	"cohort/store"
	"cohort/vm/problem"
)

// deckRecord is the layout, and the count that keeps pane ids from being reused.
type deckRecord struct {
	Layout   layout.Layout `json:"layout"`
	LastPane layout.PaneID `json:"last_pane"`
}

const storedDeck store.Value[deckRecord] = "deck"

const (
	saveDelay = 500 * time.Millisecond
	// saveRate bounds how fast busy panes wear the disk, in bytes a second. A late
	// save loses nothing unless the host itself goes down, as guests keep the output.
	saveRate = 512 << 10
	// A save of largeSave bytes leaves several times as much garbage, which a quiet
	// daemon would keep for minutes. It is given back once settleTime has passed.
	largeSave  = 1 << 20
	settleTime = 2 * time.Second
)

// saveChanges stores the layout and the screens soon after they change.
func (m *Manager) saveChanges() {
	for {
		select {
		case <-m.unsaved:
		case <-m.ctx.Done():
			return
		}
		select {
		case <-time.After(saveDelay + time.Duration(m.lastSaved.Load())*time.Second/saveRate):
		case <-m.ctx.Done():
			return
		}
		// A failure that lasts is shown once, or it would fill the log.
		failing := m.saveFailure.Load() != nil
		if err := m.saveDeck(); !failing {
			m.Events.Report("", err)
		}
		if m.lastSaved.Load() >= largeSave {
			time.AfterFunc(settleTime, debug.FreeOSMemory)
		}
	}
}

// saveDeck makes the stored layout and panes match the session's.
func (m *Manager) saveDeck() error {
	m.saving.Lock()
	defer m.saving.Unlock()
	m.mu.Lock()
	deck := deckRecord{Layout: m.deck.Layout.Clone(), LastPane: m.deck.LastPane}
	panes := slices.DeleteFunc(m.allPanes(), func(p *pane) bool { return p.sandbox == nil })
	m.mu.Unlock()

	changed := slices.DeleteFunc(slices.Clone(panes), func(p *pane) bool { return !p.setUnsaved(false) })
	saved, err := saveAll(changed)
	if err == nil {
		err = m.db.Update(func(tx *store.Tx) error {
			gone := func(stored store.Pane) bool {
				return !slices.ContainsFunc(panes, func(p *pane) bool { return int(p.id) == stored.ID })
			}
			if err := replacePanes(tx, gone, saved); err != nil {
				return err
			}
			return storedDeck.Put(tx, deck)
		})
	}
	if err != nil {
		for _, p := range changed {
			p.setUnsaved(true)
		}
		failure := problem.New("cannot store the panes' screens: %w", err).Hint("They are safe while the daemon runs. Make room in %s", m.home.State)
		m.saveFailure.Store(&failure)
		poke(m.unsaved) // Quiet panes must be stored too, once there is room.
		return failure
	}
	m.saveFailure.Store(nil)
	var size int64
	for _, s := range saved {
		size += int64(len(s.screen))
	}
	m.lastSaved.Store(size)
	return nil
}

func saveAll(panes []*pane) (saved []savedPane, err error) {
	saved = make([]savedPane, len(panes))
	for i, p := range panes {
		if saved[i], err = p.save(); err != nil {
			return nil, err
		}
	}
	return saved, nil
}

// replacePanes deletes the stored panes that are gone, and then stores others.
func replacePanes(tx *store.Tx, gone func(store.Pane) bool, panes []savedPane) error {
	stored, err := store.Panes.List(tx, "")
	if err != nil {
		return err
	}
	for _, old := range stored {
		if !gone(old) {
			continue
		}
		if err := store.Panes.Delete(tx, strconv.Itoa(old.ID)); err != nil {
			return err
		}
		if err := store.Screens.Delete(tx, strconv.Itoa(old.ID)); err != nil {
			return err
		}
	}
	for _, p := range panes {
		if err := store.Panes.Put(tx, strconv.Itoa(p.ID), p.Pane); err != nil {
			return err
		}
		if err := store.Screens.Put(tx, strconv.Itoa(p.ID), p.screen); err != nil {
			return err
		}
	}
	return nil
}

// loadDeck reads the layout, and the panes of the sandboxes that are loaded.
func (m *Manager) loadDeck(tx *store.Tx) (err error) {
	if m.deck, _, err = storedDeck.Get(tx); err != nil {
		return err
	}
	stored, err := store.Panes.List(tx, "")
	if err != nil {
		return err
	}
	for _, record := range stored {
		m.deck.LastPane = max(m.deck.LastPane, layout.PaneID(record.ID))
		if sb := m.sandboxes[record.Sandbox]; sb != nil {
			m.installPanes(sb, []savedPane{{record, store.Screens.Get(tx, strconv.Itoa(record.ID))}})
		}
	}
	return nil
}

// installPanes puts saved panes into the session. One that has the id of a
// present pane takes over its place and size.
func (m *Manager) installPanes(sb *sandbox, saved []savedPane) {
	for _, s := range saved {
		p, err := s.revive(sb)
		if err != nil {
			m.Events.Report(sb.name, fmt.Errorf("the stored screen of pane %d cannot be read: %w", s.ID, err))
		}
		m.edit(func() {
			if old := m.panes[p.id]; old != nil {
				p.resize(old.size())
				close(old.closed)
			}
			m.insertPane(p, layout.Place{})
		})
		m.Events.Output(p.id, nil)
	}
}
