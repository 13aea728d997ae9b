package layout

import (
	"image"
	"math"
)

// MinSize is the least width and height that a pane is given, while there is
// room: one cell and a border around it.
const MinSize = 3

// Tile is a pane's place on a screen, its border included.
type Tile struct {
	Pane PaneID
	image.Rectangle
}

// Direction is a side of a pane.
type Direction int

// The directions.
const (
	Left Direction = iota
	Right
	Up
	Down
)

func (d Direction) axis() Axis {
	if d == Left || d == Right {
		return SideBySide
	}
	return Stacked
}

func (d Direction) forward() bool { return d == Right || d == Down }

func (d Direction) opposite() Direction { return d ^ 1 }

func (a Axis) across() Axis { return a ^ 1 }

// span returns where r starts and ends along the axis.
func (a Axis) span(r image.Rectangle) (from, to int) {
	if a == SideBySide {
		return r.Min.X, r.Max.X
	}
	return r.Min.Y, r.Max.Y
}

// Tiles divides area exactly among the panes that show. Where area is too
// small for them all, some tiles are empty.
func (w *Window) Tiles(area image.Rectangle) []Tile {
	if w.Zoomed {
		return []Tile{{w.Focus, area}}
	}
	return w.Root.tiles(area)
}

func (n *Node) tiles(area image.Rectangle) []Tile {
	if len(n.Children) == 0 {
		return []Tile{{n.Pane, area}}
	}
	var all []Tile
	for i, part := range n.divide(area) {
		all = append(all, n.Children[i].tiles(part)...)
	}
	return all
}

// divide gives each child its part of area.
func (n *Node) divide(area image.Rectangle) []image.Rectangle {
	start, end := n.Axis.span(area)
	parts := make([]image.Rectangle, len(n.Children))
	total, reserved := n.childWeight(), n.least(n.Axis)
	fits := reserved <= end-start
	from, weight := start, 0.0
	for i, c := range n.Children {
		weight += c.Weight
		to := start + int(math.Round(weight/total*float64(end-start)))
		if fits {
			least := c.least(n.Axis)
			reserved -= least
			to = min(max(to, from+least), end-reserved)
		}
		parts[i] = area
		if n.Axis == SideBySide {
			parts[i].Min.X, parts[i].Max.X = from, to
		} else {
			parts[i].Min.Y, parts[i].Max.Y = from, to
		}
		from = to
	}
	return parts
}

// least returns the room along an axis that gives every pane under n MinSize.
func (n *Node) least(axis Axis) int {
	room := 0
	for _, c := range n.Children {
		if n.Axis == axis {
			room += c.least(axis)
		} else {
			room = max(room, c.least(axis))
		}
	}
	return max(room, MinSize)
}

// Neighbor returns the pane on one side of the focused one, wrapping round at
// the edge of area. Of several it prefers the one that had the focus last.
func (w *Window) Neighbor(area image.Rectangle, d Direction) PaneID {
	tiles := w.Root.tiles(area)
	var focused image.Rectangle
	for _, t := range tiles {
		if t.Pane == w.Focus {
			focused = t.Rectangle
		}
	}
	edge := d.edge(focused)
	if edge == d.edge(area) {
		edge = d.opposite().edge(area)
	}
	from, to := d.axis().across().span(focused)
	best, longest := w.Focus, 0
	for _, t := range tiles {
		a, b := d.axis().across().span(t.Rectangle)
		shared := min(to, b) - max(from, a)
		if shared <= 0 || d.opposite().edge(t.Rectangle) != edge {
			continue
		}
		if t.Pane == w.LastFocus {
			return t.Pane
		}
		if shared > longest {
			best, longest = t.Pane, shared
		}
	}
	return best
}

func (d Direction) edge(r image.Rectangle) int {
	from, to := d.axis().span(r)
	if d.forward() {
		return to
	}
	return from
}

// Resize moves a border of the focused pane in direction d, as tmux does: the
// right or bottom one, unless that is the edge of the window.
func (w *Window) Resize(area image.Rectangle, d Direction, cells int) {
	side := d
	if !d.forward() {
		side, cells = d.opposite(), -cells
	}
	if !w.MoveBorder(area, w.Focus, side, cells) {
		w.MoveBorder(area, w.Focus, side.opposite(), cells)
	}
}

// MoveBorder moves one side of a pane right or down by cells, or left or up if
// that is negative, as far as there is room. It reports whether that side
// borders on another pane.
func (w *Window) MoveBorder(area image.Rectangle, id PaneID, side Direction, cells int) bool {
	if !w.Root.moveBorder(area, id, side, cells) {
		return false
	}
	w.ByHand, w.Zoomed = true, false
	return true
}

func (n *Node) moveBorder(area image.Rectangle, id PaneID, side Direction, cells int) bool {
	i := n.childHolding(id)
	if i < 0 {
		return false
	}
	parts := n.divide(area)
	if n.Children[i].moveBorder(parts[i], id, side, cells) {
		return true
	}
	if !side.forward() {
		i--
	}
	if n.Axis != side.axis() || i < 0 || i+1 == len(n.Children) {
		return false
	}
	if from, to := n.Axis.span(area); to-from < n.least(n.Axis) {
		return true
	}
	for j, part := range parts {
		from, to := n.Axis.span(part)
		n.Children[j].Weight = float64(to - from)
	}
	before, after := &n.Children[i], &n.Children[i+1]
	shift := max(float64(cells), float64(before.least(n.Axis))-before.Weight)
	shift = min(shift, after.Weight-float64(after.least(n.Axis)))
	before.Weight += shift
	after.Weight -= shift
	return true
}
