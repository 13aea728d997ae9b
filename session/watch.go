package session

import (
	"context"
	"os"
	"slices"
	"sync"

	"cohort/session/layout"
	"cohort/session/term"
)

// Client is a terminal that has been handed over to show the deck.
type Client struct {
	Terminal *os.File
	Env      []string
	Dir      string
	Resized  <-chan struct{}
	ReadOnly bool
	// Focus is the pane that the user asked for, or 0.
	Focus layout.PaneID
}

// PaneEvent is something that a pane's program asked of its terminal.
type PaneEvent struct {
	Pane layout.PaneID
	term.Event
}

// maxPendingEvents bounds what a frozen client can have waiting.
const maxPendingEvents = 32

// Watcher hears of changes. Signals merge, so a slow watcher holds up nobody.
type Watcher struct {
	// Changed fires when State or Decisions would give a new result.
	Changed chan struct{}
	// Output fires when any screen has changed.
	Output chan struct{}

	audience *audience
	person   bool
	events   []PaneEvent // guarded by audience.mu
}

// audience is the set of watchers. Its lock is a leaf: any other may be held.
type audience struct {
	mu       sync.Mutex
	watchers []*Watcher
	// attendance serializes the calls of setAttended, which may call changed.
	attendance  sync.Mutex
	people      int
	setAttended func(bool)
}

// Watch returns a watcher for a person who is looking at the deck, and who can
// therefore be asked about a connection.
func (m *Manager) Watch() *Watcher { return m.audience.join(true) }

// Observe returns a watcher for someone who only looks: it gets no events, and
// no connection is held for its answer.
func (m *Manager) Observe() *Watcher { return m.audience.join(false) }

func (a *audience) join(person bool) *Watcher {
	w := &Watcher{Changed: make(chan struct{}, 1), Output: make(chan struct{}, 1), audience: a, person: person}
	a.mu.Lock()
	a.watchers = append(a.watchers, w)
	a.mu.Unlock()
	if person {
		a.count(+1)
	}
	return w
}

// Close ends the watch. Call it once.
func (w *Watcher) Close() {
	a := w.audience
	a.mu.Lock()
	a.watchers = slices.DeleteFunc(a.watchers, func(other *Watcher) bool { return other == w })
	a.mu.Unlock()
	if w.person {
		a.count(-1)
	}
}

func (a *audience) count(change int) {
	a.attendance.Lock()
	defer a.attendance.Unlock()
	a.people += change
	a.setAttended(a.people > 0)
}

// TakeEvents returns the events since the last call. Output fires for them.
func (w *Watcher) TakeEvents() []PaneEvent {
	w.audience.mu.Lock()
	defer w.audience.mu.Unlock()
	events := w.events
	w.events = nil
	return events
}

func (a *audience) changed() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.watchers {
		poke(w.Changed)
	}
}

func (a *audience) output(pane layout.PaneID, events []term.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.watchers {
		for _, event := range events {
			if w.person && len(w.events) < maxPendingEvents {
				w.events = append(w.events, PaneEvent{pane, event})
			}
		}
		poke(w.Output)
	}
}

func poke(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// await calls done after each change, until it returns true or an error.
func (m *Manager) await(ctx context.Context, done func() (bool, error)) error {
	w := m.Observe()
	defer w.Close()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-w.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// edit changes what State shows, and tells the watchers.
func (m *Manager) edit(change func()) {
	defer m.audience.changed()
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}
