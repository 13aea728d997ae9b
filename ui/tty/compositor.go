package tty

import (
	"image"
	"strings"
	"time"
	"unicode"

	"github.com/charmbracelet/colorprofile"

	"cohort/session/layout"
	"cohort/session/term"
)

// A pane is drawn the moment it changes, until it has changed burstFrames times
// in a row; then once every framePeriod. Each pane has its own allowance, and a
// key renews that of the focused one, so a flood delays no echo.
const (
	framePeriod = 16 * time.Millisecond
	burstFrames = 3
)

// grid is a rectangle of cells, row after row.
type grid struct {
	cells []term.Cell
	cols  int
}

func newGrid(size image.Point) grid {
	g := grid{make([]term.Cell, size.X*size.Y), size.X}
	fill(g.cells, term.Blank)
	return g
}

func (g grid) row(y int) []term.Cell { return g.cells[y*g.cols:][:g.cols] }

// compositor turns scenes into the bytes that change a terminal from one to the
// next. update brings layers up to date and marks rows, and flush stacks the
// marked rows and paints what differs.
type compositor struct {
	bounds image.Rectangle
	layers []*layer
	cursor *image.Point
	dirty  []bool // by row
	want   grid
	putOff []layout.PaneID // by the last update
	painter
}

// layer is a Layer with its cells.
type layer struct {
	Layer
	grid
	lines   []string // of Text, as grid has them
	fresh   bool     // Layer has changed since grid was filled
	changed int      // rows changed since the last flush

	// The rest is what was last seen of a live pane.
	screen    *term.Screen
	version   uint64
	stamps    []uint64
	cursor    term.Cursor
	heldUntil time.Time
	motion    bool
	releases  bool
	due       time.Time // when its allowance is whole again
	// read is readScreen, bound once so that a frame allocates nothing.
	read func(*term.Screen)
}

func newCompositor(profile colorprofile.Profile, erasesInColor bool) *compositor {
	return &compositor{painter: painter{profile: profile, erasesInColor: erasesInColor}}
}

func (c *compositor) resize(cols, rows int) {
	c.bounds = image.Rect(0, 0, cols, rows)
	c.want, c.dirty = newGrid(c.bounds.Size()), make([]bool, rows)
	c.forget(c.bounds.Size())
	c.mark(c.bounds)
}

func (c *compositor) mark(area image.Rectangle) {
	area = area.Intersect(c.bounds)
	for y := area.Min.Y; y < area.Max.Y; y++ {
		c.dirty[y] = true
	}
}

func (c *compositor) show(scene Scene) {
	old := c.layers
	c.layers, c.cursor = make([]*layer, len(scene.Layers)), scene.Cursor
	for i, next := range scene.Layers {
		if next.Area.Empty() {
			next.Area = image.Rectangle{}
		}
		if i < len(old) && old[i].fits(next) {
			c.layers[i], old[i] = old[i], nil
		} else {
			c.layers[i] = c.newLayer(next.Area)
		}
		c.layers[i].Layer, c.layers[i].fresh = next, true
	}
	for _, gone := range old {
		if gone != nil {
			c.mark(gone.Area)
		}
	}
}

func (l *layer) fits(next Layer) bool {
	return l.Area == next.Area && l.Dim == next.Dim &&
		(l.Screen == nil) == (next.Screen == nil) && (l.Cells == nil) == (next.Cells == nil)
}

func (c *compositor) newLayer(area image.Rectangle) *layer {
	l := &layer{grid: newGrid(area.Size()), lines: make([]string, area.Dy()), stamps: make([]uint64, area.Dy())}
	l.read = func(s *term.Screen) { c.readScreen(l, s) }
	c.mark(area)
	return l
}

