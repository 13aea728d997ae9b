package link

import (
	"io"
	"net"
	"sync"
	"time"
)

const (
	// maxNotices bounds the handshake frames that wait for a stalled carrier.
	maxNotices = 8
	// closeTimeout is how long a carrier that is to close may go on writing.
	closeTimeout = 250 * time.Millisecond
)

// A carrier is one connection under the link.
type carrier struct {
	conn   io.ReadWriteCloser
	frames *frameReader
	close  func()
	work   chan struct{} // there may be something to write
	closed chan struct{}
	pumped chan struct{} // the pump has returned

	writing   sync.Mutex // taken before mu, by the pump or by flush
	direct    DirectFile // conn, if it is one and the pump has not returned
	buf       *[]byte    // borrowed while there is something to write
	unwritten []byte     // what flush has left of buf

	mu        sync.Mutex // taken before a stream's
	notices   []frame    // handshake frames, which go out before any more data
	stream    *stream    // whose bytes it carries; nil until the handshake is done
	finishing bool
}

func newCarrier(conn io.ReadWriteCloser) *carrier {
	if socket, ok := conn.(*net.UnixConn); ok {
		conn = Direct(socket)
	}
	c := &carrier{
		conn: conn, frames: newFrameReader(conn),
		work: make(chan struct{}, 1), closed: make(chan struct{}), pumped: make(chan struct{}),
	}
	c.close = sync.OnceFunc(func() {
		close(c.closed)
		_ = conn.Close()
	})
	c.direct, _ = conn.(DirectFile)
	go c.pump()
	return c
}

func (c *carrier) wake() {
	select {
	case c.work <- struct{}{}:
	default:
	}
}

// awaitFirstByte closes the carrier and fails with errSilent if none comes in time.
func (c *carrier) awaitFirstByte(limit time.Duration) error {
	hangUp := time.AfterFunc(limit, c.close)
	_, err := c.frames.in.peek(1)
	if !hangUp.Stop() {
		return errSilent
	}
	return err
}

// notify sends a handshake frame.
func (c *carrier) notify(f frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addNotice(f)
}

func (c *carrier) addNotice(f frame) {
	if len(c.notices) == maxNotices {
		c.notices = c.notices[1:]
	}
	f.version = version
	c.notices = append(c.notices, f)
	c.wake()
}

// carry makes this the carrier of s, which is sent again from ack. The notices
// go out first.
func (c *carrier) carry(s *stream, ack uint64, notices ...frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.rewind(c, ack); err != nil {
		return err
	}
	c.stream = s
	for _, f := range notices {
		c.addNotice(f)
	}
	c.wake()
	return nil
}

// pause stops the data until the next carry.
func (c *carrier) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stream = nil
}

// finish closes the carrier once it has written what is due, or soon anyway.
func (c *carrier) finish() {
	c.mu.Lock()
	c.finishing = true
	c.mu.Unlock()
	c.wake()
	limit := time.AfterFunc(closeTimeout, c.close)
	defer limit.Stop()
	<-c.pumped
}

func (c *carrier) pump() {
	defer close(c.pumped)
	defer func() {
		c.close()
		c.writing.Lock()
		defer c.writing.Unlock()
		c.direct = nil // The next carrier may be on the same serial port.
	}()
	for c.drain() {
		select {
		case <-c.work:
		case <-c.closed:
			return
		}
	}
}

// drain writes all that is due, and says whether the carrier goes on.
func (c *carrier) drain() (goesOn bool) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		if len(c.unwritten) == 0 {
			buf, finishing := c.due(c.borrowBuffer())
			if len(buf) == 0 {
				c.returnBuffer()
				return !finishing
			}
			*c.buf, c.unwritten = buf, buf
		}
		if _, err := c.conn.Write(c.unwritten); err != nil {
			return false
		}
		c.unwritten = nil
	}
}

// flush writes what tryWrite has queued if that needs no waiting, and else wakes the pump.
// Waking it starts another thread, which costs several times as much as the write.
func (c *carrier) flush() {
	if !c.writing.TryLock() {
		c.wake()
		return
	}
	defer c.writing.Unlock()
	if c.direct != nil && len(c.unwritten) == 0 {
		buf := c.borrowBuffer()
		for had := -1; had < len(buf) && len(buf) < MaxBatch+maxFrame; {
			had = len(buf)
			buf, _ = c.due(buf)
		}
		if *c.buf, c.unwritten = buf, buf[c.direct.TryWrite(buf):]; len(c.unwritten) == 0 {
			c.returnBuffer()
			return
		}
	}
	c.wake()
}

// due appends what is to be written next.
func (c *carrier) due(buf []byte) (_ []byte, finishing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.notices) > 0 {
		// The peer may be waiting for the rest of a frame that an earlier
		// connection cut short. This many zeros complete any frame.
		buf = append(buf, make([]byte, maxFrame)...)
		for _, f := range c.notices {
			buf = f.appendTo(buf)
		}
		c.notices = nil
	}
	if c.stream != nil {
		buf = c.stream.appendDue(buf, c)
	}
	return buf, c.finishing
}
