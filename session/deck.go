package session

import "cohort/session/events"

// What the deck still calls by the names that it had in this package.
type (
	Notice    = events.Notice
	PaneEvent = events.PaneEvent
	Watcher   = events.Subscriber
)

func (m *Manager) Watch() *Watcher   { return m.Events.Watch() }
func (m *Manager) Observe() *Watcher { return m.Events.Observe() }
func (m *Manager) Dismiss(id int)    { m.Events.Dismiss(id) }
