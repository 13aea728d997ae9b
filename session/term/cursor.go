package term

// moveTo puts the cursor at a column and row of the screen.
func (s *Screen) moveTo(x, y int) {
	area := s.addressable()
	s.Cur.X, s.Cur.Y = clamp(x, area.Left, area.Right-1), clamp(y, area.Top, area.Bottom-1)
	s.Cur.Full = false
}

// addressable returns the area that positions count from and stay within.
func (s *Screen) addressable() margin {
	if s.Cur.Origin {
		return s.Margin
	}
	return margin{Bottom: s.Rows, Right: s.Cols}
}

func (s *Screen) home() { s.moveTo(0, 0) }

// lineStart and lineEnd bound the cursor's moves along its row. A margin only
// stops a cursor that has not passed it.
func (s *Screen) lineStart() int {
	if s.Cur.X < s.Margin.Left {
		return 0
	}
	return s.Margin.Left
}

func (s *Screen) lineEnd() int {
	if s.Cur.X >= s.Margin.Right {
		return s.Cols
	}
	return s.Margin.Right
}

func (s *Screen) betweenSides() bool { return s.Cur.X >= s.Margin.Left && s.Cur.X < s.Margin.Right }

func (s *Screen) inRegion() bool {
	return s.betweenSides() && s.Cur.Y >= s.Margin.Top && s.Cur.Y < s.Margin.Bottom
}

func (s *Screen) moveRight(n int) {
	s.Cur.X, s.Cur.Full = clamp(s.Cur.X+n, s.lineStart(), s.lineEnd()-1), false
}

func (s *Screen) moveDown(n int) {
	top, bottom := s.Margin.Top, s.Margin.Bottom
	if s.Cur.Y < top {
		top = 0
	}
	if s.Cur.Y >= bottom {
		bottom = s.Rows
	}
	s.Cur.Y, s.Cur.Full = clamp(s.Cur.Y+n, top, bottom-1), false
}

func (s *Screen) carriageReturn() { s.Cur.X, s.Cur.Full = s.lineStart(), false }

func (s *Screen) backspace() {
	if s.Modes&modeReverseWrap != 0 && s.Cur.X == 0 && s.Cur.Y > 0 && s.grid.row(s.Cur.Y-1).wrapped {
		s.moveTo(s.Cols-1, s.Cur.Y-1)
		return
	}
	s.moveRight(-1)
}

// index moves down a row, scrolling at the bottom margin.
func (s *Screen) index() {
	s.Cur.Full = false
	if s.Cur.Y != s.Margin.Bottom-1 {
		s.Cur.Y = min(s.Cur.Y+1, s.Rows-1)
	} else if s.betweenSides() {
		s.scrollUp(1)
	}
}

// reverseIndex moves up a row, scrolling at the top margin.
func (s *Screen) reverseIndex() {
	s.Cur.Full = false
	if s.Cur.Y != s.Margin.Top {
		s.Cur.Y = max(s.Cur.Y-1, 0)
	} else if s.betweenSides() {
		s.insertRows(s.Margin.Top, 1)
	}
}

func (s *Screen) tabForward(n int) {
	for last := s.lineEnd() - 1; n > 0 && s.Cur.X < last; {
		if s.Cur.X++; s.Tabs[s.Cur.X] {
			n--
		}
	}
}

func (s *Screen) tabBack(n int) {
	s.Cur.Full = false
	for first := s.lineStart(); n > 0 && s.Cur.X > first; {
		if s.Cur.X--; s.Tabs[s.Cur.X] {
			n--
		}
	}
}

func (s *Screen) saveCursor() { s.Saved[s.Alt] = s.Cur }

func (s *Screen) restoreCursor() { s.Cur, s.penOK = s.Saved[s.Alt], false }

// setRows is DECSTBM, and setColumns DECSLRM. Both count from 1.
func (s *Screen) setRows(top, bottom int) {
	if bottom = min(bottom, s.Rows); top < bottom {
		s.Margin.Top, s.Margin.Bottom = top-1, bottom
		s.home()
	}
}

func (s *Screen) setColumns(left, right int) {
	if right = min(right, s.Cols); left < right {
		s.Margin.Left, s.Margin.Right = left-1, right
		s.home()
	}
}
