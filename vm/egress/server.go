package egress

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"cohort/vm/egress/match"
)

// idleTimeout closes a guest's HTTP connection that has no request.
const idleTimeout = 5 * time.Minute

// A server is net/http's server, and the listener that hands it the guest's connections.
type server struct {
	http    http.Server
	conns   chan net.Conn
	closed  chan struct{}
	serving sync.WaitGroup
}

type clientKey struct{}

func newServer(handle func(*client, http.ResponseWriter, *http.Request)) *server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	s := &server{conns: make(chan net.Conn), closed: make(chan struct{})}
	s.http = http.Server{
		Protocols:                    &protocols,
		DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		ErrorLog:                     log.New(io.Discard, "", 0), // the guest could fill a log
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          256,
			MaxReadFrameSize:              64 << 10,
			MaxReceiveBufferPerConnection: 512 << 10,
			MaxReceiveBufferPerStream:     256 << 10,
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handle(r.Context().Value(clientKey{}).(*client), w, r)
		}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, clientOf(conn))
		},
	}
	s.serving.Go(func() { _ = s.http.Serve(listener{s}) })
	return s
}

func clientOf(conn net.Conn) *client {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*client)
}

func (s *server) close() {
	_ = s.http.Close()
	s.serving.Wait()
}

type listener struct{ *server }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error {
	close(l.closed) // net/http calls this once
	return nil
}

func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// serveHTTP gives a connection to the HTTP server, and waits for its end. Each
// request is logged. If none comes, the connection is.
func (g *Gateway) serveHTTP(c *client, certifyAs match.Host) {
	regime := g.regime.Load()
	if p := (&permit{target: c.target, kind: forHTTP, once: c.once, end: c.abort}); g.holds(p, regime) {
		g.hold(p, regime)
		defer g.release(p)
	}
	fault := "the request is not valid HTTP"
	if conn, err := g.terminate(c, certifyAs); err != nil {
		fault = "the client broke off the TLS handshake\nIt may not trust the sandbox's certificate authority."
	} else {
		g.server.conns <- conn
		<-c.ctx.Done()
		if c.protocol == overTLS {
			fault = "" // clients open connections that they never use
		}
	}
	if !c.logged.CompareAndSwap(0, asConnection) {
		return
	}
	switch r := regime.decide(c.target); {
	case c.refusal != nil:
		g.record(*c.refusal)
	case r.Verdict == Deny && r.Reason != ReasonRequest && !c.once:
		g.record(r.Decision)
	case fault != "":
		g.record(r.denied(ReasonProtocol, fault))
	}
}

// terminate returns the connection under c's TLS, or c if it has none.
func (g *Gateway) terminate(c *client, certifyAs match.Host) (net.Conn, error) {
	if c.protocol != overTLS {
		return c, nil
	}
	conn := tls.Server(c, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1", "http/1.0"},
		SessionTicketsDisabled: true,
		// The link is local, so small first records gain nothing.
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return g.config.Authority.certify(certifyAs, time.Now())
		},
	})
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	return conn, conn.HandshakeContext(ctx)
}
