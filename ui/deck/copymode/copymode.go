// Package copymode moves a cursor and a selection over a frozen copy of a pane's
// screen and history. A Mode belongs to one goroutine, and does no I/O.
package copymode

import (
	"image"
	"strings"

	"cohort/session/term"
)

// Shape is the form of a selection.
type Shape int

// The shapes.
const (
	None Shape = iota
	Characters
	Lines
	Block
)

// Span is the cells from one to another in reading order, both included.
type Span struct{ From, To term.Pos }

// Mode is a view into one frozen screen.
type Mode struct {
	screen     *term.Screen
	first, end int // the screen's lines
	cols, rows int // of the screen, and of the view
	top        int // the first line in view
	cursor     term.Pos
	anchor     term.Pos
	shape      Shape
	search     search
	cached     struct { // the line that was read last
		n       int
		cells   []term.Cell
		wrapped bool
	}
}

// New starts at the cursor of a screen, which nothing else may use afterwards.
func New(frozen *term.Screen) *Mode {
	c := &Mode{screen: frozen}
	c.reset()
	return c
}

func (c *Mode) reset() {
	*c = Mode{screen: c.screen}
	c.first, c.top, c.end = c.screen.Lines()
	c.cols, c.rows = c.screen.Size()
	at := c.screen.Cursor()
	c.MoveTo(term.Pos{Line: c.top + at.Y, Col: at.X})
}

// Resize wraps the text to a new size, and stays as far back as it was.
func (c *Mode) Resize(size image.Point) {
	if size == image.Pt(c.cols, c.rows) || size.X < 1 || size.Y < 1 {
		return
	}
	back, _ := c.Position()
	c.screen.Resize(size.X, size.Y)
	c.reset()
	c.Scroll(-back)
}

// View returns the screen and the number of the first line to show.
func (c *Mode) View() (screen *term.Screen, top int) { return c.screen, c.top }

// Cursor returns the cursor's place in the view.
func (c *Mode) Cursor() image.Point { return image.Pt(c.cursor.Col, c.cursor.Line-c.top) }

// Position returns how many lines the view is scrolled back, and how many it can be.
func (c *Mode) Position() (back, history int) {
	return c.end - c.rows - c.top, c.end - c.rows - c.first
}

// MoveTo puts the cursor as near to a cell as it can be, and scrolls to it.
func (c *Mode) MoveTo(to term.Pos) {
	c.cursor = term.Pos{Line: min(max(to.Line, c.first), c.end-1), Col: min(max(to.Col, 0), c.cols-1)}
	c.top = min(max(c.top, c.cursor.Line-c.rows+1), c.cursor.Line)
}

// Point puts the cursor on a place in the view. Above or below it, the view scrolls.
func (c *Mode) Point(at image.Point) { c.MoveTo(term.Pos{Line: c.top + at.Y, Col: at.X}) }

// Scroll moves the view down by some lines, or up if that is negative. The
// cursor keeps its place in the view.
func (c *Mode) Scroll(lines int) {
	top := min(max(c.top+lines, c.first), c.end-c.rows)
	c.cursor.Line += top - c.top
	c.top = top
}

// Page scrolls by a fraction of the view, and at either end moves the cursor.
func (c *Mode) Page(pages float64) {
	lines := int(pages * float64(max(c.rows-2, 2)))
	to := term.Pos{Line: c.cursor.Line + lines, Col: c.cursor.Col}
	c.Scroll(lines)
	c.MoveTo(to)
}

// Select starts a selection at the cursor. If there is one of another shape it
// changes that, and if there is one of this shape it ends it.
func (c *Mode) Select(shape Shape) {
	switch c.shape {
	case None:
		c.anchor = c.cursor
	case shape:
		shape = None
	}
	c.shape = shape
}

// SelectWord selects the text between spaces that the cursor is on.
func (c *Mode) SelectWord() {
	c.shape = Characters
	c.anchor = c.edge(c.cursor, -1, true)
	c.MoveTo(c.edge(c.cursor, +1, true))
}

// OtherEnd moves the cursor to the selection's other end.
func (c *Mode) OtherEnd() {
	if c.shape != None {
		to := c.anchor
		c.anchor = c.cursor
		c.MoveTo(to)
	}
}

// Selection returns the selected cells: one span, or one a line for a block.
func (c *Mode) Selection() []Span {
	from, to := c.anchor, c.cursor
	if to.Before(from) {
		from, to = to, from
	}
	switch c.shape {
	case None:
		return nil
	case Lines:
		from.Col, to.Col = 0, c.cols-1
	case Block:
		var spans []Span
		for line := from.Line; line <= to.Line; line++ {
			spans = append(spans, Span{term.Pos{Line: line, Col: min(from.Col, to.Col)}, term.Pos{Line: line, Col: max(from.Col, to.Col)}})
		}
		return spans
	}
	return []Span{{from, to}}
}

// Text returns what is selected.
func (c *Mode) Text() string {
	var pieces []string
	for _, span := range c.Selection() {
		pieces = append(pieces, c.screen.Text(span.From, span.To))
	}
	if c.shape == Lines {
		pieces = append(pieces, "")
	}
	return strings.Join(pieces, "\n")
}

// line returns the cells of a line, and whether its text goes on in the next.
func (c *Mode) line(n int) (cells []term.Cell, wrapped bool) {
	if c.cached.cells == nil || c.cached.n != n {
		c.cached.cells = append(c.cached.cells[:0], make([]term.Cell, c.cols)...)
		c.cached.n, c.cached.wrapped = n, c.screen.Line(n, c.cached.cells)
	}
	return c.cached.cells, c.cached.wrapped
}
