package term

import (
	"slices"
	"sort"
)

const (
	blockSize = 32 << 10
	// bytesPerLine bounds the history's memory, averaged over its limit. Only very long
	// lines come near it, and those with a colour or a link for every few cells.
	bytesPerLine = 1024
	// endBytes is the size of an element of a block's ends.
	endBytes = 4
)

// history holds the lines that left the top of the screen, packed into blocks.
// Lines are numbered from the first that ever came. Its limit counts them as they were
// printed, however they are wrapped, so that a narrow screen costs none.
type history struct {
	blocks     []block
	spare      block // the last one dropped: a flood allocates nothing
	packed     []byte
	first, end int // the lines kept
	size       int // the bytes of all blocks
	printed    int // the lines kept that are not wrapped
	limit      int
}

type block struct {
	first int // the number of its first line
	data  []byte
	ends  []uint32 // where each line ends in data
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
	if n == 0 || len(h.blocks[n-1].data)+len(line) > blockSize {
		h.blocks = append(h.blocks, block{first: h.end, data: h.spare.data[:0], ends: h.spare.ends[:0]})
		if h.spare.data == nil && n > 0 {
			h.blocks[n].data = make([]byte, 0, blockSize)
		}
		h.spare = block{}
		n++
	}
	b := &h.blocks[n-1]
	b.data = append(b.data, line...)
	b.ends = append(b.ends, uint32(len(b.data)))
	h.size += len(line) + endBytes
	h.printed += endsPrinted(line)
	h.end++
}

// endsPrinted is 0 for a packed line that is wrapped, and else 1.
func endsPrinted(line []byte) int { return int(^line[0] & 1) }

// trim drops the oldest lines, down to the limits for a screen of that width.
func (h *history) trim(cols int) {
	// The same text takes more in short pieces, up to four times as much.
	budget := h.limit*min(4*bytesPerLine, bytesPerLine+16*bytesPerLine/cols) + 2*blockSize
	for h.first < h.end && (h.printed > h.limit || h.size > budget || h.limit == 0) {
		b := &h.blocks[0]
		if h.first < b.first+len(b.ends) { // Else truncate has taken the rest of the block.
			h.printed -= endsPrinted(b.line(h.first))
			h.first++
		}
		if h.first == b.first+len(b.ends) {
			if cap(b.data) <= blockSize && !b.shared {
				h.spare = *b
			}
			h.size -= len(b.data) + endBytes*len(b.ends)
			h.blocks = slices.Delete(h.blocks, 0, 1)
		}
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
		b := &h.blocks[len(h.blocks)-1]
		h.end--
		line := h.line(h.end)
		n := len(line)
		h.size, h.printed = h.size-n-endBytes, h.printed-endsPrinted(line)
		b.data, b.ends = b.data[:len(b.data)-n], b.ends[:len(b.ends)-1]
		if b.shared {
			b.data, b.ends = slices.Clip(b.data), slices.Clip(b.ends)
		}
		if len(b.ends) == 0 {
			h.blocks = h.blocks[:len(h.blocks)-1]
		}
	}
}

// line returns packed line number n, which must be kept.
func (h *history) line(n int) []byte {
	return h.blocks[sort.Search(len(h.blocks), func(i int) bool { return h.blocks[i].first > n })-1].line(n)
}

func (b *block) line(n int) []byte {
	if n == b.first {
		return b.data[:b.ends[0]]
	}
	return b.data[b.ends[n-b.first-1]:b.ends[n-b.first]]
}
