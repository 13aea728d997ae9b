package term

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// A packed line is a row as UTF-8 that refers to no table. The history and the
// stored format are made of them. It starts with a uvarint, its width in cells
// times two, plus one if it is wrapped. Control bytes mean:
const (
	packEmpty  = iota // a cell without a character
	packPen           // a byte of the changed* bits, then the fields that changed
	packNarrow        // a length byte, then the text of a cell of one column
	packWide          // the same for two columns
	packPlain         // back to the plain pen
)

// maxLinkedLine is the size from which a packed line loses its further links.
const maxLinkedLine = 8 << 10

const (
	changedFg = 1 << iota
	changedBg
	changedUnderline
	changedAttr
	changedLink
)

// packedHeader returns what the start of a line says, and the rest of it.
func packedHeader(line []byte) (width int, wrapped bool, body []byte) {
	head, n := binary.Uvarint(line)
	if n <= 0 || head > 2*maxSide+1 {
		return -1, false, nil
	}
	return int(head >> 1), head&1 != 0, line[n:]
}

// pack appends r as a packed line.
func (t *tables) pack(b []byte, r *row) []byte {
	cells := r.cells[:r.used]
	for len(cells) > 0 && cells[len(cells)-1] == 0 {
		cells = cells[:len(cells)-1]
	}
	head := uint64(len(cells)) << 1
	if r.wrapped {
		head |= 1
	}
	b = binary.AppendUvarint(b, head)
	var current cell
	var written pen
	for start := len(b); len(cells) > 0; {
		if c := cells[0]; c.blank() != current {
			p := t.pen(c)
			if len(b)-start > maxLinkedLine {
				p.link = Text{}
			}
			b, current, written = appendPen(b, written, p), c.blank(), p
		}
		b, cells = packRun(b, cells, current)
		if len(cells) > 0 && cells[0]&^(codeBits|isWide) == current|isCluster {
			text, kind := t.clusters[cells[0]&codeBits].String(), byte(packNarrow)
			if cells[0]&isWide != 0 {
				kind = packWide
			}
			b, cells = append(append(b, kind, byte(len(text))), text...), cells[1:]
		}
	}
	return b
}

// packRun packs cells up to one that is a cluster or has another pen.
func packRun(b []byte, cells []cell, pen cell) ([]byte, []cell) {
	n := len(b)
	b = slices.Grow(b, utf8.UTFMax*len(cells))
	b = b[:cap(b)]
	for i, c := range cells {
		switch c ^= pen; {
		case c < utf8.RuneSelf:
			b[n] = byte(c)
			n++
		case c == isTail:
		case c&^(codeBits|isWide) == 0:
			n += utf8.EncodeRune(b[n:], rune(c&codeBits))
		default:
			return b[:n], cells[i:]
		}
	}
	return b[:n], nil
}

func appendPen(b []byte, from, to pen) []byte {
	if to == (pen{}) {
		return append(b, packPlain)
	}
	b = append(b, packPen, 0)
	at, changed := len(b)-1, byte(0)
	if to.Fg != from.Fg {
		b, changed = packColor(b, to.Fg), changed|changedFg
	}
	if to.Bg != from.Bg {
		b, changed = packColor(b, to.Bg), changed|changedBg
	}
	if to.Underline != from.Underline {
		b, changed = packColor(b, to.Underline), changed|changedUnderline
	}
	if to.Attr != from.Attr {
		b, changed = binary.LittleEndian.AppendUint16(b, uint16(to.Attr)), changed|changedAttr
	}
	if to.link != from.link {
		link := to.link.String()
		b, changed = append(binary.AppendUvarint(b, uint64(len(link))), link...), changed|changedLink
	}
	b[at] = changed
	return b
}

func packColor(b []byte, c Color) []byte {
	if c&colorKind == rgbColor {
		return binary.BigEndian.AppendUint32(b, uint32(c))
	}
	return append(b, byte(c>>24), byte(c))
}

// unpack appends the cells of a packed line. It reports whether the line was
// sound; the cells are fit for a row either way.
func (t *tables) unpack(cells []cell, line []byte) (_ []cell, ok bool) {
	width, _, body := packedHeader(line)
	in := reader{data: body, failed: width < 0}
	var p pen
	var current cell
	for len(in.data) > 0 {
		switch op := in.data[0]; op {
		case packEmpty:
			in.byte()
			cells = append(cells, current)
		case packPlain:
			in.byte()
			p, current = pen{}, 0
		case packPen:
			in.byte()
			in.pen(&p)
			current = t.blank(p)
		case packNarrow, packWide:
			in.byte()
			if text := in.take(int(in.byte())); soundCluster(text) {
				cells = appendCell(cells, current|t.cluster(text), op == packWide)
			} else {
				in.fail()
			}
		default:
			char, n := utf8.DecodeRune(in.data)
			in.data = in.data[n:]
			if class := classOf(char); class != dropped {
				cells = appendCell(cells, current|cell(char), class&widthBits == 2)
			} else {
				in.fail()
			}
		}
	}
	return cells, !in.failed
}

func appendCell(cells []cell, c cell, wide bool) []cell {
	if wide {
		return append(cells, c|isWide, c.blank()|isTail)
	}
	return append(cells, c)
}

func soundCluster(text []byte) bool {
	for _, r := range string(text) {
		if classOf(r) == dropped {
			return false
		}
	}
	return len(text) > 0 && len(text) <= maxCluster && utf8.Valid(text)
}

// reader takes fields from stored bytes. After a failure it yields zeros.
type reader struct {
	data   []byte
	failed bool
}

func (r *reader) fail() { r.data, r.failed = nil, true }

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.data) {
		r.fail()
		return nil
	}
	field := r.data[:n]
	r.data = r.data[n:]
	return field
}

func (r *reader) byte() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// field takes bytes that follow their length.
func (r *reader) field() []byte {
	size, n := binary.Uvarint(r.data)
	if n <= 0 {
		r.fail()
		return nil
	}
	r.data = r.data[n:]
	return r.take(int(size))
}

func (r *reader) color() Color {
	c := Color(r.byte()) << 24
	if c == rgbColor {
		return RGB(r.byte(), r.byte(), r.byte())
	}
	if c |= Color(r.byte()); !c.sound() {
		r.fail()
		return 0
	}
	return c
}

func (c Color) sound() bool {
	return c == 0 || c&^15 == basicColor || c&^0xff == indexedColor || c&colorKind == rgbColor
}

func (r *reader) pen(p *pen) {
	changed := r.byte()
	if changed&changedFg != 0 {
		p.Fg = r.color()
	}
	if changed&changedBg != 0 {
		p.Bg = r.color()
	}
	if changed&changedUnderline != 0 {
		p.Underline = r.color()
	}
	if changed&changedAttr != 0 {
		p.Attr = Attr(r.byte()) | Attr(r.byte())<<8
	}
	if changed&changedLink != 0 {
		p.link = internLink(string(r.field()))
	}
}

// load replaces the cells of r with a packed line, cropped to fit.
func (r *row) load(line []byte, t *tables) bool {
	clear(r.cells)
	cells, ok := t.unpack(r.cells[:0], line)
	r.used = min(len(cells), len(r.cells))
	(&row{cells: cells}).cut(r.used)
	copy(r.cells, cells)
	_, r.wrapped, _ = packedHeader(line)
	return ok
}
