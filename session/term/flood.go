package term

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// In a flood most lines have scrolled off before Write returns. Those that hold only
// text and styles go straight to the history, and never become cells.

// A lineMark is the state at the start of a line of input.
type lineMark struct {
	at    int // in the input
	line  int // in the history
	style Style
	last  rune
}

// atFreshLine reports whether the next lines will scroll the whole screen into the history.
func (s *Screen) atFreshLine() bool {
	r := s.grid.row(s.Cur.Y)
	return s.Cur.Y == s.Rows-1 && s.Cur.X == 0 && r.used == 0 && !r.wrapped &&
		s.parser.state == inText && s.Alt == 0 && s.Margin == margin{Bottom: s.Rows, Right: s.Cols} &&
		s.Modes&(modeInsert|modeWrap) == modeWrap && s.Cur.Charsets[s.Cur.Shift] == 0 &&
		s.Link == Text{} && s.Cur.Style.Bg == 0
}

// scrollPast takes the lines at the start of p that the lines after them would push off
// the screen, and returns how many bytes that is. It leaves the screen blank, for those
// that follow to fill. The cursor must be atFreshLine.
func (s *Screen) scrollPast(p []byte) int {
	if bytes.Count(p, []byte("\n")) < 3*s.Rows { // A screenful is done twice.
		return 0
	}
	h, shown := &s.history, s.Rows-1
	start := lineMark{line: h.end, style: s.Cur.Style, last: s.Last}
	for y := range shown {
		h.push(s.grid.row(y), &s.tables)
	}
	marks := s.scratch.marks[:0]
	for at, n := 0, 1; n > 0; at += n {
		if len(marks) == 2*s.Rows {
			marks = append(marks[:0], marks[s.Rows:]...)
		}
		marks = append(marks, lineMark{at, h.end, s.Cur.Style, s.Last})
		n = s.packLine(p[at:])
	}
	s.scratch.marks = marks

	// Go back far enough that what was found to be plain fills the screen again.
	to, end := start, marks[len(marks)-1].line
	for _, mark := range marks {
		if mark.at > 0 && end-mark.line >= shown {
			to = mark
		}
	}
	h.truncate(to.line)
	h.trim(s.Cols)
	s.parser.state, s.Cur.Style, s.penOK, s.Last = inText, to.style, false, to.last
	if to.at > 0 {
		s.eraseRows(0, s.Rows, 0, s.Cols)
		s.Cur.Y = 0
	}
	return to.at
}

// packLine adds the line at the start of p to the history as printing it would, and
// returns its size with its CR LF. At anything but text and SGR it gives up, and returns 0.
func (s *Screen) packLine(p []byte) int {
	const headerRoom = 2
	h := &s.history
	b, x, written := append(h.packed[:0], 0, 0), 0, Style{}
	// endRow fails where the next row would be erased in colour.
	endRow := func(wrapped uint64) bool {
		var header [headerRoom]byte
		n := binary.PutUvarint(header[:], uint64(x)<<1|wrapped)
		copy(b[headerRoom-n:], header[:n])
		h.add(b[headerRoom-n:])
		h.packed, b, x, written = b, b[:headerRoom], 0, Style{}
		return s.Cur.Style.Bg == 0
	}
	for i := 0; i < len(p)-1; {
		var size, width int
		switch c := p[i]; {
		case printable(c):
			size = printablePrefix(p[i:min(i+max(s.Cols-x, 1), len(p))])
			width, s.Last = size, rune(p[i+size-1])
		case c == esc && p[i+1] == '[':
			if i += 2 + s.parser.startCSI(p[i+2:]); i == len(p) || p[i] != 'm' {
				return 0
			}
			s.setGraphics()
			i++
			continue
		case c == '\r' && p[i+1] == '\n' && endRow(0):
			return i + 2
		default:
			s.Last, size = utf8.DecodeRune(p[i:])
			if width = int(classOf(s.Last) &^ pictograph); size == 1 || width != 1 && width != 2 {
				return 0
			}
		}
		if x+width > s.Cols && !endRow(1) {
			return 0
		}
		if written != s.Cur.Style {
			b, written = appendPen(b, pen{Style: written}, pen{Style: s.Cur.Style}), s.Cur.Style
		}
		b, x, i = append(b, p[i:i+size]...), x+width, i+size
	}
	return 0
}

// printablePrefix counts the printable ASCII at the start of p, 8 bytes at a time.
func printablePrefix(p []byte) (n int) {
	const ones = 0x0101010101010101
	for ; n+8 <= len(p); n += 8 {
		// The top bit of the first byte that is below a space or above a tilde gets set.
		word := binary.LittleEndian.Uint64(p[n:])
		if bad := ((word - ' '*ones) | (word + ones) | word) & (0x80 * ones); bad != 0 {
			return n + bits.TrailingZeros64(bad)/8
		}
	}
	for n < len(p) && printable(p[n]) {
		n++
	}
	return n
}
