package link

import (
	"io"
	"sync"
)

// quietSize is the room that a link keeps in each direction while little passes. A daemon
// has up to a thousand links, and most are quiet.
const quietSize = 4 << 10

type burstBuffer [4 * maxFrame]byte

var burstBuffers = sync.Pool{New: func() any { return new(burstBuffer) }}

// A readBuffer is a bufio.Reader that borrows a large buffer only while much comes.
type readBuffer struct {
	from  io.Reader
	held  []byte // read and not yet discarded, in burst or else in quiet
	burst *burstBuffer
	quiet [quietSize]byte
	busy  bool  // the last read filled its buffer, so more is likely to wait
	err   error // of the last read, until it has been returned
}

// peek returns the next n bytes, at most a frame's. They are good until the next peek.
func (b *readBuffer) peek(n int) ([]byte, error) {
	for len(b.held) < n {
		if err := b.err; err != nil {
			b.err = nil
			return nil, err
		}
		room := b.makeRoom(b.busy || n > quietSize)
		var got int
		got, b.err = b.from.Read(room[len(b.held):])
		b.held = room[:len(b.held)+got]
		b.busy = len(b.held) == len(room)
	}
	return b.held[:n], nil
}

// makeRoom moves what is held to the start of a buffer, and returns all of that.
func (b *readBuffer) makeRoom(large bool) []byte {
	room := b.quiet[:]
	if large {
		if b.burst == nil {
			b.burst = burstBuffers.Get().(*burstBuffer)
		}
		room = b.burst[:]
	}
	if len(b.held) == 0 || &b.held[0] != &room[0] { // A frame that trickles in is not copied for each byte.
		b.held = room[:copy(room, b.held)]
	}
	if !large && b.burst != nil {
		burstBuffers.Put(b.burst)
		b.burst = nil
	}
	return room
}

func (b *readBuffer) discard(n int) { b.held = b.held[n:] }

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// borrowBuffer and returnBuffer need c.writing, and that nothing is unwritten.
func (c *carrier) borrowBuffer() []byte {
	if c.buf == nil {
		c.buf = writeBuffers.Get().(*[]byte)
	}
	return (*c.buf)[:0]
}

func (c *carrier) returnBuffer() {
	writeBuffers.Put(c.buf)
	c.buf, c.unwritten = nil, nil
}
