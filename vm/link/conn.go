package link

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// buffers holds receive buffers, so that an idle Conn has none.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A Conn is one stream on the link. It behaves as a TCP connection does, and must
// be closed. Read returns io.EOF only if the peer really finished writing.
type Conn struct {
	mux *mux
	id  uint32
	// ctx is done once either side has closed the Conn, or the epoch is over.
	ctx     context.Context
	cancel  context.CancelFunc
	writing sync.Mutex // keeps each Write in one piece

	// The mux's mutex guards the rest.
	readable, writable sync.Cond
	readBy, writeBy    deadline
	unread             *bytes.Buffer // nil if there is nothing
	granted            int64         // how much the peer may still send
	consumed           int           // read, but not yet granted again
	credit             int64         // how much this side may still send
	owedFlags          uint16        // to go with the next frame
	queued             bool
	gotFIN, sentFIN    bool
	closed             bool
	err                error // why nothing more will pass
}

func newConn(m *mux, id uint32) *Conn {
	c := &Conn{mux: m, id: id, granted: window, credit: window}
	c.readable.L, c.writable.L = &m.mu, &m.mu
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Read returns what arrived before a reset first, and then the error.
func (c *Conn) Read(p []byte) (int, error) {
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.readBy.passed:
			return 0, os.ErrDeadlineExceeded
		case c.unread != nil || len(p) == 0:
			return c.take(p), nil
		case c.gotFIN:
			return 0, io.EOF
		case c.err != nil:
			return 0, c.err
		}
		c.readable.Wait()
	}
}

// buffered returns how much can be read without waiting.
func (c *Conn) buffered() int {
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	if c.unread == nil {
		return 0
	}
	return c.unread.Len()
}

func (c *Conn) take(p []byte) int {
	if len(p) == 0 {
		return 0
	}
	n, _ := c.unread.Read(p)
	c.account(-n)
	if c.unread.Len() == 0 {
		c.dropUnread()
	}
	if c.consumed += n; c.consumed >= window/2 && c.err == nil {
		c.send(muxWindow, 0, c.consumed, nil)
		c.granted, c.consumed = c.granted+int64(c.consumed), 0
	}
	return n
}

func (c *Conn) dropUnread() {
	if c.unread != nil {
		c.account(-c.unread.Len())
		c.unread.Reset()
		buffers.Put(c.unread)
		c.unread = nil
	}
}

func (c *Conn) account(unread int) {
	if c.mux.openedByPeer(c.id) {
		c.mux.acceptedBytes += unread
	}
}

// deliver stores bytes from the peer, and says whether they were of any use.
func (c *Conn) deliver(p []byte) bool {
	if len(p) == 0 || c.gotFIN {
		return false
	}
	if c.mux.openedByPeer(c.id) && c.mux.acceptedBytes+len(p) > maxAcceptedBytes {
		c.send(muxWindow, flagRST, 0, nil)
		c.abort(ErrReset)
		return false
	}
	if c.unread == nil {
		c.unread = buffers.Get().(*bytes.Buffer)
	}
	c.unread.Write(p)
	c.account(len(p))
	c.granted -= int64(len(p))
	c.readable.Broadcast()
	return true
}

func (c *Conn) applyFlags(flags uint16) {
	if flags&flagFIN != 0 && c.err == nil {
		c.gotFIN = true
		c.readable.Broadcast()
	}
	if flags&flagRST != 0 {
		c.abort(ErrReset)
	}
}

// abort takes the Conn out of the mux. What has arrived can still be read.
func (c *Conn) abort(err error) {
	if c.err == nil {
		c.err = err
		delete(c.mux.conns, c.id)
		c.cancel()
	}
	c.readable.Broadcast()
	c.writable.Broadcast()
}

func (c *Conn) send(kind uint8, flags uint16, length int, body []byte) {
	flags, c.owedFlags = flags|c.owedFlags, 0
	c.mux.send(kind, flags, c.id, length, body)
}

