package tty

import (
	"fmt"
	"image"
	"slices"
	"strconv"
	"unicode"

	"github.com/charmbracelet/colorprofile"

	"cohort/session/term"
)

const (
	beginSync        = "\x1b[?2026h"
	endSync          = "\x1b[?2026l"
	hideCursor       = "\x1b[?25l"
	showCursor       = "\x1b[?25h"
	endLink          = "\x1b]8;;\x1b\\"
	resetCursorColor = "\x1b]112\a"

	// smallFrame is the size of a frame that reaches the screen at once anyway.
	smallFrame = 128
	// minErase is the number of blanks from which erasing them is shorter.
	minErase = 9
	unknown  = -1
)

// unknownCell stands for a cell that could show anything.
var unknownCell = term.Cell{Rune: unknown, Width: 1}

// painter knows the state of the terminal, and writes what changes it.
type painter struct {
	profile       colorprofile.Profile
	erasesInColor bool
	// converted caches colours for the profile; conversion is slow.
	converted [256]struct{ from, to term.Color }

	out    []byte
	start  int      // of this frame in out
	hashes []uint64 // room for findShift

	have   grid
	stale  bool // the terminal must be cleared to match have
	x, y   int  // the cursor; either can be unknown
	style  term.Style
	link   term.Text
	linked bool // link was safe to send
	cursor term.Cursor
	modes  inputModes
}

// inputModes are reports that the terminal sends only while a pane wants them.
type inputModes struct{ motion, releases bool }

// forget drops what is known of the screen.
func (p *painter) forget(size image.Point) { p.have, p.stale = newGrid(size), true }

func (p *painter) write(s string) { p.out = append(p.out, s...) }

// csi writes a sequence with one parameter whose default is 1.
func (p *painter) csi(n int, final byte) {
	p.write("\x1b[")
	if n != 1 {
		p.out = strconv.AppendInt(p.out, int64(n), 10)
	}
	p.out = append(p.out, final)
}

// csi2 writes a sequence with two parameters.
func (p *painter) csi2(a, b int, final byte) {
	p.csi(a, ';')
	p.out = append(strconv.AppendInt(p.out, int64(b), 10), final)
}

func (p *painter) begin(out []byte) {
	p.out, p.start = out, len(out)
	if p.stale {
		p.write(hideCursor + "\x1b[m\x1b[r\x1b[H\x1b[2J")
		p.stale, p.x, p.y, p.style, p.cursor.Visible = false, 0, 0, term.Style{}, false
	}
}

// end places the cursor and returns the frame.
func (p *painter) end(cursor term.Cursor, sync bool) []byte {
	p.setLink(term.Text{})
	large := len(p.out)-p.start > smallFrame
	if p.cursor.Visible && (!cursor.Visible || large && !sync) { // or it would be seen to jump about
		p.out, p.cursor.Visible = slices.Insert(p.out, p.start, []byte(hideCursor)...), false
	}
	if cursor.Visible {
		p.placeCursor(cursor)
	}
	if large && sync {
		p.out = append(slices.Insert(p.out, p.start, []byte(beginSync)...), endSync...)
	}
	return p.out
}

func (p *painter) placeCursor(cursor term.Cursor) {
	p.moveTo(cursor.X, cursor.Y)
	if cursor.Shape != p.cursor.Shape {
		p.out = fmt.Appendf(p.out, "\x1b[%d q", cursor.Shape)
	}
	switch {
	case cursor.Color == p.cursor.Color || p.profile <= colorprofile.ASCII:
	case cursor.Color == 0:
		p.write(resetCursorColor)
	default:
		r, g, b, _ := cursor.Color.Value().RGBA()
		p.out = fmt.Appendf(p.out, "\x1b]12;#%02x%02x%02x\a", r>>8, g>>8, b>>8)
	}
	if !p.cursor.Visible {
		p.write(showCursor)
	}
	p.cursor = cursor
}

func (p *painter) setModes(modes inputModes) {
	if modes.motion && !p.modes.motion {
		p.write("\x1b[?1003h")
	} else if !modes.motion && p.modes.motion {
		p.write("\x1b[?1003l\x1b[?1002h")
	}
	if modes.releases && !p.modes.releases {
		p.write("\x1b[=7u")
	} else if !modes.releases && p.modes.releases {
		p.write("\x1b[=5u")
	}
	p.modes = modes
}

func (p *painter) moveTo(x, y int) {
	switch {
	case y == p.y && x == p.x:
	case y == p.y && x == 0:
		p.write("\r")
	case y == p.y && x == p.x-1:
		p.write("\b")
	case y == p.y && p.x != unknown && x > p.x:
		p.csi(x-p.x, 'C')
	case y == p.y:
		p.csi(x+1, 'G')
	case y == p.y+1 && p.y != unknown && x <= 9:
		p.write("\r\n")
		if x > 0 {
			p.csi(x, 'C')
		}
	case x == 0:
		p.csi(y+1, 'H')
	case x == p.x && p.y != unknown && y < p.y:
		p.csi(p.y-y, 'A')
	case x == p.x && p.y != unknown:
		p.csi(y-p.y, 'B')
	default:
		p.csi2(y+1, x+1, 'H')
	}
	p.x, p.y = x, y
}

// marksBlank holds the attributes that show on a space.
const marksBlank = term.Underlines | term.Reverse | term.Strike | term.Overline

