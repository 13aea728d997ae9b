package layout

import (
	"image"
	"math"
	"slices"
)

// Window is one screenful of panes.
type Window struct {
	// Name is empty until the user gives one, unless the window is for a group of tasks.
	Name      string `json:"name,omitempty"`
	Root      Node   `json:"root"`
	Focus     PaneID `json:"focus"`
	LastFocus PaneID `json:"last_focus,omitempty"`
	// Zoomed shows the focused pane alone.
	Zoomed bool `json:"zoomed,omitempty"`
	// SyncInput sends what is typed to every pane.
	SyncInput bool `json:"sync_input,omitempty"`
	// Preset is the arrangement that was chosen last. It is kept up as panes
	// come and go, until the user splits or resizes by hand.
	Preset Preset `json:"preset,omitempty"`
	ByHand bool   `json:"by_hand,omitempty"`
}

// Preset is an arrangement that works for any number of panes.
type Preset int

// The presets, which are tmux's. Their numbers are stored.
const (
	Tiled Preset = iota
	EvenHorizontal
	EvenVertical
	MainHorizontal
	MainVertical
	presetCount
)

// Next returns the preset after p, wrapping round.
func (p Preset) Next() Preset { return (p + 1) % presetCount }

// Panes lists the window's panes in the order of its splits.
func (w *Window) Panes() []PaneID {
	var ids []PaneID
	for _, leaf := range w.Root.leaves() {
		ids = append(ids, leaf.Pane)
	}
	return ids
}

// Arrange lays the panes out anew.
func (w *Window) Arrange(p Preset) {
	w.Root, w.Preset, w.ByHand, w.Zoomed = p.tree(w.Panes()), p, false, false
}

// Swap exchanges the places of two of the window's panes.
func (w *Window) Swap(a, b PaneID) {
	if x, y := w.Root.leaf(a), w.Root.leaf(b); x != nil && y != nil {
		x.Pane, y.Pane = b, a
	}
}

// Rotate moves every pane n places on. The focus keeps its place on the screen.
func (w *Window) Rotate(n int) {
	ids := w.Panes()
	for _, leaf := range w.Root.leaves() {
		leaf.Pane = Step(ids, leaf.Pane, -n)
	}
	w.focus(Step(ids, w.Focus, -n))
}

func (w *Window) focus(id PaneID) {
	if id != w.Focus {
		w.LastFocus, w.Focus, w.Zoomed = w.Focus, id, false
	}
}

func (w *Window) split(old, added PaneID, axis Axis) {
	leaf := w.Root.leaf(old)
	*leaf = Node{Weight: leaf.Weight, Axis: axis, Children: []Node{{Pane: old, Weight: 1}, {Pane: added, Weight: 1}}}
	w.Root.flatten()
	w.ByHand, w.Zoomed = true, false
}

// tile adds a pane without undoing what the user has arranged.
func (w *Window) tile(id PaneID) {
	if !w.ByHand {
		w.Root = w.Preset.tree(append(w.Panes(), id))
		return
	}
	largest := slices.MaxFunc(w.Root.tiles(image.Rect(0, 0, 200, 50)), func(a, b Tile) int {
		return a.Dx()*a.Dy() - b.Dx()*b.Dy()
	})
	axis := Stacked
	if largest.Dx() > 3*largest.Dy() {
		axis = SideBySide
	}
	zoomed := w.Zoomed
	w.split(largest.Pane, id, axis)
	w.Zoomed = zoomed
}

// remove takes out a pane that is not the only one.
func (w *Window) remove(id PaneID) {
	if w.Focus == id {
		w.Focus, w.Zoomed = w.LastFocus, false
		if w.Focus == 0 {
			w.Focus = Step(w.Panes(), id, -1)
		}
	}
	if w.LastFocus == id || w.LastFocus == w.Focus {
		w.LastFocus = 0
	}
	w.Root.remove(id)
	w.Root.flatten()
	if !w.ByHand {
		w.Root = w.Preset.tree(w.Panes())
	}
}

func (p Preset) tree(ids []PaneID) Node {
	var root Node
	switch {
	case p == EvenHorizontal || len(ids) == 1:
		root = evenly(SideBySide, ids)
	case p == EvenVertical:
		root = evenly(Stacked, ids)
	case p == MainHorizontal:
		root = Node{Axis: Stacked, Children: []Node{{Pane: ids[0], Weight: 1.5}, evenly(SideBySide, ids[1:])}}
	case p == MainVertical:
		root = Node{Axis: SideBySide, Children: []Node{{Pane: ids[0], Weight: 1.5}, evenly(Stacked, ids[1:])}}
	default:
		root.Axis = Stacked
		for row := range slices.Chunk(ids, int(math.Ceil(math.Sqrt(float64(len(ids)))))) {
			root.Children = append(root.Children, evenly(SideBySide, row))
		}
	}
	root.Weight = 1
	root.flatten()
	return root
}

func evenly(axis Axis, ids []PaneID) Node {
	n := Node{Axis: axis, Weight: 1}
	for _, id := range ids {
		n.Children = append(n.Children, Node{Pane: id, Weight: 1})
	}
	return n
}
