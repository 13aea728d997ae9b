package term

import (
	"bytes"
	"maps"
	"time"
	"unicode/utf8"
)

// holdTime is how long a synchronized frame may hide the screen's changes.
const holdTime = time.Second

// Cell is one column of a line, free of the Screen that it came from. Cells
// that are equal look the same.
type Cell struct {
	Rune    rune  // the first code point; a space if the cell is empty
	Width   int32 // 1 or 2, and 0 for the right half of a wide character
	Style   Style
	Cluster Text // all the code points, if there are several
	Link    Text // the target of a hyperlink, as the program gave it
}

// Blank is an empty, plain cell.
var Blank = Cell{Rune: ' ', Width: 1}

// AppendText appends what the cell shows: nothing for a right half.
func (c *Cell) AppendText(b []byte) []byte {
	switch {
	case c.Width == 0:
		return b
	case c.Cluster != (Text{}):
		return append(b, c.Cluster.String()...)
	}
	return utf8.AppendRune(b, c.Rune)
}

// Cursor is the place of the cursor on the screen, and its look.
type Cursor struct {
	X, Y    int
	Visible bool
	Shape   int   // as in DECSCUSR; 0 is the user's own
	Color   Color // zero for the user's own
}

// Cursor returns the cursor as it is now.
func (s *Screen) Cursor() Cursor {
	return Cursor{s.Cur.X, s.Cur.Y, s.Modes&modeCursorVisible != 0, s.Shape, s.Palette[slotCursor]}
}

// Frame is what a screen shows: its rows as they are, or the last whole frame
// while the program draws the next. It is valid until the screen changes.
type Frame struct {
	Cursor Cursor
	// HeldUntil is when an unfinished frame will show anyway; zero if none waits.
	HeldUntil time.Time

	screen *Screen
	grid   *grid
}

// Frame returns what to show now.
func (s *Screen) Frame() Frame {
	if s.Holding() {
		return Frame{s.heldCursor, s.heldUntil, s, &s.held}
	}
	return Frame{Cursor: s.Cursor(), screen: s, grid: s.grid}
}

// Stamp identifies the content of row y. Rows of one Screen that had the same
// stamp, at any place or time, look the same. It is never zero.
func (f *Frame) Stamp(y int) uint64 { return f.grid.row(y).stamp ^ f.screen.recolor<<48 }

// Row fills dst with row y, cropped or padded.
func (f *Frame) Row(y int, dst []Cell) { f.screen.export(dst, f.grid.row(y), &f.screen.tables) }

// Holding reports whether the program is inside a synchronized frame that has
// not yet taken too long. Frame then gives the one before, so a program that is
// always inside one is shown all the same.
func (s *Screen) Holding() bool { return s.Modes&modeSync != 0 && time.Now().Before(s.heldUntil) }

// beginFrame keeps a copy of the screen, as a synchronized frame starts.
func (s *Screen) beginFrame() {
	if s.held.rows == nil {
		s.held = s.newGrid()
	}
	s.held.top = s.grid.top
	for i := range s.held.rows {
		if from, to := &s.grid.rows[i], &s.held.rows[i]; from.stamp != to.stamp {
			copy(to.cells, from.cells[:max(from.used, to.used)])
			to.used, to.stamp, to.wrapped = from.used, from.stamp, from.wrapped
		}
	}
	s.heldCursor, s.heldUntil = s.Cursor(), time.Now().Add(holdTime)
}

func (s *Screen) export(dst []Cell, r *row, t *tables) {
	empty := Blank
	empty.Style = s.shown(Style{})
	out, current := empty, cell(0)
	cells := r.cells[:min(r.used, len(dst))]
	for x, c := range cells {
		if c.blank() != current {
			p := t.pen(c)
			out.Style, out.Link, current = s.shown(p.Style), p.link, c.blank()
		}
		d := &dst[x]
		*d = out
		switch {
		case c&textBits == 0:
		case c&isTail != 0:
			d.Rune, d.Width = 0, 0
		case c&isWide != 0 && x+1 == len(dst):
		case c&isCluster != 0:
			d.Cluster, d.Width = t.clusters[c&codeBits], 1+int32(c&isWide/isWide)
			d.Rune, _ = utf8.DecodeRuneInString(d.Cluster.String())
		default:
			d.Rune, d.Width = rune(c&codeBits), 1+int32(c&isWide/isWide)
		}
	}
	for x := len(cells); x < len(dst); x++ {
		dst[x] = empty
	}
}

