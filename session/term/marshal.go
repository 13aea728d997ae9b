package term

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"cohort/vm/problem"
)

// A stored screen is its version byte, then fields that each follow their
// length as a uvarint, then a CRC-32 of all that. The fields are the header as
// JSON and the packed lines of the history, the primary screen and, if it has
// been used, the alternate one.
const storedVersion = 1

type storedHeader struct {
	state
	Pending      []byte `json:"pending"` // an unfinished sequence or character
	HistoryLimit int    `json:"history_limit"`
	HistoryFirst int    `json:"history_first"`
	HistoryLines int    `json:"history_lines"`
}

var errDamaged = errors.New("the stored screen is damaged")

// MarshalLater takes the whole state for Restore, but for the replies and events
// that have not been taken. The work that grows with the history is left to encode,
// which may run while the screen goes on.
func (s *Screen) MarshalLater() (encode func() []byte, err error) {
	h := s.history.share()
	header, err := json.Marshal(storedHeader{s.state, s.parser.pending(), h.limit, h.first, h.end - h.first})
	if err != nil {
		return nil, fmt.Errorf("store a screen: %w", err)
	}
	var rows []byte
	for _, g := range []*grid{&s.primary, &s.alternate} {
		for y := range g.rows {
			h.packed = s.tables.pack(h.packed[:0], g.row(y))
			rows = appendField(rows, h.packed)
		}
	}
	return func() []byte {
		b := make([]byte, 0, len(header)+h.size+len(rows)+16)
		b = appendField(append(b, storedVersion), header)
		room := make([]byte, blockSize)
		for _, block := range h.blocks {
			block = block.inflate(room)
			for n := max(block.first, h.first); n < block.first+len(block.ends); n++ {
				b = appendField(b, block.line(n))
			}
		}
		b = append(b, rows...)
		return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	}, nil
}

func appendField(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// Restore returns the screen that MarshalLater stored.
func Restore(data []byte) (*Screen, error) {
	end := len(data) - crc32.Size
	if end < 1 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errDamaged
	}
	if data[0] != storedVersion {
		return nil, problem.New("the screen was stored in format %d, which this release does not know", data[0]).Hint("Upgrade cohort")
	}
	in := reader{data: data[1:end]}
	var header storedHeader
	if err := json.Unmarshal(in.field(), &header); err != nil || !header.sound() {
		return nil, errDamaged
	}
	s := New(header.Cols, header.Rows, header.HistoryLimit)
	s.state = header.state
	s.Outer = s.withDefaults()
	s.history.first, s.history.end = header.HistoryFirst, header.HistoryFirst
	if !s.loadHistory(&in, header.HistoryLines) || !s.loadGrid(&in, &s.primary) {
		return nil, errDamaged
	}
	if len(in.data) > 0 || s.Alt == 1 {
		if s.alternate = s.newGrid(); !s.loadGrid(&in, &s.alternate) || len(in.data) > 0 {
			return nil, errDamaged
		}
	}
	s.useGrid(s.Alt)
	if s.feed(header.Pending, len(header.Pending)); !bytes.Equal(s.parser.pending(), header.Pending) {
		return nil, errDamaged
	}
	return s, nil
}

func (s *Screen) loadHistory(in *reader, lines int) bool {
	for range lines {
		line := in.field()
		if width, _, _ := packedHeader(line); width < 0 {
			return false
		}
		s.history.add(line) // the rest of it is checked whenever it is read
	}
	s.history.trim(s.Cols)
	return true
}

func (s *Screen) loadGrid(in *reader, g *grid) bool {
	for y := range g.rows {
		if !g.row(y).load(in.field(), &s.tables) {
			return false
		}
	}
	return true
}

// sound reports whether a screen can run from h without breaking a limit.
func (h *storedHeader) sound() bool {
	cols, rows := clampSize(h.Cols, h.Rows)
	m := h.Margin
	for slot, c := range h.Palette {
		if !within(slot, 0, slotCursor) || c&colorKind != rgbColor {
			return false
		}
	}
	return !slices.Contains([]bool{
		cols == h.Cols, rows == h.Rows, len(h.Tabs) == cols,
		within(m.Top, 0, rows-1), within(m.Bottom, m.Top+1, rows),
		within(m.Left, 0, cols-2), within(m.Right, m.Left+2, cols),
		h.Cur.sound(cols, rows), h.Parked.sound(cols, rows), h.Saved[0].sound(cols, rows), h.Saved[1].sound(cols, rows),
		within(h.Alt, 0, 1), within(h.Shape, 0, maxShape), within(h.OtherKeys, 0, 2),
		len(h.Kitty[0]) <= maxKittyStack, len(h.Kitty[1]) <= maxKittyStack, len(h.Names) <= maxTitles,
		!slices.ContainsFunc(append([]string{h.Name}, h.Names...), func(t string) bool { return plain(t, maxTitle) != t }),
		h.Activity == "" || slices.Contains(statuses, h.Activity),
		h.Link == internLink(h.Link.String()), []rune(string(h.Last))[0] == h.Last,
		h.Outer.sound(),
		within(h.HistoryLimit, 0, 1<<40), within(h.HistoryFirst, 0, 1<<60), h.HistoryLines >= 0,
	}, false)
}

func (c *cursor) sound(cols, rows int) bool {
	return within(c.X, 0, cols-1) && within(c.Y, 0, rows-1) && int(c.Shift) < len(c.Charsets) &&
		c.Style.Fg.sound() && c.Style.Bg.sound() && c.Style.Underline.sound()
}

func within(v, low, high int) bool { return v >= low && v <= high }
