package term

import (
	"slices"
	"sort"

	"cohort/vm/link/compact"
)

const (
	blockSize = 32 << 10
	// maxSpares is as many blocks as one write of a flood fills.
	maxSpares = 5
	// bytesPerLine bounds the history's memory, averaged over its limit. Only very long
	// lines come near it, and those with a colour or a link for every few cells.
	bytesPerLine = 1024
	// endBytes is the size of an element of a block's ends.
	endBytes = 4
	// wrappedEnd marks the element of a wrapped line, so that dropping one needs no look at it.
	wrappedEnd = 1 << 31
)

// history holds the lines that left the top of the screen, packed into blocks.
// Lines are numbered from the first that ever came. Its limit counts them as they were
// printed, however they are wrapped, so that a narrow screen costs none.
type history struct {
	blocks     []block
	spares     []block // the last ones dropped: a flood allocates nothing
	inflated   block   // the compressed one that was last read
	packed     []byte
	first, end int // the lines kept
	size       int // the bytes of all blocks
	printed    int // the lines kept that are not wrapped
	limit      int
}

type block struct {
	first      int // the number of its first line
	data       []byte
	compressed compact.Packed // in place of data
	ends       []uint32       // where each line ends in data
	// shared means that another history reads it, so it may only grow.
	shared bool
}

func (h *history) push(r *row, t *tables) {
	h.packed = t.pack(h.packed[:0], r)
	h.add(h.packed)
}

// add appends a packed line. Only trim enforces the limits.
func (h *history) add(line []byte) {
	n := len(h.blocks)
	if n == 0 || h.blocks[n-1].size()+len(line) > blockSize {
		next := block{first: h.end}
		if last := len(h.spares) - 1; last >= 0 {
			next.data, next.ends = h.spares[last].data[:0], h.spares[last].ends[:0]
			h.spares = slices.Delete(h.spares, last, last+1)
		} else if n > 0 {
			next.data = make([]byte, 0, blockSize)
		}
		h.blocks = append(h.blocks, next)
	}
	b := h.last()
	b.data = append(b.data, line...)
	b.ends = append(b.ends, uint32(len(b.data))|uint32(line[0]&1)*wrappedEnd)
	h.size += len(line) + endBytes
	h.printed += b.endsPrinted(h.end)
	h.end++
}

// last returns the newest block, ready to be changed.
func (h *history) last() *block {
	b := &h.blocks[len(h.blocks)-1]
	if b.compressed != nil {
		*b, h.inflated = b.inflate(nil), block{}
	}
	return b
}

// trim drops the oldest lines, down to the limits for a screen of that width.
func (h *history) trim(cols int) {
	// The same text takes more in short pieces, up to four times as much.
	budget := h.limit*min(4*bytesPerLine, bytesPerLine+16*bytesPerLine/cols) + 2*blockSize
	for h.first < h.end && (h.printed > h.limit || h.size > budget || h.limit == 0) {
		b := &h.blocks[0]
		if h.first < b.first+len(b.ends) { // Else truncate has taken the rest of the block.
			h.printed -= b.endsPrinted(h.first)
			h.first++
		}
		if h.first == b.first+len(b.ends) {
			h.recycle(b)
			h.size -= b.size() + endBytes*len(b.ends)
			h.blocks = slices.Delete(h.blocks, 0, 1)
		}
	}
}

func (h *history) recycle(b *block) {
	if b.data != nil && cap(b.data) <= blockSize && !b.shared && len(h.spares) < maxSpares {
		h.spares = append(h.spares, *b)
	}
}

func (h *history) clear() { *h = history{first: h.end, end: h.end, limit: h.limit} }

// share returns a copy that is only to be read. It has the same bytes, which neither will overwrite.
func (h *history) share() history {
	for i := range h.blocks {
		h.blocks[i].shared = true
	}
	return history{blocks: slices.Clone(h.blocks), first: h.first, end: h.end, size: h.size, printed: h.printed, limit: h.limit}
}

// truncate drops the lines from number end on.
func (h *history) truncate(end int) {
	for h.end > end {
		b := h.last()
		h.end--
		n := len(b.line(h.end))
		h.size, h.printed = h.size-n-endBytes, h.printed-b.endsPrinted(h.end)
		b.data, b.ends = b.data[:len(b.data)-n], b.ends[:len(b.ends)-1]
		if b.shared {
			b.data, b.ends = slices.Clip(b.data), slices.Clip(b.ends)
		}
		if len(b.ends) == 0 {
			h.recycle(b)
			h.blocks = h.blocks[:len(h.blocks)-1]
		}
	}
}

// line returns packed line number n, which must be kept.
func (h *history) line(n int) []byte {
	b := &h.blocks[sort.Search(len(h.blocks), func(i int) bool { return h.blocks[i].first > n })-1]
	if b.compressed == nil {
		return b.line(n)
	}
	if h.inflated.data == nil || h.inflated.first != b.first {
		h.inflated = b.inflate(nil)
	}
	return h.inflated.line(n)
}

// CompressOne makes a block of the history take less memory, and reports whether
// there was one to do. Reading it is slower from then on.
func (s *Screen) CompressOne(packer *compact.Packer) bool {
	h := &s.history
	for i := range len(h.blocks) - 1 {
		if b := &h.blocks[i]; b.compressed == nil {
			b.data, b.compressed, b.ends = nil, packer.Pack(b.data), slices.Clone(b.ends)
			return true
		}
	}
	h.spares, h.inflated = nil, block{}
	return false
}

// inflate returns b with its data, which goes in room if it has to be decompressed.
func (b block) inflate(room []byte) block {
	if b.compressed != nil {
		b.data = slices.Grow(room[:0], b.size())[:b.size()]
		compact.Unpack(b.data, b.compressed)
		b.compressed = nil
	}
	return b
}

// end returns where the block's line i ends.
func (b *block) end(i int) int {
	if i < 0 {
		return 0
	}
	return int(b.ends[i] &^ wrappedEnd)
}

func (b *block) size() int { return b.end(len(b.ends) - 1) }

func (b *block) line(n int) []byte { return b.data[b.end(n-b.first-1):b.end(n-b.first)] }

// endsPrinted is 0 for a line that is wrapped, and else 1.
func (b *block) endsPrinted(n int) int { return int(^b.ends[n-b.first] / wrappedEnd) }
