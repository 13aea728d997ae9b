package pane

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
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

// Load reads the layout and the panes of the sandboxes, and takes up the shells on
// the host. From then on each change is saved soon, until Work ends.
func (ps *Panes) Load() error {
	ps.byID, ps.unsaved = map[layout.PaneID]*pane{}, events.NewSignal()
	err := ps.DB.View(func(tx *store.Tx) (err error) {
		if ps.deck, _, err = storedDeck.Get(tx); err != nil {
			return err
		}
		stored, err := store.Panes.List(tx, "")
		for _, record := range stored {
			ps.deck.LastPane = max(ps.deck.LastPane, layout.PaneID(record.ID))
			if sb, err := ps.Sandboxes.Get(record.Sandbox); err == nil {
				ps.install(sb, store.SavedPane{Pane: record, Screen: store.Screens.Get(tx, strconv.Itoa(record.ID))})
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	ps.adoptHostPanes()
	ps.EditLayout(func(l *layout.Layout) {
		for _, id := range l.Panes() {
			if ps.byID[id] == nil {
				l.Remove(id)
			}
		}
	})
	ps.Work.Go(ps.saveChanges)
	return nil
}

// saveChanges stores the layout and the screens soon after they change.
func (ps *Panes) saveChanges() {
	for {
		select {
		case <-ps.unsaved:
		case <-ps.Work.Context().Done():
			return
		}
		if vm.Sleep(ps.Work.Context(), saveDelay+time.Duration(ps.lastSaved.Load())*time.Second/saveRate) != nil {
			return
		}
		// A failure that lasts is shown once, or it would fill the log.
		failing := ps.saveFailure.Load() != nil
		if err := ps.Save(); !failing {
			ps.Events.Report("", err)
		}
		if ps.lastSaved.Load() >= largeSave {
			time.AfterFunc(settleTime, debug.FreeOSMemory)
		}
	}
}

// Save makes the stored layout and panes match the session's.
func (ps *Panes) Save() error {
	ps.saving.Lock()
	defer ps.saving.Unlock()
	panes, deck := ps.all()
	changed := slices.DeleteFunc(slices.Clone(panes), func(p *pane) bool { return p.sandbox == nil || !p.unsaved.Swap(false) })
	saved, err := saveAll(changed)
	if err == nil {
		err = ps.DB.Update(func(tx *store.Tx) error {
			gone := func(stored store.Pane) bool {
				_, found := slices.BinarySearchFunc(panes, stored.ID, func(p *pane, id int) int { return cmp.Compare(int(p.id), id) })
				return !found
			}
			return cmp.Or(store.ReplacePanes(tx, gone, saved), storedDeck.Put(tx, deck))
		})
	}
	if err != nil {
		for _, p := range changed {
			p.unsaved.Store(true)
		}
		failure := problem.New("cannot store the panes' screens: %w", err).Hint("They are safe while the daemon runs. Make room in %s", ps.Home.State)
		ps.saveFailure.Store(&failure)
		ps.unsaved.Fire() // Quiet panes must be stored too, once there is room.
		return failure
	}
	ps.saveFailure.Store(nil)
	var size int64
	for _, s := range saved {
		size += int64(len(s.Screen))
	}
	ps.lastSaved.Store(size)
	return nil
}

func saveAll(panes []*pane) (saved []store.SavedPane, err error) {
	saved = make([]store.SavedPane, len(panes))
	for i, p := range panes {
		if saved[i], err = p.save(); err != nil {
			return nil, err
		}
	}
	return saved, nil
}

// WarnIfUnstored tells the caller if the latest save failed. That is no error, as
// a full disk is no reason to refuse a shell or to keep a program running.
func (ps *Panes) WarnIfUnstored(ctx context.Context, risk string) {
	if cause := ps.saveFailure.Load(); cause != nil {
		vm.ProgressOf(ctx)(vm.Step{Warning: true, Text: fmt.Sprintf("Until it can be stored, %s: %s", risk, problem.Text(*cause))})
	}
}

// install puts a saved pane into the session. If a present pane has its id, it takes over that one's place and size.
func (ps *Panes) install(sb *sandbox.Sandbox, saved store.SavedPane) {
	p, err := revive(saved, sb)
	if err != nil {
		ps.Events.Report(sb.Name, fmt.Errorf("the stored screen of pane %d cannot be read: %w", p.id, err))
	}
	if old, err := ps.get(p.id); err == nil {
		p.resize(old.size())
	}
	ps.edit(func() {
		if old := ps.byID[p.id]; old != nil {
			close(old.closed)
		}
		ps.insert(p, layout.Place{})
	})
	ps.Events.Output(p.id, nil)
}

// Copy implements sandbox.Screens.
func (ps *Panes) Copy(sb *sandbox.Sandbox) ([]store.SavedPane, error) { return saveAll(ps.of(sb)) }

// Blank implements sandbox.Screens. Shells and agents outlast a reset, and commands do not.
func (ps *Panes) Blank(sb *sandbox.Sandbox) (blanks []store.SavedPane) {
	for _, p := range ps.Of(sb) {
		blank := store.Pane{ID: int(p.ID), Sandbox: sb.Name}
		if p.Agent != "" {
			blank.Agent = &store.AgentRun{}
		}
		if len(p.Command) == 0 {
			blanks = append(blanks, store.SavedPane{Pane: blank})
		}
	}
	return blanks
}

// Renumber implements sandbox.Screens.
func (ps *Panes) Renumber(panes []store.SavedPane, fork *sandbox.Sandbox) error {
	first, err := ps.reserveIDs(len(panes))
	for i := range panes {
		panes[i].ID, panes[i].Sandbox = int(first)+i, fork.Name
	}
	return err
}

// Replace implements sandbox.Screens.
func (ps *Panes) Replace(sb *sandbox.Sandbox, panes []store.SavedPane, commit func() error) error {
	ps.saving.Lock() // Else the old screens could be saved over the new ones.
	defer ps.saving.Unlock()
	if err := commit(); err != nil {
		return err
	}
	old := ps.of(sb)
	for _, saved := range panes {
		ps.install(sb, saved)
	}
	ps.drop(old...)
	return nil
}
