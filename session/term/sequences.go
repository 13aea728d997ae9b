package term

// escape acts on ESC final.
func (s *Screen) escape(final byte) {
	switch final {
	case '7':
		s.saveCursor()
	case '8':
		s.restoreCursor()
	case '=', '>':
		s.Modes.set(modeKeypad, final == '=')
	case 'D':
		s.index()
	case 'E':
		s.index()
		s.carriageReturn()
	case 'H':
		s.Tabs[s.Cur.X] = true
	case 'M':
		s.reverseIndex()
	case 'Z':
		s.reply(deviceAttributes)
	case 'c':
		s.fullReset()
	case 'l': // memory lock: the rows above the cursor stop scrolling
		s.Margin.Top = min(s.Cur.Y, s.Margin.Bottom-1)
	case 'm':
		s.Margin.Top = 0
	case 'n', 'o':
		s.Cur.Shift = 2 + final - 'n'
	}
}

// escapeWith acts on ESC intermediate final.
func (s *Screen) escapeWith(intermediate, final byte) {
	switch {
	case intermediate >= '(' && intermediate <= '+':
		if final != '0' && final != 'A' {
			final = 0
		}
		s.Cur.Charsets[intermediate-'('] = final
	case intermediate == '#' && final == '8': // DECALN
		s.resetMargins()
		s.home()
		for y := range s.Rows {
			s.edit(y).fill(0, s.Cols, 'E')
		}
	}
}

// controlSequence acts on the CSI that the parser holds.
func (s *Screen) controlSequence(final byte) {
	switch p := &s.parser; {
	case p.prefix != 0 || p.intermediate != 0:
		s.privateSequence(final)
	case final == 'm':
		s.setGraphics()
	case !s.moveSequence(final) && !s.editSequence(final):
		s.settingSequence(final)
	}
}

// moveSequence acts on final if it moves the cursor.
func (s *Screen) moveSequence(final byte) bool {
	n := s.parser.arg(0, 1)
	switch final {
	case 'A':
		s.moveDown(-n)
	case 'B', 'e':
		s.moveDown(n)
	case 'C', 'a':
		s.moveRight(n)
	case 'D':
		s.moveRight(-n)
	case 'E':
		s.moveDown(n)
		s.carriageReturn()
	case 'F':
		s.moveDown(-n)
		s.carriageReturn()
	case 'G', '`':
		s.moveTo(s.addressable().Left+n-1, s.Cur.Y)
	case 'd':
		s.moveTo(s.Cur.X, s.addressable().Top+n-1)
	case 'H', 'f':
		area := s.addressable()
		s.moveTo(area.Left+s.parser.arg(1, 1)-1, area.Top+n-1)
	case 'I':
		s.tabForward(n)
	case 'Z':
		s.tabBack(n)
	default:
		return false
	}
	return true
}

// editSequence acts on final if it changes cells.
func (s *Screen) editSequence(final byte) bool {
	n := s.parser.arg(0, 1)
	switch final {
	case 'J':
		s.eraseDisplay(s.parser.arg(0, 0))
	case 'K':
		s.eraseLine(s.parser.arg(0, 0))
	case 'X':
		x := s.nextColumn()
		s.eraseRows(s.Cur.Y, s.Cur.Y+1, x, min(x+n, s.Cols))
	case '@':
		s.shiftCells(n)
	case 'P':
		s.shiftCells(-n)
	case 'L':
		if s.inRegion() {
			s.insertRows(s.Cur.Y, n)
			s.carriageReturn()
		}
	case 'M':
		if s.inRegion() {
			s.deleteRows(s.Cur.Y, n)
			s.carriageReturn()
		}
	case 'S':
		s.scrollUp(n)
	case 'T':
		if s.parser.count == 1 { // with more, it starts highlight tracking
			s.insertRows(s.Margin.Top, n)
		}
	case 'b':
		s.repeat(n)
	default:
		return false
	}
	return true
}

// shiftCells is ICH, or DCH if n is negative.
func (s *Screen) shiftCells(n int) {
	if s.betweenSides() {
		c := s.eraser()
		s.edit(s.Cur.Y).shift(s.Cur.X, s.Margin.Right, n, c)
		s.Cur.Full = false
	}
}

func (s *Screen) settingSequence(final byte) {
	p := &s.parser
	switch final {
	case 'c':
		if p.arg(0, 0) == 0 {
			s.reply(deviceAttributes)
		}
	case 'g':
		switch p.arg(0, 0) {
		case 0:
			s.Tabs[s.Cur.X] = false
		case 3:
			clear(s.Tabs)
		}
	case 'h', 'l':
		for _, n := range p.params[:p.count] {
			s.Modes.set(ansiModes[n], final == 'h')
		}
	case 'n':
		s.reportStatus("")
	case 'r':
		s.setRows(p.arg(0, 1), p.arg(1, s.Rows))
	case 's':
		if s.Modes&modeSideMargins != 0 {
			s.setColumns(p.arg(0, 1), p.arg(1, s.Cols))
		} else {
			s.saveCursor()
		}
	case 't':
		s.windowOperation()
	case 'u':
		s.restoreCursor()
	}
}

// privateSequence acts on a CSI with a prefix or an intermediate byte.
func (s *Screen) privateSequence(final byte) {
	p := &s.parser
	name := make([]byte, 0, 3)
	for _, b := range [...]byte{p.prefix, p.intermediate, final} {
		if b != 0 {
			name = append(name, b)
		}
	}
	switch n := p.arg(0, 0); string(name) {
	case "?h", "?l":
		for _, mode := range p.params[:p.count] {
			s.setPrivateMode(mode, final == 'h')
		}
	case "?J", "?K": // no cell is protected
		s.editSequence(final)
	case "?n":
		s.reportStatus("?")
	case "$p":
		s.reply("\x1b[%d;%d$y", n, s.Modes.setting(ansiModes[n]))
	case "?$p":
		s.reply("\x1b[?%d;%d$y", n, s.privateSetting(n))
	case "!p":
		s.softReset()
	case " q":
		if n <= maxShape {
			s.Shape = n
		}
	case ">c":
		if n == 0 {
			s.reply("\x1b[>1;10;0c")
		}
	case "=c":
		if n == 0 {
			s.reply("\x1bP!|00000000" + stringEnd)
		}
	case ">q":
		s.reply("\x1bP>|cohort" + stringEnd)
	case ">m", ">n", "?m":
		s.otherKeysSequence(string(name))
	case ">u", "<u", "=u", "?u":
		s.kittySequence(p.prefix)
	}
}
