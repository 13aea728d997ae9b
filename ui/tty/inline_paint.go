package tty

import (
	"image"
	"slices"

	"cohort/session/term"
)

// scrollPainter paints a Screen line by line, so that what leaves its top goes into the
// terminal's scrollback. It does not know on which row it began, so it moves up and down
// only by steps, and never above its own first line: what was there before cannot be
// painted over.
type scrollPainter struct {
	painter
	shownLines
	primary shownLines // as it was left, while the alternate screen shows
	alt     bool
	wanted  wantedInput
	row     []term.Cell
}

// shownLines is the lines that the terminal shows, by their numbers in the Screen.
// Line n is row n modulo the height of cells.
type shownLines struct {
	size      image.Point
	cells     grid
	joined    []bool // by row: the terminal knows that its text goes on in the next
	top, next int    // the first, and the one after the last
	settled   int    // the lines before this one can change no more
	at        int    // the line of the cursor
	guessed   int    // the lines before this one are as the terminal has wrapped them
}

// wantedInput is what the terminal reports only while the program asks for it.
type wantedInput struct{ mouse, motion, focus, paste, modifiers, releases bool }

// paint returns the bytes that bring the terminal up to date, valid until the next call.
func (p *scrollPainter) paint(s *term.Screen) []byte {
	// Without wrapping, a character that is wider than expected cannot scroll the terminal.
	const noWrap, wrap = "\x1b[?7l", "\x1b[?7h"
	p.begin(append(p.out[:0], noWrap...))
	p.switchScreen(s)
	size := image.Pt(s.Size())
	p.row = slices.Grow(p.row[:0], size.X)[:size.X]
	first, top, _ := s.Lines()
	cursor := s.Cursor()
	switch {
	case size != p.size && p.alt:
		p.write("\x1b[H")
		p.restart(size, top)
	case p.size.X == 0:
		p.restart(size, first)
	case size != p.size:
		p.followReflow(s)
	case first > p.settled || top < p.settled: // The program has cleared its history.
		p.goTo(p.top)
		p.restart(size, min(first, top))
	case p.changesGuess(s):
		p.goTo(p.settled)
		p.restart(size, p.settled)
	}
	p.paintLines(s, p.lastLine(s))
	p.settled = top
	p.goTo(top + cursor.Y)
	p.setLink(term.Text{})
	p.setStyle(term.Style{})
	p.setWanted(wantedInput{s.WantsMouse(), s.WantsMotion(), s.WantsFocus(), s.WantsPaste(), s.WantsExactKeys(), s.WantsReleases()})
	cursor.Y = p.y
	p.moveTo(cursor.X, cursor.Y) // Even a hidden one, since a resize is followed from there.
	if p.out = p.end(cursor, true); len(p.out) == p.start {
		return nil
	}
	return append(p.out, wrap...)
}

// switchScreen follows the program to the alternate screen and back.
func (p *scrollPainter) switchScreen(s *term.Screen) {
	if s.AltScreen() == p.alt {
		return
	}
	p.setWanted(wantedInput{}) // Each screen has keyboard flags of its own.
	if p.alt = !p.alt; p.alt {
		p.write("\x1b[?1049h")
		p.primary, p.shownLines = p.shownLines, shownLines{}
		return
	}
	p.write("\x1b[?1049l")
	p.shownLines, p.x = p.primary, unknown
	p.have = p.cells
}

// restart erases from the cursor's row down, and makes that row the given line.
func (p *scrollPainter) restart(size image.Point, line int) {
	p.write("\r\x1b[K\x1b[C\x1b[J\r") // From the very corner, tmux would add the screen to its history.
	p.shownLines = shownLines{size: size, cells: newGrid(size), joined: make([]bool, size.Y), top: line, next: line + 1, settled: line, at: line}
	p.have, p.x = p.cells, 0
}

// followReflow takes the terminal to have wrapped its lines again as the screen has. They are not
// painted anew, since it may have moved some into its scrollback, which would then have them twice.
func (p *scrollPainter) followReflow(s *term.Screen) {
	_, top, _ := s.Lines()
	p.restart(image.Pt(s.Size()), top+s.Cursor().Y)
	p.top, p.settled, p.guessed = top, top, p.at
	for n := top; n < p.guessed; n++ {
		p.joined[n%p.size.Y] = s.Line(n, p.cells.row(n%p.size.Y))
	}
}

