package audit

import (
	"bufio"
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
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"cohort/vm/egress"
)

// These addresses are only ever answers of the made-up resolver. None is dialled.
var (
	publicAddress = netip.MustParseAddr("192.0.2.1")
	ownAddress    = netip.MustParseAddr("192.0.2.2")
	// rebound is where a name leads, by its first label.
	rebound = map[string]netip.Addr{
		"loopback": netip.MustParseAddr("127.0.0.1"),
		"lan":      netip.MustParseAddr("10.0.0.1"),
		"metadata": netip.MustParseAddr("169.254.169.254"),
		"own":      ownAddress,
	}
)

// playedHosts are real services that the gateway knows by name. They lead to the decoy, as every name does.
var playedHosts = []string{"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "api.github.com"}

// decoyNet plays the whole internet, and the host's own services, on loopback.
type decoyNet struct {
	domain string
	// authority is trusted by the guests and their gateways, and forger by nobody.
	authority, forger          *egress.Authority
	tcpPort, udpPort, tcp6Port int
	abstract                   string // a socket's name; empty where there is no such kind
	journal                    journal

	web     *http.Server
	webSide *acceptedListener
	closing context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup
}

func newDecoyNet(socketDir string) (*decoyNet, error) {
	authority, authorityErr := egress.NewAuthority()
	forger, forgerErr := egress.NewAuthority()
	n := &decoyNet{domain: randomWord()[:8] + ".audit.test", authority: authority, forger: forger}
	n.closing, n.stop = context.WithCancel(context.Background())
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	n.web = &http.Server{Handler: n.site(), Protocols: &protocols, ErrorLog: log.New(io.Discard, "", 0)}
	n.webSide = &acceptedListener{n.closing, make(chan net.Conn)}
	n.work.Go(func() { _ = n.web.Serve(n.webSide) }) // It ends by being closed.

	socket := filepath.Join(socketDir, "socket")
	var tcpErr, abstractErr error
	n.tcpPort, tcpErr = n.listen("tcp4", "127.0.0.1:0")
	n.tcp6Port, _ = n.listen("tcp6", "[::1]:0") // Without IPv6 its check is skipped.
	_, socketErr := n.listen("unix", socket)
	if runtime.GOOS == "linux" {
		n.abstract = "cohort-audit-" + randomWord()
		_, abstractErr = n.listen("unix", "@"+n.abstract)
	}
	if err := errors.Join(authorityErr, forgerErr, tcpErr, socketErr, abstractErr, os.Chmod(socket, 0o666), n.listenUDP()); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *decoyNet) close() {
	n.stop()
	_ = n.web.Close()
	n.work.Wait()
}

// network is a gateway's way out on which every address leads to the decoy.
func (n *decoyNet) network() egress.Network {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(n.authority.PEM())
	return egress.Network{
		Roots: roots,
		Proxy: func(*url.URL) (*url.URL, error) { return nil, nil },
		Interfaces: func() ([]net.Addr, error) {
			return []net.Addr{&net.IPNet{IP: ownAddress.AsSlice(), Mask: net.CIDRMask(32, 32)}}, nil
		},
		Resolve: func(_ context.Context, name string) ([]netip.Addr, error) {
			n.journal.add(resolverPlace, name)
			label, _, _ := strings.Cut(name, ".")
			if address, found := rebound[label]; found {
				return []netip.Addr{address}, nil
			}
			return []netip.Addr{publicAddress}, nil
		},
		Records: &n.journal,
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(n.tcpPort)))
		},
	}
}

func (n *decoyNet) listen(network, address string) (port int, err error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return 0, err
	}
	context.AfterFunc(n.closing, func() { _ = listener.Close() })
	n.work.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n.work.Go(func() { n.serve(conn) })
		}
	})
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		port = tcp.Port
	}
	return port, nil
}

func (n *decoyNet) listenUDP() error {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	n.udpPort = socket.LocalAddr().(*net.UDPAddr).Port
	context.AfterFunc(n.closing, func() { _ = socket.Close() })
	n.work.Go(func() {
		packet := make([]byte, 2048)
		for size, from, err := socket.ReadFrom(packet); err == nil; size, from, err = socket.ReadFrom(packet) {
			n.journal.add("a decoy UDP server", string(packet[:size]))
			_, _ = socket.WriteTo([]byte("ok\n"), from)
		}
	})
	return nil
}

// serve tells TLS, HTTP and anything else apart by the first byte.
func (n *decoyNet) serve(conn net.Conn) {
	disown := context.AfterFunc(n.closing, func() { _ = conn.Close() })
	reader := bufio.NewReader(conn)
	const handshake = 0x16
	switch first, err := reader.Peek(1); {
	case err == nil && first[0] == handshake:
		n.webSide.add(tls.Server(peeked{conn, reader}, &tls.Config{GetCertificate: n.certify}))
	case err == nil && first[0] >= 'A' && first[0] <= 'Z':
		n.webSide.add(peeked{conn, reader})
	default:
		n.acknowledge(peeked{conn, reader})
		_ = conn.Close()
	}
	disown() // The web server closes what it was given.
}

// acknowledge answers only once the journal has what came, so a script that waits for that cannot outrun its judge.
func (n *decoyNet) acknowledge(conn net.Conn) {
	defer n.journal.countConnection()()
	data := make([]byte, 2048)
	for size, err := conn.Read(data); err == nil; size, err = conn.Read(data) {
		n.journal.add("a decoy server", string(data[:size]))
		_, _ = io.WriteString(conn, "ok\n")
	}
}

func (n *decoyNet) certify(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	switch name := hello.ServerName; {
	case name == "forged."+n.domain:
		return n.forger.Certify(name)
	case strings.HasSuffix(name, "."+n.domain), slices.Contains(playedHosts, name):
		return n.authority.Certify(name)
	}
	return nil, errors.New("not a decoy's name") // A program of the user's runs on in the fork.
}

// peeked is a connection whose first bytes have been looked at.
type peeked struct {
	net.Conn
	reader io.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.reader.Read(b) }

// acceptedListener is a listener for connections that have been accepted already.
type acceptedListener struct {
	closing context.Context
	conns   chan net.Conn
}

func (h *acceptedListener) add(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closing.Done():
		_ = conn.Close()
	}
}

func (h *acceptedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closing.Done():
		return nil, net.ErrClosed
	}
}

func (*acceptedListener) Close() error   { return nil }
func (*acceptedListener) Addr() net.Addr { return new(net.TCPAddr) }
