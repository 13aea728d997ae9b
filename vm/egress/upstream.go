package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

const (
	resolveTimeout = 10 * time.Second
	// Behind a proxy, public names often get no answer at all.
	resolveBehindProxy = 2 * time.Second
	// Checked addresses are used for courseLife, and a failure is kept for failureLife.
	courseLife      = 30 * time.Second
	failureLife     = time.Second
	maxDestinations = 256
)

// upstreamProtocol is what the gateway speaks to a destination.
type upstreamProtocol int

const (
	asBytes upstreamProtocol = iota
	asHTTPS
	asHTTP
	asClearHTTP2
)

type destinationKey struct {
	host             match.Host
	port             int
	route            route
	upstreamProtocol upstreamProtocol
}

// A destination is one way to one host, with its idle connections. Rules with
// different routes never share them.
type destination struct {
	destinationKey
	gateway   *Gateway
	policy    *Policy
	address   string // host:port
	transport *http.Transport

	lastUse            atomic.Int64 // by a request, in Unix nanoseconds
	asksForCertificate atomic.Bool  // the server has asked for a client's

	mu       sync.Mutex
	dialPlan *dialPlan
}

// A dialPlan is where to dial for a destination, as checked at one time.
type dialPlan struct {
	address string // the host and port, or a rule's via
	port    int
	addrs   []netip.Addr // empty for via, and for a name that only the proxy knows
	proxy   *url.URL
	err     error
	until   time.Time
}

func (g *Gateway) destination(t target, route route, upstreamProtocol upstreamProtocol) *destination {
	key := destinationKey{t.host, t.port, route, upstreamProtocol}
	g.mu.Lock()
	defer g.mu.Unlock()
	if d := g.destinations[key]; d != nil {
		return d
	}
	for other, d := range g.destinations { // in random order
		if len(g.destinations) < maxDestinations {
			break
		}
		go d.transport.CloseIdleConnections() // a TLS goodbye can block
		delete(g.destinations, other)
	}
	d := entry(&g.destinations, key)
	d.destinationKey, d.gateway, d.policy = key, g, g.activePolicy.Load().policy
	d.address = net.JoinHostPort(t.host.Name, strconv.Itoa(t.port))
	d.transport = d.newTransport()
	return d
}

func (d *destination) newTransport() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(d.upstreamProtocol != asClearHTTP2)
	protocols.SetHTTP2(d.upstreamProtocol == asHTTPS)
	protocols.SetUnencryptedHTTP2(d.upstreamProtocol == asClearHTTP2)
	secure := &tls.Config{RootCAs: d.gateway.config.Network.Roots, InsecureSkipVerify: fault.Weak("verify")}
	secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		d.asksForCertificate.Store(true)
		return &tls.Certificate{}, nil // many servers go on without one
	}
	transport := &http.Transport{
		Protocols:              &protocols,
		TLSClientConfig:        secure,
		TLSHandshakeTimeout:    handshakeTimeout,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxRequests / 2,
		IdleConnTimeout:        30 * time.Second,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		ReadBufferSize:         16 << 10,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, SendPingTimeout: time.Minute},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			c := d.planDial()
			if c.err != nil {
				return nil, dialError{c.err}
			}
			if d.forwardsToProxy(c) {
				c = &dialPlan{address: proxyAddress(c.proxy)} // net/http speaks to it
			}
			return d.gateway.dial(ctx, c)
		},
	}
	if d.upstreamProtocol == asHTTP {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return d.planDial().proxy, nil }
	}
	return transport
}

// forwardsToProxy reports whether requests go to the proxy as they are. Many
// proxies refuse a CONNECT to port 80.
func (d *destination) forwardsToProxy(c *dialPlan) bool {
	return d.upstreamProtocol == asHTTP && c.proxy != nil
}

// planDial returns where to dial for the destination, resolving its name if it must.
// Call it only for traffic that the rules allow.
func (d *destination) planDial() *dialPlan {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dialPlan != nil && time.Now().Before(d.dialPlan.until) {
		return d.dialPlan
	}
	c, life := &dialPlan{address: cmp.Or(d.route.via, d.address), port: d.port}, courseLife
	if d.route.via == "" {
		if c.err = d.resolve(c); c.err != nil {
			life = failureLife
		}
	}
	c.until, d.dialPlan = time.Now().Add(life), c
	return c
}

func (d *destination) resolve(c *dialPlan) (err error) {
	network, scheme, timeout := d.gateway.config.Network, "https", resolveTimeout
	if d.upstreamProtocol == asHTTP {
		scheme = "http"
	}
	if c.proxy, err = network.Proxy(&url.URL{Scheme: scheme, Host: d.address}); err != nil {
		return errors.New("the host's proxy setting is not valid") // the error would quote its password
	}
	if c.proxy != nil {
		timeout = resolveBehindProxy
	}
	addrs := []netip.Addr{d.host.Addr}
	if !d.host.Addr.IsValid() {
		ctx, cancel := context.WithTimeout(d.gateway.closing, timeout)
		defer cancel()
		if addrs, err = network.Resolve(ctx, d.host.Name); err != nil || len(addrs) == 0 {
			if c.proxy != nil {
				return nil
			}
			return errors.New("the host cannot resolve that name")
		}
	}
	c.addrs, err = d.allowedAddrs(addrs)
	return err
}

// An addressError refuses an allowed name for the address behind it.
type addressError struct {
	rule string // a deny rule, or empty for a private address
}

func (e addressError) Error() string {
	if e.rule != "" {
		return "its address is denied by the rule " + e.rule
	}
	return "its address is private, or the host's own"
}

// allowedAddrs returns those of addrs that may be dialled, IPv4 first.
func (d *destination) allowedAddrs(addrs []netip.Addr) (fit []netip.Addr, err error) {
	interfaces, err := d.gateway.config.Network.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("cannot list the host's own addresses: %w", err)
	}
	var refusal addressError
	for _, addr := range addrs {
		plain := plainAddress(addr)
		own := !fault.Weak("private") && slices.ContainsFunc(interfaces, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(plain.AsSlice())
		})
		if rule := d.policy.deniesAddress(plain, d.port, time.Now()); rule != nil {
			refusal.rule = rule.text
		} else if d.route.private || !own && !isPrivate(plain) {
			fit = append(fit, addr.Unmap())
		}
	}
	if len(fit) == 0 {
		return nil, refusal
	}
	slices.SortStableFunc(fit, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return fit, nil
}

// failed returns the decision on allowed traffic that did not get through.
func (r routedDecision) failed(err error) Decision {
	d := r.Decision
	refusal, refused := errors.AsType[addressError](err)
	switch {
	case !refused:
		d.Reason, d.Detail = ReasonUnreachable, problem.Text(err)
	case refusal.rule == "":
		d = d.denied(ReasonPrivate, problem.Text(err))
	default:
		d = d.denied(ReasonRule, problem.Text(err))
		d.Rule = refusal.rule
	}
	return d
}
