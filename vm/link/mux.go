package link

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// The mux speaks yamux's wire format, without pings. It is written here because
// the link needs what HashiCorp's library lacks: a reset, an end of the link that
// differs from EOF, a Close and deadlines that work while the peer stalls, and
// bounds on what a hostile peer can make it hold.
const (
	muxHeaderSize = 12
	// window is how much one Conn may be sent that it has not read.
	window = 256 << 10

	muxData   = 0
	muxWindow = 1

	flagSYN = 1
	flagACK = 2
	flagFIN = 4
	flagRST = 8
)

// Limits on the Conns that the peer opens. One that would pass them is reset.
const (
	maxAccepted      = 2048     // more than the gateway takes, so that it sees and logs the excess
	maxAcceptedBytes = 64 << 20 // unread, in all
)

// The host slows its reading to hold a guest to workPerSecond. A frame is one
// unit of work.
const (
	workPerSecond      = 200_000
	workPerOpen        = 40
	wastedBytesPerWork = 256
)

type role uint32

// A role is also the first id of the Conns that it opens.
const (
	hostRole  role = 1
	guestRole role = 2
)

// A mux runs many Conns over one stream, whose mutex guards it.
type mux struct {
	*stream
	accept func(*Conn) // called under the mutex, so it must not block

	conns         map[uint32]*Conn
	nextID        uint32
	accepted      int     // Conns that the peer opened and this side has not closed
	acceptedBytes int     // what those hold unread
	line          []*Conn // writers that wait for room, oldest first

	// The incoming frame, which may span calls to consume.
	header   [muxHeaderSize]byte
	headerAt int
	bodyLeft int
}

func newMux(epoch uint64, side role, accept func(*Conn)) *mux {
	m := &mux{accept: accept, conns: map[uint32]*Conn{}, nextID: uint32(side)}
	m.stream = newStream(epoch, m)
	return m
}

// open starts a Conn. It does not wait for the peer.
func (m *mux) open() (*Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.nextID >= math.MaxUint32-1 {
		m.endLocked(errors.New("it has used up its stream ids"))
	}
	if m.err != nil {
		return nil, m.err
	}
	c := newConn(m, m.nextID)
	m.nextID += 2
	m.conns[c.id] = c
	m.send(muxWindow, flagSYN, c.id, 0, nil)
	return c, nil
}

func muxHeader(kind uint8, flags uint16, id uint32, length int) [muxHeaderSize]byte {
	h := [muxHeaderSize]byte{1: kind}
	be.PutUint16(h[2:], flags)
	be.PutUint32(h[4:], id)
	be.PutUint32(h[8:], uint32(length))
	return h
}

func (m *mux) send(kind uint8, flags uint16, id uint32, length int, body []byte) {
	h := muxHeader(kind, flags, id, length)
	m.write(h[:], body)
}

func (m *mux) openedByPeer(id uint32) bool { return id%2 != m.nextID%2 }

func (m *mux) consume(p []byte) (work int, err error) {
	for len(p) > 0 && m.err == nil {
		if m.headerAt < muxHeaderSize {
			n := copy(m.header[m.headerAt:], p)
			m.headerAt, p = m.headerAt+n, p[n:]
			if m.headerAt < muxHeaderSize {
				break
			}
			work++
			if m.flags()&flagSYN != 0 {
				work += workPerOpen
			}
			if err := m.beginFrame(); err != nil {
				return work, err
			}
		}
		n := min(len(p), m.bodyLeft)
		c := m.conns[m.id()]
		if c == nil || !c.deliver(p[:n]) {
			work += n / wastedBytesPerWork
		}
		m.bodyLeft, p = m.bodyLeft-n, p[n:]
		if m.bodyLeft == 0 {
			m.headerAt = 0
			if c != nil {
				c.applyFlags(m.flags())
			}
		}
	}
	return work, nil
}

func (m *mux) flags() uint16 { return be.Uint16(m.header[2:]) }
func (m *mux) id() uint32    { return be.Uint32(m.header[4:]) }

// beginFrame acts on a complete header.
func (m *mux) beginFrame() error {
	kind, length := m.header[1], int64(be.Uint32(m.header[8:]))
	if m.header[0] != 0 || kind > muxWindow {
		return fmt.Errorf("unknown frame %x", m.header[:2])
	}
	if m.flags()&flagSYN != 0 {
		if err := m.admit(m.id()); err != nil {
			return err
		}
	}
	c := m.conns[m.id()]
	if kind == muxWindow {
		if c != nil {
			c.credit = min(c.credit+length, math.MaxInt32)
			c.writable.Signal()
		}
		return nil
	}
	if length > window || c != nil && length > c.granted {
		return errors.New("more data than the window allows")
	}
	m.bodyLeft = int(length)
	return nil
}

func (m *mux) admit(id uint32) error {
	if id == 0 || !m.openedByPeer(id) || m.conns[id] != nil {
		return fmt.Errorf("stream id %d is not its to open", id)
	}
	if m.accepted == maxAccepted {
		m.send(muxWindow, flagRST, id, 0, nil)
		return nil
	}
	c := newConn(m, id)
	c.owedFlags = flagACK
	m.conns[id] = c
	m.accepted++
	m.accept(c)
	return nil
}

// mayWrite says whether c may send n bytes now.
func (m *mux) mayWrite(c *Conn, n int) bool {
	return m.hasRoom(n) && (n <= smallWrite || len(m.line) == 0 || m.line[0] == c)
}

func (m *mux) enqueueWriter(c *Conn) {
	if !c.queued {
		c.queued, m.line = true, append(m.line, c)
	}
}

func (m *mux) dequeueWriter(c *Conn) {
	if c.queued {
		i := slices.Index(m.line, c)
		c.queued, m.line = false, slices.Delete(m.line, i, i+1)
		m.roomFreed()
	}
}

func (m *mux) roomFreed() {
	if len(m.line) > 0 {
		m.line[0].writable.Signal()
	}
}

func (m *mux) ended() {
	for _, c := range m.conns {
		c.abort(m.err)
	}
}
