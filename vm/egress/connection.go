package egress

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
)

// serveClient takes a connection from its first bytes to one of three ends: a
// tunnel, the HTTP server (which also delivers refusals), or a reset.
func (g *Gateway) serveClient(c *client) {
	defer c.hangUp()
	g.detectProtocol(c)
	certifyAs := c.target.host
	if c.protocol == overTLS {
		certifyAs = c.checkServerName()
		if r := g.activePolicy.Load().decide(c.target); c.refusal != nil && r.Verdict == Deny && r.Reason != ReasonRequest {
			c.refuse(r.Decision) // the plainer cause goes first
		}
	}
	if activePolicy := g.activePolicy.Load(); c.refusal == nil && c.protocol == opaque && c.target.port == 80 &&
		activePolicy.decide(c.target).Verdict == Allow && !activePolicy.policy.unread(c.target, time.Now()) {
		// A lenient server could find a request in it, for another host.
		c.refuse(g.inspectionFault(c.target, "this is not HTTP, on HTTP's port"))
	}
	if c.refusal == nil && c.upstream == nil && !g.reads(c) {
		g.connect(c)
	}
	switch {
	case c.refusal == nil && c.upstream != nil && !g.reads(c):
		g.relayTunnel(c)
	case c.protocol == plainHTTP, c.protocol == overTLS:
		c.hangUp()
		g.serveHTTP(c, certifyAs)
	default:
		g.reset(c, *c.refusal)
	}
}

// reads reports whether the gateway decides c's requests one by one.
func (g *Gateway) reads(c *client) bool {
	if c.protocol != overTLS {
		return c.protocol == plainHTTP
	}
	activePolicy := g.activePolicy.Load()
	return c.web && !activePolicy.policy.unread(c.target, time.Now()) ||
		activePolicy.inspects(c.target) || g.config.Leases.Covers(c.target.sandbox, c.target.host)
}

// serverFirstPorts are those of FTP, ssh, telnet, SMTP, POP, IMAP, MySQL and VNC.
var serverFirstPorts = []int{21, 22, 23, 25, 110, 143, 587, 3306, 5900}

// waits says how long a silent guest is left before its connection is dialled,
// and before it is refused. Waiting for its first bytes is what lets a refusal be a 403.
func waits(port int) (beforeDial, beforeRefusal time.Duration) {
	switch {
	case port == 80, port == 443:
		return time.Second, 10 * time.Second
	case slices.Contains(serverFirstPorts, port):
		return 0, 0
	}
	return 250 * time.Millisecond, 2 * time.Second
}

// detectProtocol finds out c's protocol. If the guest stays silent, the server may be the
// one to speak first, so it is dialled. Whatever the guest then sends before the
// server has spoken is checked like any first bytes.
func (g *Gateway) detectProtocol(c *client) {
	beforeDial, beforeRefusal := waits(c.target.port)
	if activePolicy := g.activePolicy.Load(); activePolicy.decide(c.target).Verdict == Deny || activePolicy.inspects(c.target) {
		beforeDial = beforeRefusal
	}
	if c.sniff(beforeDial); c.protocol != silent {
		return
	}
	if g.connect(c); c.upstream != nil {
		c.awaitEither()
	}
	if c.upstream == nil || len(c.ahead) > 0 {
		c.sniff(beforeRefusal - beforeDial)
	}
}

// awaitEither returns when the guest or the server has spoken or hung up.
func (c *client) awaitEither() {
	server := &c.upstream.peeked
	var listening sync.WaitGroup
	listening.Go(func() {
		_ = server.peek()
		_ = c.SetReadDeadline(time.Now())
	})
	_ = c.peek()
	_ = server.SetReadDeadline(time.Now())
	listening.Wait()
	_ = errors.Join(c.SetReadDeadline(time.Time{}), server.SetReadDeadline(time.Time{}))
}