// update reads the layers, and returns when to do so again if nothing else
// happens. That is zero unless a pane's changes were put off.
func (c *compositor) update(now time.Time, typed bool) (again time.Time) {
	c.putOff = c.putOff[:0]
	for _, l := range c.layers {
		if l.Screen == nil {
			c.readStatic(l)
			continue
		}
		if typed && l.Focused {
			l.due = time.Time{}
		}
		next := l.due.Add(-(burstFrames - 1) * framePeriod)
		if l.fresh || !next.After(now) {
			version := l.version
			l.Screen(l.read)
			if l.version != version {
				l.due = latest(l.due, now).Add(framePeriod)
				if limit := now.Add(burstFrames * framePeriod); l.due.After(limit) {
					l.due = limit
				}
			}
			l.fresh, next = false, l.heldUntil
		} else {
			c.putOff = append(c.putOff, l.Pane)
		}
		if next.After(now) && (again.IsZero() || next.Before(again)) {
			again = next
		}
	}
	return again
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// readStatic fills a layer of Text or Cells.
func (c *compositor) readStatic(l *layer) {
	if !l.fresh {
		return
	}
	l.fresh = false
	text := l.Text
	for y := range l.Area.Dy() {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		switch row := l.row(y); {
		case y < len(l.Cells):
			fill(row[copy(row, l.Cells[y]):], term.Blank)
		case l.Cells == nil && line == l.lines[y]:
			continue
		case l.Cells == nil && y > 0 && line == l.lines[y-1]: // as most rows of a frame are
			l.lines[y] = l.lines[y-1]
			copy(row, l.row(y-1))
		default:
			l.lines[y] = strings.Clone(line)
			fillText(row, line)
		}
		c.finishRow(l, y)
	}
}

// readScreen copies the rows of a pane that have changed. It runs under the
// pane's lock.
func (c *compositor) readScreen(l *layer, s *term.Screen) {
	if s != l.screen {
		l.screen = s
		clear(l.stamps)
	} else if s.Version() == l.version && l.heldUntil.IsZero() {
		return
	}
	frame := s.Frame()
	l.version, l.cursor, l.heldUntil = s.Version(), frame.Cursor, frame.HeldUntil
	l.motion, l.releases = s.WantsMotion(), s.WantsReleases()

	// A client that is smaller than the pane sees the part with the cursor.
	_, rows := s.Size()
	top := max(l.cursor.Y+1-len(l.stamps), 0)
	l.cursor.Y -= top
	for y, had := range l.stamps {
		const padding = ^uint64(0)
		switch {
		case top+y < rows && frame.Stamp(top+y) != had:
			l.stamps[y] = frame.Stamp(top + y)
			frame.Row(top+y, l.row(y))
		case top+y >= rows && had != padding:
			l.stamps[y] = padding
			fill(l.row(y), term.Blank)
		default:
			continue
		}
		c.finishRow(l, y)
	}
}

// finishRow makes a layer's new row ready for stacking.
func (c *compositor) finishRow(l *layer, y int) {
	row := l.row(y)
	if l.Dim {
		for x := range row {
			row[x].Style.Attr = row[x].Style.Attr&^term.Bold | term.Faint
		}
	}
	// The terminal could attach these to the border on their left.
	if r := row[0].Rune; r > unicode.MaxLatin1 && unicode.In(r, unicode.Mc, unicode.Sk) {
		row[0].Rune, row[0].Cluster = unicode.ReplacementChar, term.Text{}
	}
	l.changed++
	if y += l.Area.Min.Y; y >= 0 && y < len(c.dirty) {
		c.dirty[y] = true
	}
}

// stack works out row y of the terminal.
func (c *compositor) stack(y int) {
	row := c.want.row(y)
	covered := 0 // the columns up to here are filled
	for _, l := range c.layers {
		area := l.Area.Intersect(c.bounds)
		if y < area.Min.Y || y >= area.Max.Y {
			continue
		}
		fill(row[covered:max(covered, area.Min.X)], term.Blank)
		copy(row[area.Min.X:area.Max.X], l.row(y - l.Area.Min.Y)[area.Min.X-l.Area.Min.X:])
		covered = max(covered, area.Max.X)
		separate(row[:covered], area.Min.X)
		separate(row[:covered], area.Max.X)
	}
	fill(row[covered:], term.Blank)
}

// separate blanks the halves of wide characters at an edge before column x.
func separate(row []term.Cell, x int) {
	if x > 0 && row[x-1].Width == 2 {
		row[x-1] = term.Cell{Rune: ' ', Width: 1, Style: row[x-1].Style}
	}
	if x < len(row) && row[x].Width == 0 {
		row[x] = term.Cell{Rune: ' ', Width: 1, Style: row[x].Style}
	}
}

// flush appends the bytes that bring the terminal up to date.
func (c *compositor) flush(out []byte, features uint32) []byte {
	c.begin(out)
	for y, dirty := range c.dirty {
		if dirty {
			c.stack(y)
		}
	}
	var modes inputModes
	for _, l := range c.layers {
		if l.changed >= minScrollRows && (l.Screen != nil || l.Cells != nil) {
			c.mark(c.scroll(c.want, l.Area.Intersect(c.bounds), features&hasSideMargins != 0))
		}
		l.changed = 0
		modes.motion = modes.motion || l.motion
		modes.releases = modes.releases || l.releases && l.Focused
	}
	for y, dirty := range c.dirty {
		if dirty {
			c.paintRow(y, c.want.row(y))
		}
	}
	clear(c.dirty)
	c.setModes(modes)
	return c.end(c.findCursor(), features&answered == 0 || features&hasSync != 0)
}

// findCursor returns the cursor to show, in the terminal's coordinates.
func (c *compositor) findCursor() (cursor term.Cursor) {
	var at image.Point
	for _, l := range c.layers {
		if l.Focused && l.Screen != nil {
			cursor, at = l.cursor, l.Area.Min.Add(image.Pt(l.cursor.X, l.cursor.Y))
			cursor.Visible = cursor.Visible && at.In(l.Area)
		} else if at.In(l.Area) {
			cursor.Visible = false
		}
	}
	if c.cursor != nil {
		cursor, at = term.Cursor{Visible: true}, *c.cursor
	}
	cursor.X, cursor.Y, cursor.Visible = at.X, at.Y, cursor.Visible && at.In(c.bounds)
	return cursor
}
