package term

import (
	"slices"
	"sort"
)

const (
	blockSize = 32 << 10
	// bytesPerLine bounds the history's memory, averaged over its limit. Only
	// lines with a colour or a link for every few cells come near it.
	bytesPerLine = 1024
)

// history holds the lines that left the top of the screen, packed into blocks.
// Lines are numbered from the first that ever came.
type history struct {
	blocks     []block
	spare      block // the last one dropped: a flood allocates nothing
	packed     []byte
	first, end int // the lines kept
	size       int // the bytes of all blocks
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
	h.size += len(line)
	h.end++
}

func (h *history) trim() {
	h.first = max(h.first, h.end-h.limit)
	for len(h.blocks) > 1 && (h.blocks[1].first <= h.first || h.size > h.limit*bytesPerLine+2*blockSize) {
		if cap(h.blocks[0].data) <= blockSize && !h.blocks[0].shared {
			h.spare = h.blocks[0]
		}
		h.size -= len(h.blocks[0].data)
		h.blocks = slices.Delete(h.blocks, 0, 1)
		h.first = max(h.first, h.blocks[0].first)
	}
}

func (h *history) clear() { *h = history{first: h.end, end: h.end, limit: h.limit} }

// share returns a copy that is only to be read. It has the same bytes, which neither will overwrite.
func (h *history) share() history {
	for i := range h.blocks {
		h.blocks[i].shared = true
	}
	return history{blocks: slices.Clone(h.blocks), first: h.first, end: h.end, size: h.size, limit: h.limit}
}

// truncate drops the lines from number end on.
func (h *history) truncate(end int) {
	for h.end > end {
		b := &h.blocks[len(h.blocks)-1]
		h.end--
		n := len(h.line(h.end))
		h.size -= n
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
	b := &h.blocks[sort.Search(len(h.blocks), func(i int) bool { return h.blocks[i].first > n })-1]
	if n == b.first {
		return b.data[:b.ends[0]]
	}
	return b.data[b.ends[n-b.first-1]:b.ends[n-b.first]]
}