// changesGuess reports whether the program has gone back to the lines that followReflow left.
func (p *scrollPainter) changesGuess(s *term.Screen) bool {
	for n := p.settled; n < p.guessed; n++ {
		if wrapped := s.Line(n, p.row); wrapped != p.joined[n%p.size.Y] || !p.shows(n, p.row) {
			return true
		}
	}
	_, top, _ := s.Lines()
	return top+s.Cursor().Y < p.guessed
}

func (p *scrollPainter) shows(n int, cells []term.Cell) bool {
	return slices.EqualFunc(cells, p.cells.row(n%p.size.Y), func(a, b term.Cell) bool { return alike(&a, &b) })
}

// lastLine returns the last line that the terminal must show.
func (p *scrollPainter) lastLine(s *term.Screen) int {
	_, top, end := s.Lines()
	// Once a line has left the top, as in clearing, the two have the same rows. The mouse needs that too.
	if top > 0 || s.WantsMouse() {
		return end - 1
	}
	last := end - 1
	for ; last >= p.next && last > top+s.Cursor().Y; last-- {
		s.Line(last, p.row)
		if slices.ContainsFunc(p.row, func(c term.Cell) bool { return !alike(&c, &term.Blank) }) {
			break
		}
	}
	return last
}

func (p *scrollPainter) paintLines(s *term.Screen, last int) {
	for n := p.settled; n <= last; n++ {
		if n == p.next {
			p.goTo(n - 1)
			p.setStyle(term.Style{}) // A new row would take its background.
			p.write("\r\n")
			p.stepDown(0)
		}
		y := n % p.size.Y
		wrapped := s.Line(n, p.row) && n < last
		if p.joined[y] && !wrapped {
			p.goTo(n)
			p.setStyle(term.Style{})
			p.write("\x1b[2K")
			fill(p.cells.row(y), term.Blank)
			p.joined[y] = false
		}
		if !p.shows(n, p.row) {
			p.goTo(n)
			p.paintRow(y, p.row)
			p.joined[y] = false
		}
		if wrapped && !p.joined[y] {
			p.join(n)
		}
	}
}

// join has the terminal itself wrap from line n to the next, so that a long
// address is copied and opened in one piece.
func (p *scrollPainter) join(n int) {
	x := len(p.row) - 1
	if p.row[x].Width == 0 {
		x--
	}
	if !widthIsCertain(&p.row[x]) || p.size.X < 3 {
		return
	}
	p.goTo(n)
	p.joined[p.y] = true
	p.moveTo(x, p.y)
	p.useStyleOf(&p.row[x])
	p.write("\x1b[?7h")
	p.out = p.row[x].AppendText(p.out)
	p.setLink(term.Text{})
	p.setStyle(term.Style{})
	p.write(" \x1b[?7l")
	p.stepDown(1)
	fill(p.cells.row(p.y)[:2], unknownCell)
}

// stepDown notes that the cursor has gone to column x of the next line, which may be a new one.
func (p *scrollPainter) stepDown(x int) {
	p.at++
	p.x, p.y = x, p.at%p.size.Y
	if p.at == p.next {
		p.next++
		p.top = max(p.top, p.next-p.size.Y)
		fill(p.cells.row(p.y), term.Blank)
		p.joined[p.y] = false
	}
}

// goTo moves to a line that the terminal shows.
func (p *scrollPainter) goTo(n int) {
	if n < p.at {
		p.csi(p.at-n, 'A')
	} else if n > p.at {
		p.csi(n-p.at, 'B')
	}
	p.at, p.y = n, n%p.size.Y
}

func (p *scrollPainter) setWanted(now wantedInput) {
	was := p.wanted
	toggle := func(changed, on bool, set, reset string) {
		if changed && on {
			p.write(set)
		} else if changed {
			p.write(reset)
		}
	}
	toggle(now.mouse != was.mouse, now.mouse, "\x1b[?1002h\x1b[?1006h", "\x1b[?1003l\x1b[?1002l\x1b[?1006l")
	toggle(now.motion != was.motion && now.mouse, now.motion, "\x1b[?1003h", "\x1b[?1003l\x1b[?1002h")
	toggle(now.focus != was.focus, now.focus, "\x1b[?1004h", "\x1b[?1004l")
	toggle(now.paste != was.paste, now.paste, "\x1b[?2004h", "\x1b[?2004l")
	toggle(now.modifiers != was.modifiers, now.modifiers, "\x1b[>4;2m\x1b[=5u", "\x1b[>4m\x1b[=0u")
	toggle(now.releases != was.releases && now.modifiers, now.releases, "\x1b[=7u", "\x1b[=5u")
	p.wanted = now
}