// Write waits while the peer is not reading.
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	defer c.mux.dequeueWriter(c)
	for done := 0; ; {
		if err := c.writeErr(); err != nil || len(p) == 0 {
			return done, err
		}
		n := min(len(p), MaxWrite, int(c.credit))
		switch {
		case n == 0:
			c.writable.Wait()
		case !c.mux.mayWrite(c, n):
			c.mux.enqueueWriter(c)
			c.writable.Wait()
		default:
			c.credit -= int64(n)
			c.send(muxData, 0, n, p[:n])
			c.mux.dequeueWriter(c)
			done, p = done+n, p[n:]
		}
	}
}

// tryWrite sends all of head and body, up to MaxBatch bytes, if that needs no waiting,
// and else nothing. No Write may be under way.
func (c *Conn) tryWrite(head []byte, body ...[]byte) bool {
	n := len(head) + totalSize(body)
	c.mux.mu.Lock()
	via := c.mux.carrier
	fits := c.writeErr() == nil && n <= min(MaxBatch, int(c.credit)) && c.mux.mayWrite(c, n)
	if fits {
		h := muxHeader(muxData, c.owedFlags, c.id, n)
		c.credit, c.owedFlags = c.credit-int64(n), 0
		c.mux.queue(h[:], head)
		c.mux.queue(body...)
	}
	c.mux.mu.Unlock()
	if fits && via != nil {
		via.flush()
	}
	return fits
}

func totalSize(parts [][]byte) (n int) {
	for _, p := range parts {
		n += len(p)
	}
	return n
}

func (c *Conn) writeErr() error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.err != nil:
		return c.err
	case c.sentFIN:
		return io.ErrClosedPipe
	case c.writeBy.passed:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// CloseWrite makes the peer read EOF after what was written. Reading goes on.
func (c *Conn) CloseWrite() error {
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	if c.err == nil && !c.sentFIN {
		c.sentFIN = true
		c.send(muxWindow, flagFIN, 0, nil)
		c.writable.Broadcast()
	}
	return c.err
}

// Close ends both directions. The peer reads what was written and then EOF, and
// its writes fail. Close never waits, and it unblocks Read and Write.
func (c *Conn) Close() error { return c.close(flagFIN | flagRST) }

// Reset is Close, but the peer gets an error in place of EOF. A program in the
// guest sees a TCP reset.
func (c *Conn) Reset() error { return c.close(flagRST) }

func (c *Conn) close(flags uint16) error {
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	if c.sentFIN {
		flags &^= flagFIN
	}
	if c.err == nil {
		c.send(muxWindow, flags, 0, nil)
	}
	// The place is held until now, not until the peer's reset, or opening and
	// resetting would start any number of handlers.
	if c.mux.openedByPeer(c.id) {
		c.mux.accepted--
	}
	c.abort(net.ErrClosed)
	c.dropUnread()
	c.readBy.set(time.Time{}, &c.readable)
	c.writeBy.set(time.Time{}, &c.writable)
	return nil
}

// SetDeadline is as in net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline is as in net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.readBy, t, &c.readable) }

// SetWriteDeadline is as in net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeBy, t, &c.writable) }

func (c *Conn) setDeadline(d *deadline, t time.Time, waiters *sync.Cond) error {
	c.mux.mu.Lock()
	defer c.mux.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	d.set(t, waiters)
	return nil
}

// LocalAddr is a placeholder: the link has no addresses.
func (c *Conn) LocalAddr() net.Addr { return addr{} }

// RemoteAddr is a placeholder: the link has no addresses.
func (c *Conn) RemoteAddr() net.Addr { return addr{} }

type addr struct{}

func (addr) Network() string { return "link" }
func (addr) String() string  { return "link" }

// A deadline wakes the waiters on a condition, whose lock guards it.
type deadline struct {
	passed bool
	timer  *time.Timer
}

func (d *deadline) set(t time.Time, waiters *sync.Cond) {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{}
	if t.IsZero() {
		return
	}
	left := time.Until(t)
	if left <= 0 {
		d.passed = true
		waiters.Broadcast()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		waiters.L.Lock()
		defer waiters.L.Unlock()
		if d.timer == timer {
			d.passed = true
			waiters.Broadcast()
		}
	})
	d.timer = timer
}
