package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
)

const (
	// greetWait bounds a login, jump hosts and a touch of a hardware key included.
	greetWait = 30 * time.Second
	// A connection that is silent gets a ping, and is given up if that has no answer.
	pingAfter = 5 * time.Second
	pingWait  = 10 * time.Second
	// The pause between attempts that nobody asked for doubles from minPause to maxPause.
	minPause     = 250 * time.Millisecond
	maxPause     = 15 * time.Second
	refusedPause = 15 * time.Minute
)

var errLost = errors.New("the connection was lost")

// Options says how to reach a host.
type Options struct {
	// Name is its destination for ssh. It must pass CheckName.
	Name string
	// Owner tells apart those who use one account there. It is in hex.
	Owner string
	// Images has the images to send. With none, the host gets its own.
	Images *image.Cache
	// Binaries returns the folder with the binaries for a platform, such as linux-amd64.
	Binaries func(platform string) string

	// Exec, if set, takes the place of ssh. Name is then only for messages.
	Exec Exec

	SSH     string          // the program; empty for the user's own
	Env     func() []string // of ssh; nil for this process's
	Changed func()          // if set, hears that Trouble has changed
}

// Host is another machine. It connects when a call needs it, and again by itself
// for as long as somebody waits. It is safe for concurrent use.
type Host struct {
	options Options
	ctx     context.Context // ends attempts and waits, but no connection
	cancel  context.CancelFunc
	work    sync.WaitGroup

	mu       sync.Mutex
	conn     *http.ClientConn // nil unless connected
	attempt  bool             // one is under way
	trouble  error            // why the latest attempt failed, or the latest connection ended
	platform string           // from the latest greeting
	pause    time.Duration
	retryAt  time.Time
	changed  chan struct{} // closed and replaced when any of these changes
}

// NewHost does not connect. When ctx ends it makes no new connection; Close must still be called.
func NewHost(ctx context.Context, options Options) *Host {
	options.SSH = cmp.Or(options.SSH, "ssh")
	h := &Host{options: options, changed: make(chan struct{})}
	h.ctx, h.cancel = context.WithCancel(ctx)
	return h
}

// Name is the host's destination for ssh.
func (h *Host) Name() string { return h.options.Name }

// Arch is its processor, as GOARCH spells it. It is empty until the host has answered.
func (h *Host) Arch() string { return strings.TrimPrefix(h.knownPlatform(), "linux-") }

func (h *Host) knownPlatform() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.platform
}

// Trouble says why the host is out of reach. It is nil while connected, and before the first attempt.
func (h *Host) Trouble() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.trouble
}

// Reach connects now, unless there is a connection.
func (h *Host) Reach(ctx context.Context) error {
	_, err := h.connection(ctx, once)
	return err
}

// KeepDialing keeps trying until there is a connection. It fails only when ctx or the Host ends.
func (h *Host) KeepDialing(ctx context.Context) error {
	_, err := h.connection(ctx, keepDialing)
	return err
}

// WaitConnected blocks until the host is connected. It does not dial.
func (h *Host) WaitConnected(ctx context.Context) error {
	_, err := h.connection(ctx, dontDial)
	return err
}

// Close ends the connection. The host's machines run on.
func (h *Host) Close() {
	h.cancel()
	h.hangUp()
	h.work.Wait()
}

func (h *Host) hangUp() {
	h.mu.Lock()
	conn := h.conn
	h.conn = nil
	h.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}

