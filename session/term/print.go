package term

import (
	"bytes"
	"unicode/utf8"
)

func printable(b byte) bool { return b-' ' < 0x7f-' ' }

// printText prints characters from the start of p, which is not a control, and
// returns how many bytes it took.
func (s *Screen) printText(p []byte) int {
	charset := s.Cur.Charsets[s.Cur.Shift]
	if charset == 0 && s.Modes&modeInsert == 0 {
		if s.Cur.Full && s.Modes&modeWrap != 0 && printable(p[0]) {
			s.wrap()
		}
		if !s.Cur.Full {
			if n := s.printRun(p); n > 0 {
				return n
			}
		}
	}
	switch {
	case p[0] < utf8.RuneSelf:
		s.printRune(translate(charset, p[0]))
		return 1
	case !utf8.FullRune(p):
		s.parser.text = append(s.parser.text[:0], p...)
		s.parser.state = inRune
		return len(p)
	}
	r, n := utf8.DecodeRune(p)
	s.printRune(r)
	return n
}

// printRun is the fast path. It fills the cursor's row with characters that
// stand alone, and stops at the first that needs printRune.
func (s *Screen) printRun(p []byte) int {
	pen := s.currentPen()
	r, end := s.edit(s.Cur.Y), s.lineEnd()
	cells := r.cells[:end]
	x, i, last := s.Cur.X, 0, s.Last
	split := cells[x]&isTail != 0
	for i < len(p) && x < end {
		if p[i] < utf8.RuneSelf {
			n := widen(cells[x:], p[i:], pen)
			if n == 0 {
				break
			}
			x, i = x+n, i+n
			last = rune(p[i-1])
			continue
		}
		char, n := utf8.DecodeRune(p[i:])
		class := classOf(char)
		if i > 0 { // then no joiner precedes it
			class &^= pictograph
		}
		if n > 1 && class == 1 {
			cells[x] = pen | cell(char)
		} else if class == 2 && x+1 < end {
			cells[x], cells[x+1] = pen|isWide|cell(char), pen|isTail
		} else {
			break
		}
		x, i, last = x+int(class), i+n, char
	}
	if i > 0 {
		if split {
			cells[s.Cur.X-1] = cells[s.Cur.X-1].blank()
		}
		s.Last = last
		s.advance(r, x, end)
	}
	return i
}

// widen copies the printable ASCII at the start of src into cells.
func widen(cells []cell, src []byte, pen cell) int {
	if len(src) > len(cells) {
		src = src[:len(cells)]
	}
	cells = cells[:len(src)]
	for i, b := range src {
		if !printable(b) {
			return i
		}
		cells[i] = pen | cell(b)
	}
	return len(src)
}

// advance finishes printing in r up to column x, on a line that ends at end.
func (s *Screen) advance(r *row, x, end int) {
	if x < len(r.cells) && r.cells[x]&isTail != 0 {
		r.cells[x] = r.cells[x].blank()
	}
	r.used = max(r.used, x)
	s.Cur.X, s.Cur.Full = min(x, end-1), x == end
}

func (s *Screen) wrap() {
	if s.fullWidth() {
		s.edit(s.Cur.Y).wrapped = true
	}
	s.index()
	s.Cur.X = s.Margin.Left
}

func (s *Screen) printRune(char rune) {
	class := classOf(char)
	if class == dropped {
		return
	}
	if alone := class == 1 || class == 2; !alone && s.join(char, class) || class == 0 {
		return // a mark with nothing to attach to is dropped too
	}
	s.Last = char
	if s.makeRoom(int(class & widthBits)) {
		s.put(s.currentPen()|cell(char), int(class&widthBits))
	}
}

// makeRoom readies the cursor's place for a character, and reports whether
// there is one.
func (s *Screen) makeRoom(width int) bool {
	if s.Cur.Full || s.Cur.X+width > s.lineEnd() {
		if s.Modes&modeWrap == 0 {
			return width == 1
		}
		s.wrap()
	}
	if s.Modes&modeInsert != 0 {
		s.edit(s.Cur.Y).shift(s.Cur.X, s.lineEnd(), width, 0)
	}
	return true
}

func (s *Screen) put(c cell, width int) {
	r, x := s.edit(s.Cur.Y), s.Cur.X
	r.cut(x)
	r.cells[x] = c
	if width == 2 {
		r.cells[x], r.cells[x+1] = c|isWide, c.blank()|isTail
	}
	s.advance(r, x+width, s.lineEnd())
}

// join adds char to the character before the cursor if they make one cluster.
// It looks at the grid alone, so it does not matter how the input was split.
func (s *Screen) join(char rune, class runeClass) bool {
	s.tidy()
	cells, x := s.grid.row(s.Cur.Y).cells, s.nextColumn()-1
	if x > 0 && cells[x]&isTail != 0 {
		x--
	}
	if x < 0 || cells[x]&(codeBits|isCluster) == 0 {
		return false
	}
	var buf [maxCluster + utf8.UTFMax]byte
	base := cells[x]
	text := s.tables.appendText(buf[:0], base)
	joins, wide := continues(text, char, class)
	if text = utf8.AppendRune(text, char); !joins || len(text) > maxCluster {
		return false
	}
	joined := base.blank() | s.tables.cluster(text)
	s.edit(s.Cur.Y).cells[x] = joined | base&isWide
	if wide && base&isWide == 0 {
		s.widenCluster(x, text, s.tables.pen(base))
	}
	return true
}

// continues reports whether char continues the cluster text, and whether it
// makes an emoji of it, which takes two columns.
func continues(text []byte, char rune, class runeClass) (joins, wide bool) {
	first, size := utf8.DecodeRune(text)
	emoji := classOf(first)&pictograph != 0
	switch {
	case char == emojiSelector:
		keycap := first == '#' || first == '*' || first >= '0' && first <= '9'
		return true, size == len(text) && (emoji || keycap)
	case class == 0:
		return true, false
	case isFlagHalf(char):
		return isFlagHalf(first) && size == len(text), true
	case isSkinTone(char):
		last, _ := utf8.DecodeLastRune(text)
		return emoji && !isSkinTone(last), true
	}
	return emoji && bytes.HasSuffix(text, []byte(string(zeroWidthJoiner))), true
}

// widenCluster prints the narrow cluster at x again as a wide one, which may
// take it to the next row.
func (s *Screen) widenCluster(x int, text []byte, p pen) {
	end := s.lineEnd()
	if x+2 > end && s.Modes&modeWrap == 0 {
		return
	}
	if r := s.edit(s.Cur.Y); s.Modes&modeInsert != 0 {
		r.shift(x, end, -1, 0)
	} else {
		r.cells[x] = 0
	}
	s.Cur.X, s.Cur.Full = x, false
	if s.makeRoom(2) {
		s.put(s.tables.blank(p)|s.tables.cluster(text), 2)
	}
}

// repeat is REP.
func (s *Screen) repeat(n int) {
	if s.Last == 0 {
		return
	}
	for range min(n, maxSide) {
		s.printRune(s.Last)
	}
}
