package term

import "time"

// Resize changes the size. The primary screen and the history are wrapped
// again, which renumbers their lines if the width changes. The alternate
// screen is cropped: its program will redraw it.
func (s *Screen) Resize(cols, rows int) {
	cols, rows = clampSize(cols, rows)
	if cols == s.Cols && rows == s.Rows {
		return
	}
	s.version++
	s.Unreported |= s.Modes & modeSizeReports
	s.held, s.heldUntil = grid{}, time.Time{}
	if s.Alt == 0 {
		s.alternate = grid{}
		s.reflow(cols, rows, &s.Cur)
	} else {
		s.grid = &s.primary
		s.reflow(cols, rows, &s.Parked)
		s.cropAlternate()
	}
	for _, c := range s.cursors() {
		c.Full = c.Full && c.X == cols-1
		c.X, c.Y = min(c.X, cols-1), min(c.Y, rows-1)
	}
	s.resetMargins()
	s.fitTabs()
	s.tidy()
}

func (s *Screen) cursors() []*cursor { return []*cursor{&s.Cur, &s.Parked, &s.Saved[0], &s.Saved[1]} }

// cropAlternate fits the alternate screen to the size, keeping the cursor's row.
func (s *Screen) cropAlternate() {
	old, skip := s.alternate, max(s.Cur.Y+1-s.Rows, 0)
	s.alternate, s.grid = s.newGrid(), &s.alternate
	s.Cur.Y -= skip
	for y := range min(s.Rows, len(old.rows)-skip) {
		from, to := old.row(y+skip), s.alternate.row(y)
		from.cut(s.Cols)
		to.used = copy(to.cells, from.cells[:from.used])
	}
}

// reflow moves the primary screen into the history, wraps all of that to the
// new width and takes the last lines back out. cur is that screen's cursor.
func (s *Screen) reflow(cols, rows int, cur *cursor) {
	h := &s.history
	used := max(s.usedRows(), cur.Y+1)
	top, at := Pos{Line: h.end}, Pos{Line: h.end + cur.Y, Col: cur.X}
	if cur.Full {
		at.Col++
	}
	s.grid.row(used - 1).wrapped = false
	for y := range used {
		h.push(s.grid.row(y), &s.tables)
	}
	if cols != s.Cols {
		*h = rewrap(h, s.Cols, cols, &top, &at)
	}
	// A full screen keeps its bottom, and another its top, while all fits.
	if used == s.Rows || h.end-top.Line > rows {
		top.Line = max(h.end-rows, h.first)
	}
	top.Line = min(top.Line, at.Line)

	s.Cols, s.Rows = cols, rows
	s.primary = s.newGrid()
	for y := range min(rows, h.end-top.Line) {
		s.primary.row(y).load(h.line(top.Line+y), &s.tables)
	}
	h.truncate(top.Line)
	h.trim(cols)

	saved := &s.Saved[0]
	together := saved.X == cur.X && saved.Y == cur.Y
	cur.X, cur.Y, cur.Full = min(at.Col, cols-1), at.Line-top.Line, at.Col >= cols
	if together {
		saved.X, saved.Y, saved.Full = cur.X, cur.Y, cur.Full
	}
}

// wrapper cuts a stream of cells into lines of one width.
type wrapper struct {
	out    history
	cols   int
	tables tables
	cells  []cell // not yet cut
	marks  []*Pos // those within cells; Col is the index there
}

// rewrap returns the lines of h at another width, and moves marks along.
func rewrap(h *history, oldCols, cols int, marks ...*Pos) history {
	w := wrapper{out: history{first: h.first, end: h.first, limit: h.limit}, cols: cols}
	waiting := marks
	for n := h.first; n < h.end; n++ {
		line := h.line(n)
		width, wrapped, _ := packedHeader(line)
		start := len(w.cells)
		for ; len(waiting) > 0 && waiting[0].Line == n; waiting = waiting[1:] {
			waiting[0].Col += start
			w.marks = append(w.marks, waiting[0])
		}
		if start == 0 && len(w.marks) == 0 && !wrapped && width <= cols {
			w.out.add(line)
			continue
		}
		w.cells, _ = w.tables.unpack(w.cells, line)
		if wrapped {
			// Empty cells are a gap in the text, but not one that a wide character left.
			w.cells = append(w.cells, make([]cell, max(start+oldCols-len(w.cells), 0))...)
			if last := len(w.cells) - 1; w.cells[last]&textBits == 0 && w.startsWide(h.line(n+1)) {
				w.cells = w.cells[:last]
			}
		}
		w.cut(wrapped)
	}
	return w.out
}

func (w *wrapper) startsWide(line []byte) bool {
	next, _ := w.tables.unpack(w.cells[len(w.cells):], line)
	return len(next) > 0 && next[0]&isWide != 0
}

// cut emits the whole lines that it has, and the rest too unless more follows.
func (w *wrapper) cut(more bool) {
	if !more {
		// Blanks at the end, such as a coloured bar, must not make lines.
		n := len(w.cells)
		for n > w.cols && (w.cells[n-1]&textBits == 0 || w.cells[n-1]&textBits == ' ' && len(w.marks) == 0) {
			n--
		}
		w.cells = w.cells[:n]
	}
	rest := w.cells
	for len(rest) > w.cols {
		n := w.cols
		if rest[n]&isTail != 0 {
			n--
		}
		w.emit(rest[:n], true)
		rest = rest[n:]
	}
	if !more {
		w.emit(rest, false)
		rest = nil
	}
	w.cells = append(w.cells[:0], rest...)
	if w.tables.crowded() {
		w.tables.collect([]row{{cells: w.cells, used: len(w.cells)}})
	}
}

func (w *wrapper) emit(cells []cell, wrapped bool) {
	later := w.marks[:0]
	for _, mark := range w.marks {
		if wrapped && mark.Col >= len(cells) {
			mark.Col -= len(cells)
			later = append(later, mark)
		} else {
			mark.Line = w.out.end
		}
	}
	w.marks = later
	w.out.push(&row{cells: cells, used: len(cells), wrapped: wrapped}, &w.tables)
}
