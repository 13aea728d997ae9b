package guest

import (
	"slices"

	"cohort/vm/link"
	"cohort/vm/link/compact"
)

// ringBlock is as much as goes to the host in one write.
const ringBlock = link.MaxOutput

// A ring keeps the last bytes of a stream, by their offset in it. It takes memory
// block by block as it fills, so growing leaves no garbage.
type ring struct {
	size   int
	blocks []block
	end    int64 // how many bytes were ever written
}

// A block has its bytes in one of two forms.
type block struct {
	plain  []byte
	packed compact.Packed
}

// start is the offset of the oldest byte that is kept.
func (r *ring) start() int64 { return max(r.end-int64(r.size), 0) }

// from returns the place of an offset, and the rest of its block.
func (r *ring) from(offset int64) []byte {
	at := int(offset % int64(r.size))
	if at/ringBlock == len(r.blocks) {
		r.blocks = append(r.blocks, block{})
	}
	b := &r.blocks[at/ringBlock]
	if b.plain == nil {
		b.plain = make([]byte, min(ringBlock, r.size-at/ringBlock*ringBlock))
	}
	if b.packed != nil {
		compact.Unpack(b.plain, b.packed)
		b.packed = nil
	}
	return b.plain[at%ringBlock:]
}

// packOne compresses a block other than the one being written, and says whether there was one.
func (r *ring) packOne(packer *compact.Packer) bool {
	for i, b := range r.blocks {
		if b.plain != nil && i != int(r.end%int64(r.size))/ringBlock {
			r.blocks[i] = block{packed: packer.Pack(b.plain)}
			return true
		}
	}
	return false
}

func (r *ring) write(p []byte) {
	for len(p) > 0 {
		n := copy(r.from(r.end), p)
		r.end, p = r.end+int64(n), p[n:]
	}
}

// Write implements io.Writer.
func (r *ring) Write(p []byte) (int, error) {
	r.write(p)
	return len(p), nil
}

// piece returns the bytes from an offset between start and end, up to the end of their
// block. They are good until the ring is next written or packed.
func (r *ring) piece(offset int64) []byte {
	rest := r.from(offset)
	return rest[:min(int64(len(rest)), r.end-offset)]
}

// appendPieces appends each piece from an offset on.
func (r *ring) appendPieces(pieces [][]byte, offset int64) [][]byte {
	for offset < r.end {
		piece := r.piece(offset)
		pieces, offset = append(pieces, piece), offset+int64(len(piece))
	}
	return pieces
}

// last returns at most n of the newest bytes.
func (r *ring) last(n int) []byte {
	return slices.Concat(r.appendPieces(nil, max(r.end-int64(n), r.start()))...)
}
