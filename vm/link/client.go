package link

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"cohort/vm/problem"
)

const (
	// reconnectTimeout is how long an epoch lasts without a carrier, on both sides.
	reconnectTimeout = 2 * time.Minute
	// A redial waits between these, doubling while no guest answers.
	minRedial = 2 * time.Millisecond
	maxRedial = 2 * time.Second
	// redialsPerSecond holds back a guest that answers and then hangs up.
	redialsPerSecond = 50
	// regreetAfter is the first wait for an answer; each further one is doubled.
	regreetAfter = time.Second
	// hangUpAfter is how long the first carrier may bring no byte at all. It
	// doubles for each further one, so that a slow guest gets through in the end.
	hangUpAfter = 2 * time.Second
	// connectWithin is how long the guest has to say what a new Conn is for.
	connectWithin = time.Minute
)

var (
	errClosed = errors.New("it was closed")
	errBye    = errors.New("the other side ended it")
	errSilent = errors.New("the guest is silent")
)

// A Client is the host's end of one epoch. Its methods may be called at once
// from many goroutines.
type Client struct {
	mux     *mux
	dial    func(context.Context) (io.ReadWriteCloser, error)
	host    Host
	work    *rate.Limiter
	linked  chan struct{} // closed at the first welcome
	stopped chan struct{} // closed when the last carrier is
}

// A Host serves what the guest asks for, each request in a new goroutine. A name
// is printable ASCII, and otherwise whatever the guest likes. Where a field is
// nil, the request is reset.
type Host struct {
	// Outbound gets each connection that a program makes to a name or an IP
	// address. It must see to it that conn, a *Conn, gets closed.
	Outbound func(conn net.Conn, host string, port int)
	Lookup   func(kind RecordType, name string) (Records, error)
}

// Connect is Host.Connect for a host that answers no lookups.
func Connect(ctx context.Context, dial func(context.Context) (io.ReadWriteCloser, error), outbound func(conn net.Conn, host string, port int)) (*Client, error) {
	return Host{Outbound: outbound}.Connect(ctx, dial)
}

// Connect starts a new epoch, which ends any other that the guest has: its
// commands are killed and its connections reset, but its PTYs stay. ctx bounds
// only the handshake, which also fails with dial's first error. Later, dial is
// called again whenever the connection breaks, and nothing is lost. Closing what
// dial returns must unblock its Read and Write.
func (h Host) Connect(ctx context.Context, dial func(context.Context) (io.ReadWriteCloser, error)) (*Client, error) {
	c := &Client{
		dial: dial, host: h,
		work:   rate.NewLimiter(workPerSecond, workPerSecond),
		linked: make(chan struct{}), stopped: make(chan struct{}),
	}
	c.mux = newMux(be.Uint64(random(8)), hostRole, func(conn *Conn) { go c.serveOutbound(conn) })
	go c.keepLinked()
	select {
	case <-c.linked:
		return c, nil
	case <-ctx.Done():
		c.mux.end(fmt.Errorf("the guest did not answer: %w", context.Cause(ctx)))
	case <-c.Done():
	}
	<-c.stopped
	return nil, c.Err()
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // documented never to fail
	return b
}

// Close ends the epoch and closes the connection. The guest runs on.
func (c *Client) Close() error {
	c.Fail(errClosed)
	return nil
}

// Fail is Close for a host that knows why the guest is gone. Calls then fail with that cause.
func (c *Client) Fail(cause error) {
	c.mux.end(cause)
	<-c.stopped
}

// Leave is Close without a word to the guest, for a host that another is about to
// replace. The guest takes it for a redial, so its new connections wait for that one.
func (c *Client) Leave() {
	c.mux.mu.Lock()
	c.mux.saidBye = true
	c.mux.mu.Unlock()
	_ = c.Close() // It never fails.
}

// Done is closed when the epoch has ended: by Close, by another Connect, because
// the guest broke the protocol or gave the epoch up, or at the first redial to
// fail after two minutes with no connection. If the machine still runs,
// Connect again.
func (c *Client) Done() <-chan struct{} { return c.mux.ctx.Done() }

// Err is nil until Done is closed, and then says why. It wraps ErrDown.
func (c *Client) Err() error { return context.Cause(c.mux.ctx) }

func (c *Client) everLinked() bool {
	select {
	case <-c.linked:
		return true
	default:
		return false
	}
}

