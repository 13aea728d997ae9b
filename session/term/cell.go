package term

import (
	"hash/maphash"
	"math/bits"
	"unicode/utf8"
	"unique"
)

// cell is a place on the grid, in 8 bytes and without pointers:
//
//	bits 0-23   a code point, or with isCluster an index into tables.clusters
//	bits 24-26  isCluster, isWide, isTail
//	bits 32-63  an index into tables.pens
//
// The zero cell is empty and plain. A wide character is an isWide cell followed
// by an isTail cell with the same pen; neither ever stands alone.
type cell uint64

const (
	codeBits  cell = 1<<24 - 1
	isCluster cell = 1 << 24
	isWide    cell = 1 << 25
	isTail    cell = 1 << 26
	penShift       = 32
	textBits  cell = 1<<penShift - 1
)

// blank returns an empty cell with c's pen.
func (c cell) blank() cell { return c &^ textBits }

// Text is an interned string, which compares as fast as a pointer. The zero
// Text is empty.
type Text struct{ handle unique.Handle[string] }

// Intern returns s as a Text.
func Intern(s string) Text {
	if s == "" {
		return Text{}
	}
	return Text{unique.Make(s)}
}

func (t Text) String() string {
	if t == (Text{}) {
		return ""
	}
	return t.handle.Value()
}

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(b []byte) error {
	*t = Intern(string(b))
	return nil
}

// pen is what the cells that were printed together share.
type pen struct {
	Style
	link Text
}

// The hash of pens is keyed, so that a program cannot choose ones that collide.
var (
	seed = maphash.MakeSeed()
	keys = [2]uint64{maphash.Comparable(seed, 0), maphash.Comparable(seed, 1)}
)

func (p *pen) hash() uint32 {
	high, low := bits.Mul64(uint64(p.Fg)<<32^uint64(p.Bg)^keys[0], uint64(p.Underline)<<32^uint64(p.Attr)^keys[1])
	h := high ^ low
	if p.link != (Text{}) {
		h ^= maphash.Comparable(seed, p.link)
	}
	return uint32(h * 0x9e3779b97f4a7c15 >> 32)
}

const (
	// spareEntries is how many pens and clusters may pile up, beyond twice
	// those in use, before the unused ones are dropped.
	spareEntries = 8192
	// maxLinkBytes bounds the hyperlinks that outlive a collection.
	maxLinkBytes = 1 << 20
)

// tables holds what does not fit in a cell. Entries are only added, until
// collect drops those that no cell uses. The zero value is ready.
type tables struct {
	pens      []pen    // pens[0] is the plain one
	slots     []uint32 // an open-addressed index of pens, for the speed of SGR
	clusters  []Text
	clusterAt map[string]cell
	linkBytes int
	live      int // entries after the last collection
}

// pen returns the pen of c.
func (t *tables) pen(c cell) pen {
	if c>>penShift == 0 {
		return pen{}
	}
	return t.pens[c>>penShift]
}

// blank returns an empty cell with pen p.
func (t *tables) blank(p pen) cell {
	if p == (pen{}) {
		return 0
	}
	if 2*len(t.pens) >= len(t.slots) {
		t.growSlots()
	}
	slot := t.slot(&p)
	if *slot == 0 {
		*slot = uint32(len(t.pens))
		t.pens = append(t.pens, p)
		t.linkBytes += len(p.link.String())
	}
	return cell(*slot) << penShift
}

// slot returns where p is indexed, or would be.
func (t *tables) slot(p *pen) *uint32 {
	for i := p.hash(); ; i++ {
		slot := &t.slots[int(i)&(len(t.slots)-1)]
		if *slot == 0 || t.pens[*slot] == *p {
			return slot
		}
	}
}

func (t *tables) growSlots() {
	if len(t.pens) == 0 {
		t.pens = append(t.pens, pen{})
	}
	t.slots = make([]uint32, 4<<bits.Len(uint(len(t.pens))))
	for i := 1; i < len(t.pens); i++ {
		*t.slot(&t.pens[i]) = uint32(i)
	}
}

// cluster returns the text bits for a cluster of several code points.
func (t *tables) cluster(text []byte) cell {
	c, ok := t.clusterAt[string(text)]
	if !ok {
		if t.clusterAt == nil {
			t.clusterAt = map[string]cell{}
		}
		interned := Intern(string(text))
		c = isCluster | cell(len(t.clusters))
		t.clusters = append(t.clusters, interned)
		t.clusterAt[interned.String()] = c
	}
	return c
}

// appendText appends the text of c, which is none if it is empty or a tail.
func (t *tables) appendText(b []byte, c cell) []byte {
	switch {
	case c&isCluster != 0:
		return append(b, t.clusters[c&codeBits].String()...)
	case c&codeBits != 0:
		return utf8.AppendRune(b, rune(c&codeBits))
	}
	return b
}

// crowded reports whether a collection is due.
func (t *tables) crowded() bool {
	return len(t.pens)+len(t.clusters) > 2*t.live+spareEntries || t.linkBytes > 2*maxLinkBytes
}

// collect keeps only the entries that the given rows use, and renumbers their
// cells. Any other cell that refers to t is void afterwards.
func (t *tables) collect(rowSets ...[]row) {
	old := *t
	*t = tables{pens: make([]pen, 1, cap(old.pens)+1), slots: make([]uint32, len(old.slots))}
	moved := make([]cell, len(old.pens)+1)
	for _, rows := range rowSets {
		for _, r := range rows {
			for x, c := range r.cells[:r.used] {
				r.cells[x] = t.adopt(c, &old, moved)
			}
		}
	}
	t.live = len(t.pens) + len(t.clusters)
}

// adopt translates a cell of old. moved remembers the pens met so far.
func (t *tables) adopt(c cell, old *tables, moved []cell) cell {
	id := c >> penShift
	if id != 0 && moved[id] == 0 {
		p := old.pens[id]
		if t.linkBytes > maxLinkBytes {
			p.link = Text{}
		}
		moved[id] = t.blank(p)
	}
	if c&isCluster != 0 {
		var text [maxCluster]byte
		c = c&isWide | t.cluster(old.appendText(text[:0], c))
	}
	return c&textBits | moved[id]
}

// tidy collects the screen's tables if that is due. The caller must not hold a
// cell across it.
func (s *Screen) tidy() {
	if s.tables.crowded() {
		s.tables.collect(s.primary.rows, s.alternate.rows, s.held.rows)
		s.penOK = false
	}
}

// currentPen returns an empty cell in the style that text is printed in.
func (s *Screen) currentPen() cell {
	if !s.penOK {
		s.internPen()
	}
	return s.pen
}

func (s *Screen) internPen() {
	s.tidy()
	s.pen, s.penOK = s.tables.blank(pen{s.Cur.Style, s.Link}), true
}

// eraser returns the cell that erasing leaves: it has the current background.
func (s *Screen) eraser() cell {
	if s.Cur.Style.Bg == 0 {
		return 0
	}
	s.tidy()
	return s.tables.blank(pen{Style: Style{Bg: s.Cur.Style.Bg}})
}
