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

const (
	// idleTimeout closes a guest's HTTP connection that has no request.
	idleTimeout  = 5 * time.Minute
	maxStreams   = 256
	streamWindow = 256 << 10
)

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
			MaxConcurrentStreams:          maxStreams,
			MaxReadFrameSize:              64 << 10,
			MaxReceiveBufferPerConnection: maxStreams * streamWindow, // so that no stalled upload holds up another
			MaxReceiveBufferPerStream:     streamWindow,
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
	activePolicy := g.activePolicy.Load()
	if p := (&permit{target: c.target, kind: forHTTP, once: c.once, end: c.abort}); g.stillAllowed(p, activePolicy) {
		g.watchPermit(p, activePolicy)
		defer g.unwatchPermit(p)
	}
	opened := time.Now()
	conn, err := g.terminate(c, certifyAs)
	if err == nil {
		g.server.conns <- conn
		<-c.ctx.Done()
	}
	if !c.logged.CompareAndSwap(0, asConnection) {
		return
	}
	switch r := activePolicy.decide(c.target); {
	case c.refusal != nil:
		g.record(*c.refusal)
	case r.Verdict == Deny && r.Reason != ReasonRequest && !c.once:
		g.record(r.Decision)
	case c.protocol != overTLS:
		g.record(r.denied(ReasonProtocol, "the request is not valid HTTP"))
	case g.activePolicy.Load() != activePolicy: // the gateway may have closed it
	case g.usedSince(c.target, opened): // clients open spare connections, and drop them
	case err != nil:
		g.record(g.inspectionFault(c.target, "the client broke off the TLS handshake, as one does that rejects the sandbox's certificate"))
	case time.Since(opened) < hastyClose && g.canPassUnread(c.target):
		g.record(g.inspectionFault(c.target, "the client made no HTTP request, as one does that pins its certificate or speaks another protocol"))
	}
}

// terminate returns the connection under c's TLS, or c if it has none.
func (g *Gateway) terminate(c *client, certifyAs match.Host) (net.Conn, error) {
	if c.protocol != overTLS {
		return c, nil
	}
	conn := tls.Server(c, &tls.Config{
		NextProtos:             httpProtocols,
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
