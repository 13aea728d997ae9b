// Package layout arranges panes in windows. It is plain data that encodes as
// JSON: its holder does the locking and the storing, and no goroutine runs.
//
// A layout holds proportions, never sizes, so that terminals of different
// sizes can show the same one.
package layout

import "slices"

// PaneID names a pane. IDs are positive: 0 means no pane.
type PaneID int

// WindowCapacity is how many panes are tiled in a window before a new one opens.
const WindowCapacity = 16

// Layout is a list of windows, none of them empty. The zero value has none.
type Layout struct {
	Windows []Window `json:"windows,omitempty"`
	// Current and Last index Windows: the one shown, and the one shown before it.
	Current int `json:"current,omitempty"`
	Last    int `json:"last,omitempty"`
}

// Place says where a new pane goes. The zero value tiles it into the current
// window, or into a new one when that is full.
type Place struct {
	// Split is the pane that gives up half of its room, along Axis.
	Split PaneID `json:"split,omitempty"`
	Axis  Axis   `json:"axis,omitempty"`
	// With is a pane whose window the new one is tiled into.
	With      PaneID `json:"with,omitempty"`
	NewWindow bool   `json:"new_window,omitempty"`
	// Name is for the window, if that is new.
	Name string `json:"name,omitempty"`
	// Focus makes the new pane the focused one, and its window the current one.
	Focus bool `json:"focus,omitempty"`
}

// Clone returns a copy that shares nothing with l.
func (l Layout) Clone() Layout {
	l.Windows = slices.Clone(l.Windows)
	for i := range l.Windows {
		l.Windows[i].Root = l.Windows[i].Root.clone()
	}
	return l
}

// Panes lists every pane, window by window.
func (l Layout) Panes() []PaneID {
	var ids []PaneID
	for i := range l.Windows {
		ids = append(ids, l.Windows[i].Panes()...)
	}
	return ids
}

// Window returns the current window, or nil if there is none.
func (l Layout) Window() *Window {
	if len(l.Windows) == 0 {
		return nil
	}
	return &l.Windows[l.Current]
}

// Focused returns the focused pane of the current window, or 0.
func (l Layout) Focused() PaneID {
	if w := l.Window(); w != nil {
		return w.Focus
	}
	return 0
}

// IndexOf returns the index of the window that holds the pane, or -1.
func (l Layout) IndexOf(id PaneID) int {
	return slices.IndexFunc(l.Windows, func(w Window) bool { return w.Root.contains(id) })
}

// Add puts a pane into the layout, unless it is there already. If the pane to
// split has gone in the meantime, the new one is tiled.
func (l *Layout) Add(id PaneID, at Place) {
	if id <= 0 || l.IndexOf(id) >= 0 {
		return
	}
	split, current := l.IndexOf(at.Split), l.Window()
	if with := l.IndexOf(at.With); with >= 0 {
		current = &l.Windows[with]
	}
	switch {
	case split >= 0 && !at.NewWindow:
		l.Windows[split].split(at.Split, id, at.Axis)
	case current != nil && !at.NewWindow && len(current.Panes()) < WindowCapacity:
		current.tile(id)
	case current != nil && !at.NewWindow && len(l.Windows[len(l.Windows)-1].Panes()) < WindowCapacity:
		l.Windows[len(l.Windows)-1].tile(id)
	default:
		l.Windows = append(l.Windows, Window{Name: at.Name, Root: Node{Pane: id, Weight: 1}, Focus: id})
	}
	if at.Focus {
		l.Focus(id)
	}
}

// Remove takes a pane out, and its window too if that is left empty.
func (l *Layout) Remove(id PaneID) {
	i := l.IndexOf(id)
	if i < 0 {
		return
	}
	if l.Windows[i].Root.Pane != id {
		l.Windows[i].remove(id)
		return
	}
	l.Windows = slices.Delete(l.Windows, i, i+1)
	if l.Current == i {
		l.Current = l.Last
	}
	for _, index := range []*int{&l.Current, &l.Last} {
		if *index >= i && *index > 0 {
			*index--
		}
	}
}

// Focus shows the pane's window and focuses the pane.
func (l *Layout) Focus(id PaneID) {
	if i := l.IndexOf(id); i >= 0 {
		l.Select(i)
		l.Windows[i].focus(id)
	}
}

// Select shows the window with the given index, if there is one.
func (l *Layout) Select(index int) {
	if index >= 0 && index < len(l.Windows) && index != l.Current {
		l.Last, l.Current = l.Current, index
	}
}

// Break moves a pane that has neighbours into a window of its own.
func (l *Layout) Break(id PaneID) {
	if i := l.IndexOf(id); i >= 0 && l.Windows[i].Root.Pane != id {
		l.Move(id, Place{NewWindow: true, Focus: true})
	}
}

// Move takes a pane from where it is to another place, unless that is beside itself.
func (l *Layout) Move(id PaneID, to Place) {
	if l.IndexOf(id) >= 0 && id != to.Split && id != to.With {
		l.Remove(id)
		l.Add(id, to)
	}
}

// Step returns the item n places after the given one, wrapping at both ends.
func Step[T comparable](items []T, from T, n int) T {
	if len(items) == 0 {
		return from
	}
	i := (max(slices.Index(items, from), 0) + n) % len(items)
	return items[(i+len(items))%len(items)]
}
