package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm/egress/match"
	"cohort/vm/lease"
)

func TestMain(m *testing.M) {
	// net/http lingers for half a second on a connection with an unread body.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

const (
	patience = time.Minute
	secret   = "sk-planted/0123456789+abcdef"
	// publicAddr is what the rig's resolver gives for most names. It is never dialled for real.
	publicAddr = "203.0.113.7"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for start := time.Now(); !done(); <-tick.C {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// memory is the storage of both the log and the broker.
type memory struct {
	mu        sync.Mutex
	decisions map[string][]Decision
	failure   error
}

func (m *memory) AppendDecisions(sandbox string, batch []Decision) error {
	return m.ReplaceDecisions(sandbox, append(must(m.Decisions(sandbox)), batch...))
}

func (m *memory) Decisions(sandbox string) ([]Decision, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.decisions[sandbox]), nil
}

func (m *memory) ReplaceDecisions(sandbox string, all []Decision) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.decisions == nil {
		m.decisions = map[string][]Decision{}
	}
	if m.failure == nil {
		m.decisions[sandbox] = all
	}
	return m.failure
}

func (*memory) LoadLeases() (lease.Ledger, error) { return lease.Ledger{}, nil }
func (*memory) SaveLeases(lease.Ledger) error     { return nil }

// A rig is the gateway of the sandbox "api", between a guest and mock servers.
// Its network reaches those servers and nothing else.
type rig struct {
	*Gateway
	t         testing.TB
	log       *Log
	approvals *Approvals
	broker    *lease.Broker
	internet  *Authority // signs the mock servers' certificates
	door      net.Listener
	accepted  sync.Map // by the guest's address, a channel for the other end
	serving   sync.WaitGroup
	arrived   atomic.Int64 // requests at the mock servers

	mu       sync.Mutex
	servers  map[string]string // what is dialled -> a mock on loopback
	names    map[string][]string
	proxy    *url.URL
	resolved []string
	dialled  []string
}

func newRig(t testing.TB) *rig {
	dir, storage, ignore := t.TempDir(), &memory{}, func() {}
	r := &rig{
		t: t, log: NewLog(storage, ignore), approvals: NewApprovals(ignore), door: listen(t),
		broker:   must(lease.NewBroker(storage, lease.NewVault(dir, true), ignore)),
		internet: must(OpenAuthority(filepath.Join(dir, "internet.pem"))),
		servers:  map[string]string{}, names: map[string][]string{},
	}
	r.Gateway = NewGateway(Config{
		Sandbox: "api", Policy: must(Compile(Rules{})), Leases: r.broker, Log: r.log, Approvals: r.approvals,
		Authority: must(OpenAuthority(filepath.Join(dir, "ca.pem"))),
		Network: Network{
			Dial: r.dialMock, Resolve: r.resolve, Roots: trusting(r.internet),
			Proxy: func(*url.URL) (*url.URL, error) { return r.proxy, nil },
			Interfaces: func() ([]net.Addr, error) {
				return []net.Addr{&net.IPNet{IP: net.ParseIP("198.51.100.9")}}, nil
			},
		},
	})
	t.Cleanup(func() {
		r.Close()
		r.serving.Wait()
		check(t, errors.Join(r.log.Close(), r.broker.Close()))
	})
	return r
}

func listen(t testing.TB) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func trusting(authorities ...*Authority) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, a := range authorities {
		pool.AppendCertsFromPEM(a.PEM())
	}
	return pool
}

func (r *rig) dialMock(ctx context.Context, network, address string) (net.Conn, error) {
	r.mu.Lock()
	r.dialled = append(r.dialled, address)
	mock := r.servers[address]
	r.mu.Unlock()
	if mock == "" {
		return nil, errors.New("connection refused")
	}
	return new(net.Dialer).DialContext(ctx, network, mock)
}

func (r *rig) resolve(_ context.Context, name string) (addrs []netip.Addr, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resolved = append(r.resolved, name)
	texts, special := r.names[name]
	if !special {
		texts = []string{publicAddr}
	}
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

// contacts lists every name that the gateway resolved and every address that it dialled.
func (r *rig) contacts() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(slices.Concat(r.resolved, r.dialled), " ")
}

func (r *rig) set(rules Rules)     { r.SetPolicy(must(Compile(rules))) }
func (r *rig) allow(rules ...Rule) { r.set(Rules{Allow: rules}) }

// lend gives the sandbox a lease on the secret, and returns its token.
func (r *rig) lend(c lease.Credential) string { return r.lendValue(c, secret) }

func (r *rig) lendValue(c lease.Credential, value string) string {
	c.Secret, c.Env = "key", "KEY"
	must(r.broker.SetSecret("key", must(lease.NewSecret(value)), nil))
	env := must(r.broker.SetCredentials("api", []lease.Credential{c}))
	check(r.t, r.broker.Activate("api"))
	return env["KEY"]
}

// leased allows api.test, serves it with handler, and returns a token for it.
func (r *rig) leased(handler http.HandlerFunc) string {
	r.serveWeb(handler)
	r.allow(Rule{Host: "api.test"})
	return r.lend(lease.Credential{Hosts: []string{"api.test"}})
}

