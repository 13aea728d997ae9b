package term

import (
	"image/color"
	"strconv"

	"github.com/charmbracelet/x/ansi"
)

// Color is the default colour (zero), one of the palette, or a true colour.
type Color uint32

// The top byte of a Color is its kind.
const (
	basicColor   Color = 1 << 24 // SGR 30 to 37 and 90 to 97, which bold may brighten
	indexedColor Color = 2 << 24
	rgbColor     Color = 3 << 24
	colorKind    Color = 0xff << 24
)

// RGB returns a true colour.
func RGB(r, g, b uint8) Color { return rgbColor | Color(r)<<16 | Color(g)<<8 | Color(b) }

// ColorOf converts c, keeping a palette colour one. Nil is the default colour.
func ColorOf(c color.Color) Color {
	switch c := c.(type) {
	case nil:
		return 0
	case ansi.BasicColor:
		return basicColor | Color(c&15)
	case ansi.IndexedColor:
		return indexedColor | Color(c)
	}
	return trueColor(c)
}

func trueColor(c color.Color) Color {
	r, g, b, _ := c.RGBA()
	return RGB(uint8(r>>8), uint8(g>>8), uint8(b>>8))
}

// Value is the inverse of ColorOf.
func (c Color) Value() color.Color {
	switch c & colorKind {
	case basicColor:
		return ansi.BasicColor(c & 15)
	case indexedColor:
		return ansi.IndexedColor(c)
	case rgbColor:
		return color.RGBA{R: uint8(c >> 16), G: uint8(c >> 8), B: uint8(c), A: 0xff}
	}
	return nil
}

// Attr is a set of text attributes, with at most one kind of underline.
type Attr uint32

// The attributes. The kinds of underline are the values of the bits Underlines.
const (
	Underline Attr = iota + 1
	DoubleUnderline
	CurlyUnderline
	DottedUnderline
	DashedUnderline
	Underlines Attr = 7
)

// The attributes that combine freely.
const (
	Bold Attr = 8 << iota
	Faint
	Italic
	Blink
	Reverse
	Conceal
	Strike
	Overline
)

// attrCodes lists the SGR parameters that turn attributes on and off.
var attrCodes = [...]struct {
	attr    Attr
	on, off int
}{
	{Bold, 1, 22}, {Faint, 2, 22}, {Italic, 3, 23}, {Blink, 5, 25},
	{Reverse, 7, 27}, {Conceal, 8, 28}, {Strike, 9, 29}, {Overline, 53, 55},
}

// Style is how a cell looks. The zero Style is plain text.
type Style struct {
	Fg        Color `json:"fg"`
	Bg        Color `json:"bg"`
	Underline Color `json:"underline"`
	Attr      Attr  `json:"attr"`
}

// AppendSGR appends the shortest sequence that it knows to change a terminal's
// style from from to st.
func (st Style) AppendSGR(b []byte, from Style) []byte {
	if st == from {
		return b
	}
	b = append(b, "\x1b["...)
	if st == (Style{}) {
		return append(b, 'm')
	}
	start := len(b)
	b = st.appendChanges(b, from)
	if middle := len(b); from != (Style{}) {
		b = st.appendChanges(append(b, "0;"...), Style{})
		if reset := b[middle:]; len(reset) < middle-start {
			b = append(b[:start], reset...)
		} else {
			b = b[:middle]
		}
	}
	b[len(b)-1] = 'm'
	return b
}

// appendChanges appends SGR parameters, each followed by a semicolon.
func (st Style) appendChanges(b []byte, from Style) []byte {
	if st.Attr != from.Attr {
		b = appendAttrs(b, from.Attr, st.Attr)
	}
	if st.Fg != from.Fg {
		b = appendColor(b, 30, st.Fg)
	}
	if st.Bg != from.Bg {
		b = appendColor(b, 40, st.Bg)
	}
	if st.Underline != from.Underline {
		b = appendColor(b, 50, st.Underline)
	}
	return b
}

