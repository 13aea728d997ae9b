package guest

const ringBlock = 32 << 10

// A ring keeps the last bytes of a stream, by their offset in it. It takes memory
// block by block as it fills, so growing leaves no garbage.
type ring struct {
	size   int
	blocks [][]byte
	end    int64 // how many bytes were ever written
}

// start is the offset of the oldest byte that is kept.
func (r *ring) start() int64 { return max(r.end-int64(r.size), 0) }

// from returns the place of an offset, and the rest of its block.
func (r *ring) from(offset int64) []byte {
	at := int(offset % int64(r.size))
	if at/ringBlock == len(r.blocks) {
		r.blocks = append(r.blocks, make([]byte, min(ringBlock, r.size-at)))
	}
	return r.blocks[at/ringBlock][at%ringBlock:]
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

// last returns at most n of the newest bytes.
func (r *ring) last(n int) []byte {
	p := make([]byte, n)
	return p[:r.readAt(p, max(r.end-int64(n), r.start()))]
}

// readAt copies from an offset between start and end.
func (r *ring) readAt(p []byte, offset int64) (n int) {
	p = p[:min(int64(len(p)), r.end-offset)]
	for n < len(p) {
		n += copy(p[n:], r.from(offset+int64(n)))
	}
	return n
}
