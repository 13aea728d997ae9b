package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
)

const (
	// ackEvery is how much may arrive before an acknowledgement is sent on its
	// own. Less waits for a ride, so that no timer is needed.
	ackEvery = 128 << 10
	// maxInFlight is how much unacknowledged data makes writers wait.
	maxInFlight = 1 << 20
	// A write of up to smallWrite bytes, such as a key or its echo, passes those
	// that wait, and has smallReserve bytes more to do it in.
	smallWrite   = 1 << 10
	smallReserve = 256 << 10
	// maxKept ends the epoch. Only control frames, which never wait, can reach it.
	maxKept = 4 << 20
)

var (
	errGap      = errors.New("bytes are missing from the link")
	errProtocol = errors.New("the other side broke the link's protocol")
)

// A consumer is what a stream carries bytes for. Its methods are called with the
// stream's mutex held.
type consumer interface {
	// consume takes the next bytes and returns the work that they caused, in
	// the units of workPerSecond.
	consume(p []byte) (work int, err error)
	// roomFreed says that hasRoom may have changed its mind.
	roomFreed()
	// ended says that the epoch is over.
	ended()
}

// A stream is the bytes of one epoch in both directions. It keeps what it sends
// until the peer acknowledges it, and so outlives its carriers.
type stream struct {
	epoch    uint64
	consumer consumer
	ctx      context.Context // done when the epoch ends; its cause says why
	cancel   context.CancelCauseFunc

	mu       sync.Mutex
	carrier  *carrier
	kept     bytes.Buffer // everything written from acked on
	acked    uint64
	sent     uint64 // where the carrier goes on
	received uint64
	reported uint64 // the last value of received that was sent
	err      error
	saidBye  bool
}

func newStream(epoch uint64, to consumer) *stream {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &stream{epoch: epoch, consumer: to, ctx: ctx, cancel: cancel}
}

// written is the offset after the last byte written. The caller holds s.mu.
func (s *stream) written() uint64 { return s.acked + uint64(s.kept.Len()) }

// hasRoom says whether a write of n bytes may go now. Large writes wait until the
// pump is nearly idle, so that a keystroke never queues behind much. The caller
// holds s.mu.
func (s *stream) hasRoom(n int) bool {
	if n <= smallWrite {
		return s.kept.Len() < maxInFlight+smallReserve
	}
	return s.kept.Len() < maxInFlight && s.written()-s.sent < MaxWrite
}

// write queues the parts without waiting. The caller holds s.mu.
func (s *stream) write(parts ...[]byte) {
	s.queue(parts...)
	s.wakeCarrier()
}

// queue is write for a caller that will flush the carrier.
func (s *stream) queue(parts ...[]byte) {
	if s.err != nil {
		return
	}
	for _, p := range parts {
		s.kept.Write(p)
	}
	if s.kept.Len() > maxKept {
		s.endLocked(fmt.Errorf("%w: it sends but does not acknowledge", errProtocol))
	}
}

func (s *stream) wakeCarrier() {
	if s.carrier != nil {
		s.carrier.wake()
	}
}

// appendDue appends the next frame for c to write, if there is one.
func (s *stream) appendDue(buf []byte, c *carrier) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.carrier != c {
		return buf
	}
	f := frame{version: version, epoch: s.epoch, offset: s.sent, ack: s.received}
	unsent := s.kept.Bytes()[s.sent-s.acked:]
	switch {
	case len(unsent) > 0:
		f.payload = unsent[:min(len(unsent), maxPayload)]
		s.sent += uint64(len(f.payload))
		s.consumer.roomFreed()
	case s.err != nil && !s.saidBye:
		f.kind, s.saidBye = kindBye, true
	case s.received-s.reported < ackEvery:
		return buf
	}
	s.reported = s.received
	return f.appendTo(buf)
}

// handshake returns a frame of the given kind that tells the peer where to go on.
func (s *stream) handshake(kind frameKind) frame {
	s.mu.Lock()
	defer s.mu.Unlock()
	return frame{kind: kind, epoch: s.epoch, ack: s.received}
}

// rewind moves the stream to c, starting with the first byte that the peer lacks.
func (s *stream) rewind(c *carrier, ack uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.acknowledge(ack); err != nil {
		return err
	}
	s.carrier, s.sent = c, s.acked
	return nil
}

func (s *stream) acknowledge(ack uint64) error {
	if ack > s.written() {
		s.endLocked(fmt.Errorf("%w: it acknowledged bytes that were never sent", errProtocol))
	}
	if s.err == nil && ack > s.acked {
		s.kept.Next(int(ack - s.acked))
		// The room that a burst took goes back once the link is quiet.
		if s.kept.Len() == 0 && ack-s.acked <= smallWrite && s.kept.Cap() > quietSize {
			s.kept = bytes.Buffer{}
		}
		s.acked, s.sent = ack, max(s.sent, ack)
		s.consumer.roomFreed()
	}
	return s.err
}

// receive takes a data frame and returns the work that it caused. After errGap
// the epoch is sound, but needs another handshake.
func (s *stream) receive(f frame) (work int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.acknowledge(f.ack); err != nil {
		return 0, err
	}
	if f.offset > s.received {
		return 0, errGap
	}
	repeated := int(min(s.received-f.offset, uint64(len(f.payload))))
	fresh := f.payload[repeated:]
	s.received += uint64(len(fresh))
	if work, err = s.consumer.consume(fresh); err != nil {
		s.endLocked(fmt.Errorf("%w: %w", errProtocol, err))
	}
	if s.received-s.reported >= ackEvery {
		s.wakeCarrier()
	}
	return work + repeated/wastedBytesPerWork, s.err
}

// end ends the epoch. The first cause stands.
func (s *stream) end(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLocked(cause)
}

func (s *stream) endLocked(cause error) {
	if s.err != nil {
		return
	}
	s.err = fmt.Errorf("%w: %w", ErrDown, cause)
	s.cancel(s.err)
	s.consumer.ended()
	s.wakeCarrier()
}
