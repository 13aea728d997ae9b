package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// handshakeTimeout bounds a TLS handshake and a request's headers.
	handshakeTimeout = 30 * time.Second
	// lineTimeout is how long bytes that could start an HTTP request may wait for the rest of their line.
	lineTimeout    = 2 * time.Second
	maxHeaderBytes = 64 << 10
)

// protocol is what the guest's first bytes look like.
type protocol int

const (
	silent protocol = iota // it has sent nothing yet
	plainHTTP
	overTLS
	opaque
)

// A client is one connection from the guest. Its fields are set by the goroutine
// of Serve, before the HTTP server sees it.
type client struct {
	peeked
	ctx    context.Context // ends when the connection is closed
	cancel context.CancelFunc
	target target

	protocol protocol
	web      bool      // it is TLS on a port of the web, or whose client offers HTTP
	once     bool      // the user allowed this connection
	refusal  *Decision // the answer to everything on this connection, once there is one
	upstream *tunnel   // set once it is dialled

	logged atomic.Int32 // byRequests or asConnection: whichever comes first
}

const (
	byRequests = iota + 1
	asConnection
)

func newClient(ctx context.Context, conn net.Conn, t target) *client {
	c := &client{peeked: peeked{Conn: conn}, target: t}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *client) Close() error {
	defer c.cancel()
	return c.Conn.Close()
}

// abort closes the connection so that the guest sees an error, not an end.
func (c *client) abort() {
	if conn, ok := c.Conn.(interface{ Reset() error }); ok {
		_ = conn.Reset()
	}
	_ = c.Close()
}

func (c *client) refuse(d Decision) { c.refusal = &d }

// sniff waits for the guest to speak, and sets protocol if it does.
func (c *client) sniff(wait time.Duration) {
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // a broken connection fails its next read
	if len(c.ahead) == 0 {
		_ = c.SetReadDeadline(time.Now().Add(wait))
		if err := c.peek(); errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
	_ = c.SetReadDeadline(time.Now().Add(lineTimeout))
	for c.protocol = classify(c.ahead); c.protocol == silent; c.protocol = classify(c.ahead) {
		if c.peek() != nil {
			c.protocol = opaque
			break
		}
	}
	if c.protocol == opaque && mayBeTLS(c.ahead, c.target.port) {
		c.protocol = overTLS
	}
}

// The first and the last of the record types that TLS can start with, and the usual one.
const (
	recordChangeCipher = 0x14
	recordHandshake    = 0x16
	recordData         = 0x17
)

// mayBeTLS reports whether a server could still find a handshake, and so a name
// that nobody has checked, behind bytes that do not start as one usually does.
// Servers wait out a pause, and some skip warnings or take SSL 2's hello.
func mayBeTLS(start []byte, port int) bool {
	const ssl2 = 0x80
	if len(start) == 0 {
		return false
	}
	return len(start) == 1 && start[0] == recordHandshake ||
		port == 443 && (start[0] >= recordChangeCipher && start[0] <= recordData || start[0]&ssl2 != 0)
}

// classify names the protocol that starts with these bytes, or gives silent if
// it takes more of them.
func classify(start []byte) protocol {
	if len(start) == 0 {
		return silent
	}
	if start[0] == recordHandshake { // then comes its version
		switch {
		case len(start) == 1:
			return silent
		case start[1] == 3:
			return overTLS
		}
		return opaque
	}
	line, _, whole := bytes.Cut(start, []byte("\n"))
	method, rest, hasTarget := bytes.Cut(line, []byte(" "))
	if len(method) > 32 || !httpguts.ValidHeaderFieldName(string(method)) {
		return opaque
	}
	switch {
	case whole && bytes.HasPrefix(rest[bytes.LastIndexByte(rest, ' ')+1:], []byte("HTTP/")):
		return plainHTTP
	case whole:
		return opaque
	case hasTarget && len(line) > maxHeaderBytes:
		return plainHTTP // for the server to say that it is too long
	}
	return silent
}

// httpProtocols are HTTP's names in a TLS handshake.
var httpProtocols = []string{"h2", "http/1.1", "http/1.0"}

// serverName returns the name in the guest's ClientHello, and sets web. It consumes nothing.
func (c *client) serverName() (name string, ok bool) {
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout))
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // a broken connection fails its next read
	_ = tls.Server(&peekConn{peeked: &c.peeked}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, ok = hello.ServerName, true
			c.web = c.target.port == 80 || c.target.port == 443 ||
				slices.ContainsFunc(hello.SupportedProtos, func(p string) bool { return slices.Contains(httpProtocols, p) })
			return nil, io.EOF
		},
	}).Handshake()
	return name, ok
}

// peeked is a connection whose first bytes can be looked at before they are read.
type peeked struct {
	net.Conn
	ahead []byte
	err   error // what ended the peeking, unless it was a deadline
}

// peek adds one read to ahead.
func (p *peeked) peek() error {
	if p.err != nil {
		return p.err
	}
	p.ahead = slices.Grow(p.ahead, 2<<10)
	n, err := p.Conn.Read(p.ahead[len(p.ahead):cap(p.ahead)])
	p.ahead = p.ahead[:len(p.ahead)+n]
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		p.err = err
	}
	if n > 0 {
		return nil
	}
	return err
}

func (p *peeked) Read(buf []byte) (int, error) {
	if len(p.ahead) > 0 {
		n := copy(buf, p.ahead)
		if p.ahead = p.ahead[n:]; len(p.ahead) == 0 {
			p.ahead = nil
		}
		return n, nil
	}
	if p.err != nil {
		return 0, p.err
	}
	return p.Conn.Read(buf)
}

// CloseWrite half-closes the connection, or closes it if it cannot.
func (p *peeked) CloseWrite() error { return closeWrite(p.Conn) }

func closeWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// A peekConn reads a connection without consuming or answering anything.
type peekConn struct {
	*peeked
	offset int
}

func (e *peekConn) Read(buf []byte) (int, error) {
	if e.offset == len(e.ahead) {
		if err := e.peek(); err != nil {
			return 0, err
		}
	}
	n := copy(buf, e.ahead[e.offset:])
	e.offset += n
	return n, nil
}

func (*peekConn) Write(p []byte) (int, error) { return len(p), nil }