// awaitAttempt returns once no attempt to connect is under way, or ctx has ended.
func (h *Host) awaitAttempt(ctx context.Context) {
	for ctx.Err() == nil {
		h.mu.Lock()
		attempt, changed := h.attempt, h.changed
		h.mu.Unlock()
		if !attempt {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// dialMode is how often a caller tries to connect.
type dialMode int

const (
	dontDial dialMode = iota
	once
	keepDialing
)

func (h *Host) connection(ctx context.Context, dialMode dialMode) (*http.ClientConn, error) {
	for tried := false; ctx.Err() == nil; {
		h.mu.Lock()
		conn, trouble, changed := h.conn, h.trouble, h.changed
		var retry <-chan time.Time
		switch {
		case conn != nil && conn.Err() == nil:
			h.mu.Unlock()
			return conn, nil
		case conn != nil, h.ctx.Err() != nil, dialMode == dontDial: // A connection that has ended is about to be cleared away.
		case h.attempt:
			tried = true
		case dialMode == once && tried && trouble != nil:
			h.mu.Unlock()
			return nil, trouble
		case dialMode == keepDialing && time.Now().Before(h.retryAt):
			retry = time.After(time.Until(h.retryAt))
		default:
			h.attempt, tried = true, true
			h.work.Go(h.connect)
		}
		h.mu.Unlock()
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		case <-h.ctx.Done():
			return nil, fmt.Errorf("%w %s: %w", vm.ErrUnreachable, h.Name(), net.ErrClosed)
		}
	}
	return nil, context.Cause(ctx)
}

// edit changes the state, and wakes those who wait on it.
func (h *Host) edit(change func()) {
	h.mu.Lock()
	change()
	close(h.changed)
	h.changed = make(chan struct{})
	h.mu.Unlock()
	if h.options.Changed != nil {
		h.options.Changed()
	}
}

// fail notes a failure, and when to try again. The caller holds h.mu.
func (h *Host) fail(err error) {
	h.trouble, h.retryAt = err, time.Now().Add(h.pause)
	h.pause = min(max(2*h.pause, minPause), maxPause)
	if errors.Is(err, errRefused) {
		h.retryAt = time.Now().Add(refusedPause)
	}
}

// connect makes one attempt, and stays until its connection has ended.
func (h *Host) connect() {
	s, err := h.login()
	var conn *http.ClientConn
	if err == nil {
		defer s.Close()
		if conn, err = dialHTTP2(h.ctx, s); err != nil {
			err = h.explain("", errLost)
		}
	}
	h.edit(func() {
		if h.attempt = false; err == nil && h.ctx.Err() != nil {
			err = errors.Join(h.ctx.Err(), conn.Close())
		}
		if err != nil {
			h.fail(err)
			return
		}
		h.conn, h.trouble = conn, nil
	})
	if err != nil {
		return
	}
	began := time.Now()
	<-s.ended
	conn.Close()
	h.edit(func() {
		if h.conn != conn {
			return // It was hung up on purpose.
		}
		if time.Since(began) > maxPause { // One that ends at once is no reason to hurry.
			h.pause = 0
		}
		h.conn = nil
		h.fail(h.explain("", errLost))
	})
}

// login starts the other side, and returns once it has greeted in a protocol that is spoken here.
func (h *Host) login() (*session, error) {
	s, err := h.openSession()
	if err != nil {
		return nil, h.explain("", err)
	}
	ctx, cancel := context.WithTimeoutCause(h.ctx, greetWait, fmt.Errorf("no answer in %s", greetWait))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { s.Close() })
	g, err := readGreeting(s)
	if !stop() {
		return nil, h.explain("", context.Cause(ctx))
	}
	if err == nil {
		h.edit(func() { h.platform = g.platform })
	}
	if err == nil && g.protocol == protocol {
		return s, nil
	}
	s.Close()
	switch {
	case errors.Is(err, io.EOF):
		return nil, h.explain(s.stderr.String(), errors.New("it hung up"))
	case err != nil:
		return nil, h.explain("", err)
	case g.protocol == 0:
		err = ErrNotInstalled
	default:
		err = fmt.Errorf("this version of %w", ErrNotInstalled)
	}
	return nil, problem.New("%w %s: %w there", vm.ErrUnreachable, h.Name(), err).Hint("`cohort host install %s` copies it over", h.Name())
}

func onlyHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true) // ssh does the encrypting.
	return &protocols
}

func dialHTTP2(ctx context.Context, conn net.Conn) (*http.ClientConn, error) {
	transport := &http.Transport{
		Protocols: onlyHTTP2(), DisableCompression: true, MaxResponseHeaderBytes: maxLine,
		HTTP2:       &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingWait},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	return transport.NewClientConn(ctx, "http", "host:80")
}