// blank reports whether c shows nothing but its background.
func blank(c *term.Cell) bool {
	return c.Rune == ' ' && c.Style.Attr&marksBlank == 0 && c.Cluster == term.Text{} && c.Link == term.Text{}
}

func alike(a, b *term.Cell) bool {
	if a.Rune != b.Rune || a.Style.Bg != b.Style.Bg {
		return false
	}
	return blank(a) && blank(b) || *a == *b
}

func (p *painter) paintRow(y int, want []term.Cell) {
	have := p.have.row(y)
	for x := 0; x < len(want); {
		if alike(&want[x], &have[x]) {
			x++
			continue
		}
		if want[x].Width == 0 {
			x--
		}
		p.reach(x, y, want)
		if n := p.erase(want[x:], have[x:]); n > 0 {
			x += n
		} else {
			x += p.put(want[x:], have[x:])
		}
	}
}

// reach moves to column x, by printing what is there if that is shorter.
func (p *painter) reach(x, y int, row []term.Cell) {
	if y == p.y && p.x != unknown && x > p.x && x-p.x <= 3 {
		for ; p.x < x; p.x++ {
			c := &row[p.x]
			if c.Width != 1 || c.Rune > '~' || c.Cluster != (term.Text{}) || c.Link != p.link || !p.matchesStyle(c) {
				break
			}
			p.out = append(p.out, byte(c.Rune))
		}
	}
	p.moveTo(x, y)
}

// matchesStyle reports whether c can be printed in the present style.
func (p *painter) matchesStyle(c *term.Cell) bool {
	return c.Style == p.style || blank(c) && c.Style.Bg == p.style.Bg && p.style.Attr&marksBlank == 0
}

func (p *painter) useStyleOf(c *term.Cell) {
	if !p.matchesStyle(c) {
		p.setStyle(c.Style)
	}
	p.setLink(c.Link)
}

// erase paints the blanks that want starts with, and returns their number. It
// returns 0 if printing them is shorter.
func (p *painter) erase(want, have []term.Cell) int {
	bg := want[0].Style.Bg
	if !blank(&want[0]) || bg != 0 && !p.erasesInColor {
		return 0
	}
	run, wrong := 0, 0
	for ; run < len(want) && blank(&want[run]) && want[run].Style.Bg == bg; run++ {
		if !alike(&want[run], &have[run]) {
			wrong = run + 1
		}
	}
	switch {
	case run == len(want) && wrong > len("\x1b[K"):
		p.useStyleOf(&want[0])
		p.write("\x1b[K")
	case wrong >= minErase:
		p.useStyleOf(&want[0])
		p.eraseCells(have, wrong)
	default:
		return 0
	}
	return copy(have, want[:run])
}

// eraseCells erases the first n cells of have, and never half a wide character:
// tmux would keep the other half, and later clear a neighbour with it.
func (p *painter) eraseCells(have []term.Cell, n int) {
	if n < len(have) && have[n].Width == 0 {
		have[n] = unknownCell
		n++
	}
	p.csi(n, 'X')
}

// put prints want[0], and returns its width.
func (p *painter) put(want, have []term.Cell) int {
	c := &want[0]
	width := int(c.Width)
	p.useStyleOf(c)
	if widthIsCertain(c) {
		p.out = c.AppendText(p.out)
		if p.x += width; width == len(want) {
			p.x = unknown
		}
	} else {
		// The terminal may draw it narrower, so clear its place, or wider, so paint
		// again what it could cover. Either way, the next move is absolute.
		p.eraseCells(have, width)
		p.out, p.x = c.AppendText(p.out), unknown
		fill(have[width:min(widestGuess(c), len(have))], unknownCell)
	}
	return copy(have, want[:width])
}

// widthIsCertain reports whether terminals agree on the width of c.
func widthIsCertain(c *term.Cell) bool {
	switch r := c.Rune; {
	case c.Cluster != term.Text{}:
		return false
	case c.Width == 2: // kana, ideographs, Hangul and full-width forms
		return r >= 0x3000 && r <= 0x3029 || r >= 0x3041 && r <= 0x3096 || r >= 0x309b && r <= 0x30ff ||
			r >= 0x4e00 && r <= 0x9fff || r >= 0xac00 && r <= 0xd7a3 || r >= 0xff01 && r <= 0xff60
	default: // Latin, Greek, Cyrillic, punctuation, symbols and boxes
		return r < 0x300 && r != '\u00ad' || r >= 0x391 && r <= 0x482 || r >= 0x2010 && r <= 0x205e || r >= 0x2100 && r <= 0x2b73
	}
}

// widestGuess returns the most columns that a terminal might give c.
func widestGuess(c *term.Cell) int {
	columns := 0
	for _, r := range c.Cluster.String() {
		if !unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
			columns += 2
		}
	}
	return max(columns, 2)
}

func (p *painter) setStyle(style term.Style) {
	p.out = p.degrade(style).AppendSGR(p.out, p.degrade(p.style))
	p.style = style
}

func (p *painter) setLink(link term.Text) {
	if link == p.link {
		return
	}
	target := safeLink(link.String())
	if target != "" || p.linked {
		p.write("\x1b]8;;" + target + "\x1b\\")
	}
	p.link, p.linked = link, target != ""
}
