package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"

	"cohort/vm/lease"
)

// This file scrubs the protocols that count their bytes. Nothing is held back
// past the end of a message, for which the peer may be waiting.

// eachPiece reads exactly size bytes, and gives them to use in at least one piece.
func eachPiece(from io.Reader, size uint64, buf []byte, use func(piece []byte, last bool) error) error {
	for {
		piece := buf[:min(size, uint64(len(buf)))]
		if _, err := io.ReadFull(from, piece); err != nil {
			return errCutShort
		}
		size -= uint64(len(piece))
		if err := use(piece, size == 0); err != nil || size == 0 {
			return err
		}
	}
}

var errCutShort = errors.New("the message was cut short")

// isGRPC reports whether a body is messages behind gRPC's five-byte prefix.
func isGRPC(contentType string) bool {
	family, _, _ := strings.Cut(strings.ToLower(contentType), "+")
	return family == "application/grpc" || family == "application/grpc-web" || family == "application/connect"
}

// maxInflated bounds a compressed gRPC message, which must be held to learn its
// length. It is gRPC's own default limit.
const maxInflated = 4 << 20

func scrubGRPC(send func(piece []byte, flush bool) error, from io.Reader, scrubber lease.Scrubber, buf []byte) error {
	const compressed = 1
	scrubbing := scrubber.SameLength().Stream() // a message has lengths inside it too
	for {
		var prefix [5]byte
		if _, err := io.ReadFull(from, prefix[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		message, size := from, binary.BigEndian.Uint32(prefix[1:])
		if prefix[0]&compressed != 0 {
			inflated, err := inflate(io.LimitReader(from, int64(size)))
			if err != nil {
				return err
			}
			message, size = bytes.NewReader(inflated), uint32(len(inflated))
			prefix[0] &^= compressed
			binary.BigEndian.PutUint32(prefix[1:], size)
		}
		if err := send(prefix[:], false); err != nil {
			return err
		}
		err := eachPiece(message, uint64(size), buf, func(piece []byte, last bool) error {
			return send(scrubbing.Next(piece, last), true)
		})
		if err != nil {
			return err
		}
	}
}

func inflate(message io.Reader) ([]byte, error) {
	reader, err := gzip.NewReader(message)
	if err != nil {
		return nil, err
	}
	inflated, err := io.ReadAll(io.LimitReader(reader, maxInflated+1))
	if len(inflated) > maxInflated {
		return nil, errors.New("the message is too large")
	}
	return inflated, err
}

// switchToWebSocket completes an upgrade, and relays frames until both sides are done.
func (x *exchange) switchToWebSocket(ctx context.Context, resp *http.Response) error {
	upstream, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || !x.upgrade || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
		return errors.New("the server switched to a protocol that was not asked for")
	}
	guest, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	defer guest.Close()
	abort := func() {
		x.client.abort()
		_ = upstream.Close()
	}
	defer context.AfterFunc(x.client.ctx, abort)()
	defer context.AfterFunc(ctx, abort)()
	header := http.Header{}
	x.copyHeader(header, resp.Header, "")
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(head)
	if _, err := guest.Write(append(head.Bytes(), "\r\n"...)); err != nil {
		return nil // the guest has gone, and there is nobody to tell
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		relay(upstream, buffered, abort)
		_ = upstream.Close() // WebSocket has no half-close
	})
	if x.scrubber.Empty() {
		relay(guest, upstream, abort)
	} else if err := scrubWebSocket(guest, bufio.NewReader(upstream), x.scrubber, x.gateway.config.Reply); err != nil {
		abort()
	} else {
		_ = closeWrite(guest)
	}
	return nil
}

// The bits of a WebSocket frame's first two bytes (RFC 6455, section 5.2).
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameOpcode   = 0x0f
	frameControl  = 0x08
	frameMasked   = 0x80
	frameLength16 = 126
	frameLength64 = 127
)

// scrubWebSocket copies a server's frames. A frame that does not fit one buffer
// goes on as fragments, since its length is not known until its end.
func scrubWebSocket(to io.Writer, from io.Reader, scrubber lease.Scrubber, newReply func() io.Writer) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	data, control := scrubber.Stream(), scrubber.SameLength().Stream()
	var frame []byte
	reply := io.Discard
	for {
		first, size, err := readFrameHeader(from)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		scrubbing, opcode := &data, first&frameOpcode
		if first&frameControl != 0 {
			scrubbing = &control
		} else if opcode != 0 {
			reply = newReply()
		}
		err = eachPiece(from, size, buf[:], func(piece []byte, last bool) error {
			if last = last && first&frameFinal != 0; last {
				opcode |= frameFinal
			}
			piece = scrubbing.Next(piece, last)
			_, _ = reply.Write(piece) // An onlooker cannot fail the request.
			frame = appendFrame(frame[:0], opcode, piece)
			opcode = 0 // a continuation
			_, err := to.Write(frame)
			return err
		})
		if err != nil {
			return err
		}
	}
}

func readFrameHeader(from io.Reader) (first byte, size uint64, err error) {
	var start [2]byte
	if _, err := io.ReadFull(from, start[:]); err != nil {
		return 0, 0, err
	}
	if start[0]&frameReserved != 0 || start[1]&frameMasked != 0 {
		return 0, 0, errors.New("the frame is compressed or masked")
	}
	var long [8]byte
	switch start[1] {
	case frameLength16:
		_, err = io.ReadFull(from, long[6:])
	case frameLength64:
		_, err = io.ReadFull(from, long[:])
	default:
		long[7] = start[1]
	}
	return start[0], binary.BigEndian.Uint64(long[:]), err
}

func appendFrame(frame []byte, first byte, payload []byte) []byte {
	switch size := len(payload); {
	case size < frameLength16:
		frame = append(frame, first, byte(size))
	case size <= math.MaxUint16:
		frame = binary.BigEndian.AppendUint16(append(frame, first, frameLength16), uint16(size))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, first, frameLength64), uint64(size))
	}
	return append(frame, payload...)
}
