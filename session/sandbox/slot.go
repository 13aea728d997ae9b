package sandbox

import "sync"

// A Slot is a part's own value on each Sandbox. Only whoever has the Slot can
// reach the value, which lasts as long as the Sandbox.
type Slot[T any] = slot[*Sandbox, T]

// A ConnSlot is a Slot on each Conn.
type ConnSlot[T any] = slot[*Conn, T]

type slot[H interface{ values() *sync.Map }, T any] struct {
	_ byte // A slot is known by its address, which an empty struct may share.
}

func (sb *Sandbox) values() *sync.Map { return &sb.slots }

func (c *Conn) values() *sync.Map {
	if c == nil {
		return &sync.Map{}
	}
	return &c.slots
}

// Get returns the zero value until Set is called, and for a nil Conn.
func (s *slot[H, T]) Get(h H) T {
	stored, _ := h.values().Load(s)
	value, _ := stored.(T)
	return value
}

// Set replaces the value.
func (s *slot[H, T]) Set(h H, value T) { h.values().Store(s, value) }

// GetOrSet sets the value unless there is one, and returns the one that holds.
func (s *slot[H, T]) GetOrSet(h H, value T) T {
	stored, _ := h.values().LoadOrStore(s, value)
	return stored.(T)
}