// keepLinked runs one carrier after another until the epoch ends.
func (c *Client) keepLinked() {
	defer close(c.stopped)
	ctx := c.mux.ctx
	redials := rate.NewLimiter(redialsPerSecond, redialsPerSecond)
	pause, silence, lostAt := time.Duration(0), hangUpAfter, time.Now()
	for redials.Wait(ctx) == nil {
		conn, err := c.dial(ctx)
		if err == nil {
			var welcomed bool
			if welcomed, err = c.run(newCarrier(conn), silence); welcomed {
				pause, silence, lostAt = 0, hangUpAfter, time.Now()
				continue
			}
		} else if !c.everLinked() {
			c.mux.end(err)
		}
		if errors.Is(err, errSilent) { // A frozen guest still has its epoch.
			silence = min(2*silence, reconnectTimeout)
		} else if c.everLinked() && time.Since(lostAt) > reconnectTimeout {
			c.mux.end(err)
		}
		pause = min(max(2*pause, minRedial), maxRedial)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// run reads from one carrier until it is of no more use.
//
// One that brings no byte during silence is given up. If a guest writes just as
// the host hangs up, QEMU may leave its serial port throttled: the guest hears
// the next connection but cannot answer, until the host hangs up once more.
func (c *Client) run(via *carrier, silence time.Duration) (welcomed bool, err error) {
	defer func() {
		if c.Err() != nil {
			via.finish() // so that the guest hears of it
		}
		via.close()
		<-via.pumped
	}()
	defer context.AfterFunc(c.mux.ctx, via.finish)()
	stopGreeting := c.greet(via)
	defer func() { stopGreeting() }()
	if err := via.awaitFirstByte(silence); err != nil {
		return false, err
	}

	for inStep := false; ; {
		f, err := via.frames.next()
		work := 1 + via.frames.skipped/wastedBytesPerWork
		via.frames.skipped = 0
		switch {
		case errors.Is(err, errPadding), errors.Is(err, errDamaged) && !inStep:
			err = nil
		case err != nil:
		case f.kind == kindData && f.epoch == c.mux.epoch && inStep:
			var more int
			more, err = c.mux.receive(f)
			work += more
		case f.kind == kindCall:
			stopGreeting()
			inStep, stopGreeting = false, c.greet(via)
			work += maxFrame / wastedBytesPerWork
		case f.kind == kindWelcome && f.epoch == c.mux.epoch:
			stopGreeting()
			inStep, welcomed, err = true, true, c.handleWelcome(via, f)
			work += maxInFlight / wastedBytesPerWork // it may all be sent again
		case f.kind == kindBye && f.epoch == c.mux.epoch:
			c.mux.end(errBye)
		default: // left from an earlier connection
			work += len(f.payload) / wastedBytesPerWork
		}
		if err == nil {
			err = c.work.WaitN(c.mux.ctx, work)
		}
		if err != nil {
			return welcomed, err
		}
	}
}

// greet asks the guest to take the epoch on this carrier, again and again until
// stop is called.
func (c *Client) greet(via *carrier) (stop func()) {
	send := func() {
		kind := kindStart
		if c.everLinked() {
			kind = kindResume
		}
		via.notify(c.mux.handshake(kind))
	}
	via.pause()
	send()
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for wait := regreetAfter; ; wait = min(2*wait, reconnectTimeout) {
			select {
			case <-time.After(wait):
				send()
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop
}

func (c *Client) handleWelcome(via *carrier, f frame) error {
	if f.version != version {
		c.mux.end(problem.New("the guest speaks version %d, and this cohort version %d", f.version, version).Hint("Upgrade cohort, or stop the sandbox and start it again"))
	}
	if err := via.carry(c.mux.stream, f.ack); err != nil {
		return err
	}
	if !c.everLinked() {
		close(c.linked)
	}
	return nil
}

func (c *Client) serveOutbound(conn *Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(connectWithin))
	req, err := readRequest(conn, maxGuestRequest)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case err == nil && req.Op == opConnect && c.host.Outbound != nil && validTarget(req.Host, req.Port):
		c.host.Outbound(conn, req.Host, req.Port)
	case err == nil && req.Op == opLookup && c.host.Lookup != nil && validName(req.Host) && (req.Type == SRV || req.Type == TXT):
		c.serveLookup(conn, req)
	default:
		_ = conn.Reset()
	}
}

func validTarget(host string, port int) bool { return validName(host) && port > 0 && port <= 0xffff }

func validName(host string) bool {
	const maxName = 253
	return host != "" && len(host) <= maxName && !strings.ContainsFunc(host, func(c rune) bool { return c <= ' ' || c > '~' })
}