// checkServerName refuses a ClientHello that names another host than c's, and
// returns the host that the guest expects a certificate for.
func (c *client) checkServerName() match.Host {
	d := c.target.decision(time.Now())
	name, ok := c.serverName()
	if !ok {
		c.protocol = opaque
		c.refuse(d.denied(ReasonProtocol, "the TLS handshake is not valid"))
	} else if name == "" && c.target.port == 443 && !c.target.host.Addr.IsValid() {
		// Clients of databases and mail often send no name. Those of the web always do.
		c.refuse(d.denied(ReasonMismatch, "the TLS handshake names no host\nMake the client send the host's name (SNI)."))
	}
	if name == "" {
		return c.target.host
	}
	host, err := match.ParseHost(name)
	if err != nil || host != c.target.host && !fault.Weak("tls-name") {
		c.refuse(d.denied(ReasonMismatch, "the TLS name is "+forRecord(name)+", another host\nConnect to that host by its name."))
	}
	if err != nil {
		return c.target.host
	}
	return host
}

// A tunnel is the upstream half of a connection that the gateway does not read.
type tunnel struct {
	peeked
	decision Decision
	permit   permit
	release  func()
}

// connect decides c as a whole, and sets its upstream or its refusal.
func (g *Gateway) connect(c *client) {
	if activePolicy := g.activePolicy.Load(); activePolicy.inspects(c.target) {
		c.refuse(c.target.decision(time.Now()).denied(ReasonProtocol, "a rule for this host must see its requests, and this is not HTTP"))
		return
	}
	r, activePolicy := g.decide(c.ctx, c.target, c.once)
	if r.Verdict == Deny {
		c.refuse(r.Decision)
		return
	}
	if c.once = r.Reason == ReasonAnswered; c.protocol == overTLS && g.reads(c) {
		return // the rules changed while it was held
	}
	dialPlan := g.destination(c.target, r.route, asBytes).planDial()
	if dialPlan.err != nil {
		c.refuse(r.failed(dialPlan.err))
		return
	}
	conn, err := g.dial(c.ctx, dialPlan)
	if err != nil {
		c.refuse(r.failed(err))
		return
	}
	t := &tunnel{peeked: peeked{Conn: conn}, decision: r.Decision}
	t.permit = permit{target: c.target, kind: forTunnel, route: r.route, addrs: dialPlan.addrs, once: c.once, end: func() {
		c.abort()
		_ = conn.Close()
	}}
	t.release = func() { g.unwatchPermit(&t.permit) }
	c.upstream = t
	if g.watchPermit(&t.permit, activePolicy); activePolicy.inspects(c.target) {
		t.permit.end()
	}
}

// hangUp closes the upstream half, if there is one.
func (c *client) hangUp() {
	if c.upstream != nil {
		c.upstream.release()
		_ = c.upstream.Close()
		c.upstream = nil
	}
}

// relayTunnel relays a tunnel's bytes until both sides are done.
func (g *Gateway) relayTunnel(c *client) {
	t := c.upstream
	if c.protocol == overTLS {
		g.mu.Lock()
		if t.permit.kind = forTLSTunnel; c.web {
			t.permit.kind = forUnreadWeb
		}
		g.mu.Unlock()
	}
	g.record(t.decision)
	defer context.AfterFunc(c.ctx, t.permit.end)()
	var sending sync.WaitGroup
	sending.Go(func() { relay(&t.peeked, c, t.permit.end) })
	replies := g.traffic.watchTunnel(c.target.host.Name, t)
	defer replies.Close()
	relay(&c.peeked, replies, t.permit.end)
	sending.Wait()
}

// relay copies one direction and passes its end on. A failed read aborts both
// directions. A failed write does not, as that side's last words may be on their way.
func relay(to io.WriteCloser, from io.Reader, abort func()) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := from.Read(buf[:])
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
		}
		if errors.Is(err, io.EOF) {
			_ = closeWrite(to)
			return
		}
		if err != nil {
			abort()
			return
		}
	}
}

type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}
