package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// version is the newest protocol that this build speaks. The header's layout
// never changes, so that any two builds can at least compare versions.
const version = 1

const (
	magic      = "\xc0\x4f\x52\xf7"
	headerSize = 40
	// maxPayload leaves room for one full write with its inner headers.
	maxPayload = MaxWrite + 256
	maxFrame   = headerSize + maxPayload
)

type frameKind uint8

const (
	kindData    frameKind = iota // bytes of the stream; with none, only an acknowledgement
	kindCall                     // guest: this carrier is new to me, greet me
	kindStart                    // host: begin this epoch
	kindResume                   // host: go on with this epoch
	kindWelcome                  // guest: agreed, send from ack
	kindBye                      // either: this epoch is over
)

type frame struct {
	kind    frameKind
	version uint8
	epoch   uint64
	offset  uint64 // of the payload's first byte in the sender's stream
	ack     uint64 // how much the sender has received
	payload []byte
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian

	errDamaged = errors.New("damaged bytes on the link")
	// errPadding reports progress over zeros, so that the caller can charge for it.
	errPadding = errors.New("padding")
)

func (f frame) appendTo(b []byte) []byte {
	start := len(b)
	b = append(b, magic...)
	b = append(b, byte(f.kind), f.version)
	b = be.AppendUint16(b, uint16(len(f.payload)))
	b = be.AppendUint64(b, f.epoch)
	b = be.AppendUint64(b, f.offset)
	b = be.AppendUint64(b, f.ack)
	b = be.AppendUint32(b, crc32.Checksum(f.payload, castagnoli))
	b = be.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
	return append(b, f.payload...)
}

// frameReader finds frames among padding and junk.
type frameReader struct {
	in readBuffer
	// skipped counts the bytes that were in no frame. The caller may reset it.
	skipped int
}

func newFrameReader(r io.Reader) *frameReader {
	return &frameReader{in: readBuffer{from: r}}
}

// next returns a frame whose payload is good until the next call. After
// errPadding or errDamaged it has skipped some bytes and may be called again.
func (r *frameReader) next() (frame, error) {
	if _, err := r.in.peek(1); err != nil {
		return frame{}, err
	}
	held := r.in.held
	switch held[0] {
	case 0:
		return r.skip(len(held)-len(bytes.TrimLeft(held, "\x00")), errPadding)
	case magic[0]:
		return r.decode()
	}
	if i := bytes.IndexByte(held, magic[0]); i >= 0 {
		return r.skip(i, errDamaged)
	}
	return r.skip(len(held), errDamaged)
}

func (r *frameReader) decode() (frame, error) {
	b, err := r.in.peek(headerSize)
	if err != nil {
		return frame{}, err
	}
	size := headerSize + int(be.Uint16(b[6:]))
	if string(b[:4]) != magic || size > maxFrame || crc32.Checksum(b[:36], castagnoli) != be.Uint32(b[36:]) {
		return r.skip(1, errDamaged)
	}
	if b, err = r.in.peek(size); err != nil {
		return frame{}, err
	}
	if crc32.Checksum(b[headerSize:], castagnoli) != be.Uint32(b[32:]) {
		// The frame may have been cut short, so the next may begin inside it.
		r.in.discard(headerSize)
		r.skipped += size // the checksum was paid for in full
		return frame{}, errDamaged
	}
	r.in.discard(size)
	return frame{
		kind: frameKind(b[4]), version: b[5],
		epoch: be.Uint64(b[8:]), offset: be.Uint64(b[16:]), ack: be.Uint64(b[24:]),
		payload: b[headerSize:],
	}, nil
}

func (r *frameReader) skip(n int, why error) (frame, error) {
	r.in.discard(n)
	r.skipped += n
	return frame{}, why
}