// shown applies reverse video and the program's own palette.
func (s *Screen) shown(st Style) Style {
	if s.Modes&modeReverseVideo != 0 {
		st.Attr ^= Reverse
	}
	if len(s.Palette) > 0 {
		st.Fg, st.Bg = s.redefined(st.Fg, slotForeground), s.redefined(st.Bg, slotBackground)
	}
	return st
}

func (s *Screen) redefined(c Color, slot int) Color {
	if c != 0 {
		slot = int(c & 0xff)
	}
	if own, ok := s.Palette[slot]; ok && c&colorKind != rgbColor {
		return own
	}
	return c
}

// Pos is a cell in the history or on the screen.
type Pos struct{ Line, Col int }

// Before reports whether p comes before q in reading order.
func (p Pos) Before(q Pos) bool { return p.Line < q.Line || p.Line == q.Line && p.Col < q.Col }

// Lines returns the numbers of the oldest line, of the screen's top row, and
// the one past its last row. A line keeps its number while it scrolls, until
// the width changes.
func (s *Screen) Lines() (first, top, end int) {
	return s.history.first, s.history.end, s.history.end + s.Rows
}

// Line fills dst with line number n, cropped or padded, and reports whether its
// text goes on in the next. A line that does not exist is blank.
func (s *Screen) Line(n int, dst []Cell) (wrapped bool) {
	r, t := s.line(n)
	s.export(dst, r, t)
	return r.wrapped
}

// Freeze returns a copy of the history and of what the screen shows, for reading
// while s goes on. It has none of the modes.
func (s *Screen) Freeze() *Screen {
	frozen, frame := New(s.Cols, s.Rows, 0), s.Frame()
	frozen.Cur.X, frozen.Cur.Y, frozen.Palette = frame.Cursor.X, frame.Cursor.Y, maps.Clone(s.Palette)
	frozen.history = s.history.share()
	for y := range s.Rows {
		frozen.grid.row(y).load(s.tables.pack(nil, frame.grid.row(y)), &frozen.tables)
	}
	return frozen
}

// scratch is room for unpacking one line of history, and for scrollPast.
type scratch struct {
	marks  []lineMark
	row    row
	tables tables
}

// line returns line number n, valid until the next call.
func (s *Screen) line(n int) (*row, *tables) {
	first, top, end := s.Lines()
	if n >= top && n < end {
		return s.grid.row(n - top), &s.tables
	}
	r, t := &s.scratch.row, &s.scratch.tables
	if t.crowded() {
		*t = tables{}
	}
	*r = row{cells: r.cells[:0]}
	if n >= first && n < top {
		packed := s.history.line(n)
		r.cells, _ = t.unpack(r.cells, packed)
		r.used = len(r.cells)
		_, r.wrapped, _ = packedHeader(packed)
	}
	return r, t
}

// appendLine appends the text in the columns from x0 up to x1 of r.
func (t *tables) appendLine(b []byte, r *row, x0, x1 int) []byte {
	cells := r.text()
	x1 = clamp(x1, 0, len(cells))
	if x0 = clamp(x0, 0, x1); x0 < x1 && cells[x0]&isTail != 0 {
		x0--
	}
	for _, c := range cells[x0:x1] {
		if c&textBits == 0 {
			c = ' '
		}
		b = t.appendText(b, c)
	}
	return b
}

// Text returns the text from one cell to another, both included, as a user
// would copy it: wrapped lines are joined, and the others lose trailing spaces.
func (s *Screen) Text(from, to Pos) string {
	if to.Before(from) {
		from, to = to, from
	}
	first, _, end := s.Lines()
	var b []byte
	for n := max(from.Line, first); n <= to.Line && n < end; n++ {
		x0, x1 := 0, s.Cols
		if n == from.Line {
			x0 = from.Col
		}
		if n == to.Line {
			x1 = min(to.Col, s.Cols-1) + 1
		}
		r, t := s.line(n)
		b = t.appendLine(b, r, x0, x1)
		if !r.wrapped && x1 >= len(r.text()) {
			b = bytes.TrimRight(b, " ")
		}
		if !r.wrapped && n < to.Line {
			b = append(b, '\n')
		}
	}
	return string(b)
}

// Capture returns the screen as plain text, after the history if that is asked
// for: a line for each row, without trailing spaces.
func (s *Screen) Capture(history bool) string {
	first, top, end := s.Lines()
	if !history {
		first = top
	}
	var b []byte
	for n := first; n < end; n++ {
		r, t := s.line(n)
		b = append(bytes.TrimRight(t.appendLine(b, r, 0, s.Cols), " "), '\n')
	}
	return string(b)
}
