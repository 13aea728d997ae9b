package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"
)

const dialTimeout = 30 * time.Second

// A dialError is a failure from before anything was sent, so its text is safe to show.
type dialError struct{ error }

// dial connects as planned. The connection ends with the gateway at the latest.
func (g *Gateway) dial(ctx context.Context, c *dialPlan) (net.Conn, error) {
	if g.sockets.Add(1) > maxSockets {
		g.sockets.Add(-1)
		return nil, dialError{fmt.Errorf("the host already has %d connections open for this sandbox", maxSockets)}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(g.closing, cancel)()
	var conn net.Conn
	var err error
	switch network := g.config.Network; {
	case c.proxy != nil:
		conn, err = network.dialProxy(ctx, c)
	case len(c.addrs) == 0:
		conn, err = network.Dial(ctx, "tcp", c.address)
	default:
		conn, err = network.dialAny(ctx, c)
	}
	if err != nil {
		g.sockets.Add(-1)
		return nil, dialError{fmt.Errorf("the host cannot connect: %w", err)}
	}
	return &ownedConn{Conn: conn, gateway: g, disown: context.AfterFunc(g.closing, func() { _ = conn.Close() })}, nil
}

func (n Network) dialAny(ctx context.Context, c *dialPlan) (conn net.Conn, err error) {
	for i, addr := range c.addrs {
		timeout := dialTimeout
		if i < len(c.addrs)-1 {
			timeout = 3 * time.Second // the next one may answer
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		conn, err = n.Dial(attempt, "tcp", netip.AddrPortFrom(addr, uint16(c.port)).String())
		cancel()
		if err == nil {
			break
		}
	}
	return conn, err
}

func proxyAddress(proxy *url.URL) string {
	return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), strconv.Itoa(schemePorts[proxy.Scheme])))
}

// dialProxy asks the host's proxy for a tunnel.
func (n Network) dialProxy(ctx context.Context, c *dialPlan) (net.Conn, error) {
	if c.proxy.Scheme != "http" && c.proxy.Scheme != "https" {
		return nil, fmt.Errorf("the proxy speaks %s, and only http and https proxies work", c.proxy.Scheme)
	}
	raw, err := n.Dial(ctx, "tcp", proxyAddress(c.proxy))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := raw
	if c.proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: c.proxy.Hostname(), RootCAs: n.Roots})
	}
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: c.address}, Host: c.address, Header: http.Header{}}
	if user := c.proxy.User; user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	var resp *http.Response
	if err = req.Write(conn); err == nil {
		resp, err = http.ReadResponse(reader, req)
	}
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered with status %d", resp.StatusCode)
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	greeting, _ := reader.Peek(reader.Buffered()) // of a server that speaks first
	return &peeked{Conn: conn, ahead: greeting}, nil
}

// ownedConn is an upstream connection that is closed when its gateway is.
type ownedConn struct {
	net.Conn
	gateway *Gateway
	disown  func() bool // true the first time
}

func (c *ownedConn) Close() error {
	if c.disown() {
		c.gateway.sockets.Add(-1)
	}
	return c.Conn.Close()
}

func (c *ownedConn) CloseWrite() error { return closeWrite(c.Conn) }