// listenAt makes a mock the server at publicAddr's port, and at its own address for via.
func (r *rig) listenAt(port int) net.Listener {
	listener := listen(r.t)
	r.mu.Lock()
	defer r.mu.Unlock()
	address := listener.Addr().String()
	r.servers[address], r.servers[net.JoinHostPort(publicAddr, strconv.Itoa(port))] = address, address
	return listener
}

func (r *rig) serverTLS(protocols ...string) *tls.Config {
	return &tls.Config{NextProtos: protocols, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return r.internet.certify(match.Host{Name: hello.ServerName}, time.Now())
	}}
}

// serveWeb serves every name on ports 80 and 443.
func (r *rig) serveWeb(handler http.HandlerFunc) {
	r.serveOn(r.listenAt(80), handler)
	r.serveOn(tls.NewListener(r.listenAt(443), r.serverTLS("h2", "http/1.1")), handler)
}

func (r *rig) serveOn(listener net.Listener, handler http.HandlerFunc) {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.arrived.Add(1)
		handler(w, req)
	})}
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { server.Close() })
}

func acceptEach(listener net.Listener, handle func(net.Conn)) {
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// stream gives a TCP connection the link's Reset.
type stream struct{ *net.TCPConn }

func (s stream) Reset() error { return errors.Join(s.SetLinger(0), s.Close()) }

// connect opens a connection as the guest.
func (r *rig) connect(host string, port int) *net.TCPConn {
	// A caller may accept another's connection, and passes it on. Under a lock, hundreds would queue for a minute.
	slot := func(guest net.Addr) chan net.Conn {
		end, _ := r.accepted.LoadOrStore(guest.String(), make(chan net.Conn, 1))
		return end.(chan net.Conn)
	}
	guest, anyones := must(net.Dial("tcp", r.door.Addr().String())), must(r.door.Accept())
	slot(anyones.RemoteAddr()) <- anyones
	captured := <-slot(guest.LocalAddr())
	r.serving.Go(func() { r.Serve(context.Background(), stream{captured.(*net.TCPConn)}, host, port) })
	return guest.(*net.TCPConn)
}

// open is connect for a test that reads and writes the connection itself.
func (r *rig) open(host string, port int) *net.TCPConn {
	conn := r.connect(host, port)
	check(r.t, conn.SetDeadline(time.Now().Add(patience)))
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// forward returns a loopback address whose connections go to host and port, for real programs.
func (r *rig) forward(host string, port int) string {
	listener := listen(r.t)
	acceptEach(listener, func(conn net.Conn) { r.Serve(context.Background(), stream{conn.(*net.TCPConn)}, host, port) })
	return listener.Addr().String()
}

func (r *rig) guestTLS(name string) *tls.Config {
	return &tls.Config{ServerName: name, RootCAs: trusting(r.config.Authority, r.internet)}
}

func (r *rig) client(http2 bool) *http.Client {
	transport := &http.Transport{
		TLSClientConfig: r.guestTLS(""), ForceAttemptHTTP2: http2, DisableCompression: true, MaxIdleConnsPerHost: 512,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			host, port, err := parseHostPort(address)
			return r.connect(host.Name, port), err
		},
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// bothVersions runs a test with a guest that speaks HTTP/1.1, and one that speaks HTTP/2.
func bothVersions(t *testing.T, test func(t *testing.T, r *rig, guest *http.Client)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(t, r, r.client(http2))
		})
	}
}

// request makes a request from "METHOD URL" and pairs of header names and values.
func request(line string, body io.Reader, header ...string) *http.Request {
	method, address, _ := strings.Cut(line, " ")
	req := must(http.NewRequest(method, address, body))
	for pair := range slices.Chunk(header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	return req
}

type reply struct {
	*http.Response
	text string
}

func fetch(t testing.TB, guest *http.Client, line string, header ...string) reply {
	t.Helper()
	return do(t, guest, request(line, nil, header...))
}

func do(t testing.TB, guest *http.Client, req *http.Request) reply {
	t.Helper()
	resp, err := guest.Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return reply{resp, string(body)}
}

// decisions waits until the log has at least n records, and returns them all.
func (r *rig) decisions(n int) (all []Decision) {
	r.t.Helper()
	eventually(r.t, "the log has "+strconv.Itoa(n)+" records", func() bool {
		all = must(r.log.History("api"))
		return len(all) >= n
	})
	return all
}

func (r *rig) last() Decision {
	all := r.decisions(1)
	return all[len(all)-1]
}

// denied checks that a reply and the log's last record are one and the same denial.
func (r *rig) denied(got reply, reason Reason) Decision {
	r.t.Helper()
	d := r.last()
	equal(r.t, "status", got.StatusCode, http.StatusForbidden)
	equal(r.t, "verdict", d.Verdict, Deny)
	equal(r.t, "reason", d.Reason, reason)
	equal(r.t, "body", got.text, d.Explain())
	return d
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func say(t testing.TB, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	check(t, err)
}

func expect(t testing.TB, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(from, got)
	check(t, err)
	equal(t, "read", string(got), want)
}

// expectBreak checks that a stream fails, and neither ends cleanly nor hangs.
func expectBreak(t testing.TB, from io.Reader) {
	t.Helper()
	rest, err := io.ReadAll(from)
	if timeout, ok := errors.AsType[net.Error](err); err == nil || ok && timeout.Timeout() || len(rest) > 0 {
		t.Fatalf("got %q and %v, want a broken stream", rest, err)
	}
}
