package term

// row is one line of cells.
type row struct {
	cells   []cell
	used    int    // cells[used:] are zero, so clearing and packing skip them
	stamp   uint64 // rows of one Screen with equal stamps have equal cells
	wrapped bool   // the text goes on in the next row
}

// grid is a ring of rows: scrolling all of it moves nothing.
type grid struct {
	rows []row
	top  int
}

func (s *Screen) newGrid() grid {
	cells := make([]cell, s.Cols*s.Rows)
	g := grid{rows: make([]row, s.Rows)}
	for y := range g.rows {
		s.clock++
		g.rows[y] = row{cells: cells[y*s.Cols:][:s.Cols:s.Cols], stamp: s.clock}
	}
	return g
}

func (g *grid) row(y int) *row {
	if y += g.top; y >= len(g.rows) {
		y -= len(g.rows)
	}
	return &g.rows[y]
}

// edit returns row y for changing.
func (s *Screen) edit(y int) *row {
	r := s.grid.row(y)
	s.clock++
	r.stamp = s.clock
	return r
}

// cut blanks a wide character that lies across the left edge of column x.
func (r *row) cut(x int) {
	if x < len(r.cells) && r.cells[x]&isTail != 0 {
		r.cells[x-1], r.cells[x] = r.cells[x-1].blank(), r.cells[x].blank()
	}
}

// fill sets the columns from x0 up to x1 to c.
func (r *row) fill(x0, x1 int, c cell) {
	if x0 >= x1 {
		return
	}
	r.cut(x0)
	r.cut(x1)
	if x1 == len(r.cells) {
		r.wrapped = false
	}
	switch {
	case c != 0:
		cells := r.cells[x0:x1]
		for i := range cells {
			cells[i] = c
		}
		r.used = max(r.used, x1)
	case x1 < r.used:
		clear(r.cells[x0:x1])
	case x0 < r.used:
		clear(r.cells[x0:r.used])
		r.used = x0
	}
}

// copyFrom copies the columns from x0 up to x1 of src, which loses a wide
// character that lies across either edge.
func (r *row) copyFrom(src *row, x0, x1 int) {
	for _, x := range [...]int{x0, x1} {
		r.cut(x)
		src.cut(x)
	}
	copy(r.cells[x0:x1], src.cells[x0:x1])
	r.used = max(r.used, min(src.used, x1))
}

// shift moves the cells from x0 up to x1 right by n, or left if n is negative,
// and fills the gap with c.
func (r *row) shift(x0, x1, n int, c cell) {
	n = clamp(n, x0-x1, x1-x0)
	r.cut(x0)
	r.cut(x1)
	gap := r.cells[x0:x1]
	if n > 0 {
		r.cut(x1 - n)
		copy(gap[n:], gap)
		gap = gap[:n]
	} else {
		r.cut(x0 - n)
		gap = gap[copy(gap, gap[-n:]):]
	}
	for i := range gap {
		gap[i] = c
	}
	r.used = max(r.used, x1)
}

// text returns the cells up to the last that holds a character.
func (r *row) text() []cell {
	n := r.used
	for n > 0 && r.cells[n-1]&textBits == 0 {
		n--
	}
	return r.cells[:n]
}

// usedRows counts the rows down to the last that holds a character.
func (s *Screen) usedRows() int {
	n := s.Rows
	for n > 0 && len(s.grid.row(n-1).text()) == 0 {
		n--
	}
	return n
}

func (s *Screen) fullWidth() bool { return s.Margin.Right-s.Margin.Left == s.Cols }

// scrollUp scrolls the region up by n rows. Those that leave the top of the
// primary screen go to the history.
func (s *Screen) scrollUp(n int) {
	n = min(n, s.Margin.Bottom-s.Margin.Top)
	if s.Alt == 0 && s.Margin.Top == 0 && s.fullWidth() {
		s.remember(n)
	}
	s.deleteRows(s.Margin.Top, n)
}

// remember adds the first n rows to the history.
func (s *Screen) remember(n int) {
	for y := range n {
		s.history.push(s.grid.row(y), &s.tables)
	}
	s.history.trim(s.Cols)
}

// deleteRows removes n rows at top, and adds blank ones at the bottom margin.
func (s *Screen) deleteRows(top, n int) {
	bottom := s.Margin.Bottom
	n = min(n, bottom-top)
	if bottom-top == s.Rows && s.fullWidth() {
		if s.grid.top += n; s.grid.top >= s.Rows {
			s.grid.top -= s.Rows
		}
	} else {
		for y := top; y < bottom-n; y++ {
			s.moveRow(y, y+n)
		}
	}
	s.eraseRows(bottom-n, bottom, s.Margin.Left, s.Margin.Right)
}

// insertRows adds n blank rows at top, and drops those at the bottom margin.
func (s *Screen) insertRows(top, n int) {
	n = min(n, s.Margin.Bottom-top)
	for y := s.Margin.Bottom - 1; y >= top+n; y-- {
		s.moveRow(y, y-n)
	}
	s.eraseRows(top, top+n, s.Margin.Left, s.Margin.Right)
}

// moveRow moves what lies between the margins. It leaves rubbish in row from.
func (s *Screen) moveRow(to, from int) {
	if s.fullWidth() {
		a, b := s.grid.row(to), s.grid.row(from)
		*a, *b = *b, *a
	} else {
		s.edit(to).copyFrom(s.edit(from), s.Margin.Left, s.Margin.Right)
	}
}

func (s *Screen) eraseRows(y0, y1, x0, x1 int) {
	c := s.eraser()
	for y := y0; y < y1; y++ {
		s.edit(y).fill(x0, x1, c)
	}
}

// nextColumn is the column after the text just printed, which can be Cols.
// Erasing from there spares a character in the last column.
func (s *Screen) nextColumn() int {
	if s.Cur.Full {
		return s.Cur.X + 1
	}
	return s.Cur.X
}

// eraseLine is EL.
func (s *Screen) eraseLine(part int) {
	y := s.Cur.Y
	switch part {
	case 0:
		s.eraseRows(y, y+1, s.nextColumn(), s.Cols)
	case 1:
		s.eraseRows(y, y+1, 0, s.Cur.X+1)
	case 2:
		s.eraseRows(y, y+1, 0, s.Cols)
	}
}

// eraseDisplay is ED.
func (s *Screen) eraseDisplay(part int) {
	switch part {
	case 0:
		s.eraseLine(0)
		s.eraseRows(s.Cur.Y+1, s.Rows, 0, s.Cols)
	case 1:
		s.eraseRows(0, s.Cur.Y, 0, s.Cols)
		s.eraseLine(1)
	case 2:
		if n := s.usedRows(); s.Alt == 0 && n > 0 {
			s.grid.row(n - 1).wrapped = false
			s.remember(n)
		}
		s.eraseRows(0, s.Rows, 0, s.Cols)
	case 3:
		s.history.clear()
	}
}

// useGrid switches to the primary (0) or the alternate (1) screen.
func (s *Screen) useGrid(alt int) {
	if alt > s.Alt {
		s.Parked = s.Cur
	}
	s.Alt, s.grid = alt, &s.primary
	if alt == 1 {
		if s.alternate.rows == nil {
			s.alternate = s.newGrid()
		}
		s.grid = &s.alternate
	}
}
