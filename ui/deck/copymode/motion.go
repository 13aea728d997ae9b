package copymode

import (
	"math"
	"slices"
	"unicode"

	"cohort/session/term"
)

// Across moves the cursor one character: right for +1, left for -1.
func (c *Mode) Across(direction int) {
	if to, ok := c.step(c.cursor, direction); ok {
		c.MoveTo(to)
	}
}

// Down moves the cursor by some lines, up if that is negative.
func (c *Mode) Down(lines int) { c.MoveTo(term.Pos{Line: c.cursor.Line + lines, Col: c.cursor.Col}) }

// Oldest moves to the start of the history.
func (c *Mode) Oldest() { c.MoveTo(term.Pos{}) }

// Newest moves to the last line of the screen.
func (c *Mode) Newest() { c.MoveTo(term.Pos{Line: math.MaxInt}) }

// ViewLine moves to a line in view: 0 is the top one and 1 the bottom one.
func (c *Mode) ViewLine(fraction float64) {
	c.MoveTo(term.Pos{Line: c.top + int(fraction*float64(c.rows-1))})
}

// LineStart moves to the first column.
func (c *Mode) LineStart() { c.cursor.Col = 0 }

// Indentation moves to the line's first character that is not a space.
func (c *Mode) Indentation() {
	cells, _ := c.line(c.cursor.Line)
	c.cursor.Col = max(slices.IndexFunc(cells, inked), 0)
}

// LineEnd moves to the line's last character that is not a space.
func (c *Mode) LineEnd() {
	cells, _ := c.line(c.cursor.Line)
	for c.cursor.Col = c.cols - 1; c.cursor.Col > 0 && !inked(cells[c.cursor.Col]); {
		c.cursor.Col--
	}
}

// Paragraph moves past text to an empty line: down for +1, up for -1.
func (c *Mode) Paragraph(direction int) {
	n, sawText := c.cursor.Line, false
	for ; n >= c.first && n < c.end; n += direction {
		cells, _ := c.line(n)
		text := slices.ContainsFunc(cells, inked)
		if sawText && !text {
			break
		}
		sawText = text
	}
	c.MoveTo(term.Pos{Line: n})
}

// NextWord moves to the start of the next word. Big words end only at spaces.
func (c *Mode) NextWord(big bool) { c.MoveTo(c.skipSpace(c.edge(c.cursor, +1, big), +1)) }

// WordEnd moves to the next end of a word.
func (c *Mode) WordEnd(big bool) { c.MoveTo(c.edge(c.skipSpace(c.cursor, +1), +1, big)) }

// PreviousWord moves back to the start of a word.
func (c *Mode) PreviousWord(big bool) { c.MoveTo(c.edge(c.skipSpace(c.cursor, -1), -1, big)) }

func inked(cell term.Cell) bool { return cell.Width > 0 && !unicode.IsSpace(cell.Rune) }

type class int

const (
	space class = iota
	letter
	punctuation
)

func (c *Mode) class(at term.Pos, big bool) class {
	cells, _ := c.line(at.Line)
	if cells[at.Col].Width == 0 {
		at.Col--
	}
	switch r := cells[at.Col].Rune; {
	case unicode.IsSpace(r):
		return space
	case big || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
		return letter
	}
	return punctuation
}

// step returns the character after or before a cell, if there is one.
func (c *Mode) step(from term.Pos, direction int) (term.Pos, bool) {
	for at := from; ; {
		switch at.Col += direction; {
		case at.Col < 0:
			at = term.Pos{Line: at.Line - 1, Col: c.cols - 1}
		case at.Col == c.cols:
			at = term.Pos{Line: at.Line + 1}
		}
		if at.Line < c.first || at.Line >= c.end {
			return from, false
		}
		if cells, _ := c.line(at.Line); cells[at.Col].Width > 0 {
			return at, true
		}
	}
}

// edge returns the last character in one direction of the word at a cell.
func (c *Mode) edge(at term.Pos, direction int, big bool) term.Pos {
	kind := c.class(at, big)
	for kind != space {
		next, ok := c.step(at, direction)
		_, wrapped := c.line(min(at.Line, next.Line))
		if !ok || next.Line != at.Line && !wrapped || c.class(next, big) != kind {
			break
		}
		at = next
	}
	return at
}

// skipSpace returns the nearest character beyond a cell that is not a space, or
// that cell if there is none.
func (c *Mode) skipSpace(from term.Pos, direction int) term.Pos {
	for at, ok := c.step(from, direction); ok; at, ok = c.step(at, direction) {
		if c.class(at, true) != space {
			return at
		}
	}
	return from
}