func appendAttrs(b []byte, from, to Attr) []byte {
	if from&^to&(Bold|Faint) != 0 { // one parameter ends both
		b = appendParam(b, 22, ';')
		from &^= Bold | Faint
	}
	for _, code := range attrCodes {
		if to&^from&code.attr != 0 {
			b = appendParam(b, code.on, ';')
		} else if from&^to&code.attr != 0 {
			b = appendParam(b, code.off, ';')
		}
	}
	switch line := to & Underlines; line {
	case from & Underlines:
		return b
	case 0:
		return appendParam(b, 24, ';')
	case Underline:
		return appendParam(b, 4, ';')
	default:
		return appendParam(append(b, "4:"...), int(line), ';')
	}
}

// appendColor takes 30, 40 or 50 as base for text, background or underline.
func appendColor(b []byte, base int, c Color) []byte {
	kind, n := c&colorKind, int(c&0xff)
	sep := byte(';')
	if base == 50 { // a terminal that lacks 58 would take its arguments for attributes
		sep = ':'
	}
	switch {
	case kind == 0:
		return appendParam(b, base+9, ';')
	case kind == rgbColor:
		b = append(appendParam(b, base+8, sep), '2', sep)
		if sep == ':' {
			b = append(b, sep) // the colour space
		}
		b = appendParam(appendParam(b, int(c>>16&0xff), sep), int(c>>8&0xff), sep)
	case kind == indexedColor || base == 50:
		b = append(appendParam(b, base+8, sep), '5', sep)
	case n < 8:
		n += base
	default:
		n += base + 60 - 8
	}
	return appendParam(b, n, ';')
}

func appendParam(b []byte, n int, end byte) []byte {
	return append(strconv.AppendInt(b, int64(n), 10), end)
}

// setGraphics is SGR.
func (s *Screen) setGraphics() {
	p, st := &s.parser, &s.Cur.Style
	s.penOK = false
	for i := 0; i < p.count; i++ {
		subs := p.subParams(i)
		switch n := p.params[i]; {
		case n == 0:
			*st = Style{}
		case n >= 30 && n <= 37:
			st.Fg = basicColor | Color(n-30)
		case n >= 40 && n <= 47:
			st.Bg = basicColor | Color(n-40)
		case n >= 90 && n <= 97:
			st.Fg = basicColor | Color(n-90+8)
		case n >= 100 && n <= 107:
			st.Bg = basicColor | Color(n-100+8)
		case n == 38:
			subs = p.readColor(i, subs, &st.Fg)
		case n == 48:
			subs = p.readColor(i, subs, &st.Bg)
		case n == 58:
			subs = p.readColor(i, subs, &st.Underline)
		case n == 39:
			st.Fg = 0
		case n == 49:
			st.Bg = 0
		case n == 59:
			st.Underline = 0
		case n == 4 && subs > 0:
			if line := Attr(p.params[i+1]); line <= DashedUnderline {
				st.Attr = st.Attr&^Underlines | line
			}
		default:
			st.Attr = st.Attr.apply(n)
		}
		i += subs
	}
}

// apply returns a as the SGR parameter n leaves it.
func (a Attr) apply(n int) Attr {
	switch n {
	case 4:
		return a&^Underlines | Underline
	case 21:
		return a&^Underlines | DoubleUnderline
	case 24:
		return a &^ Underlines
	case 6:
		return a | Blink
	}
	for _, code := range attrCodes {
		switch n {
		case code.on:
			return a | code.attr
		case code.off:
			a &^= code.attr
		}
	}
	return a
}

// readColor reads the arguments of the SGR 38, 48 or 58 at i, in the form with
// colons or with semicolons, and returns how many there were.
func (p *parser) readColor(i, subs int, c *Color) int {
	args := p.params[i+1 : p.count]
	if subs > 0 {
		args = args[:subs]
	}
	switch {
	case len(args) >= 2 && args[0] == 5:
		if args[1] <= 0xff {
			*c = indexedColor | Color(args[1])
		}
		return max(subs, 2)
	case len(args) >= 4 && args[0] == 2:
		if subs > 4 {
			args = args[1:] // the colour space
		}
		if args[1]|args[2]|args[3] <= 0xff {
			*c = RGB(uint8(args[1]), uint8(args[2]), uint8(args[3]))
		}
		return max(subs, 4)
	}
	return len(args)
}
