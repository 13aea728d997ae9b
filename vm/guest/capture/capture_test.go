package capture

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNamesStayRightWhenTheTableWraps(t *testing.T) {
	names, madeUp := NewNames(), netip.MustParsePrefix("28.198.0.0/15")
	lookedUp, connected, idle := names.address("a.test"), names.address("b.test"), names.address("idle.test")
	for i := range 3 * slots {
		name := fmt.Sprintf("n%d.test", i)
		addr := names.address(name)
		if got := names.host(addr); got != name || !madeUp.Contains(addr) || addr == Self {
			t.Fatalf("%s has %s, which stands for %q", name, addr, got)
		}
		if i == maxNames {
			if names.host(idle) == "idle.test" {
				t.Error("the idle name was never forgotten")
			}
		}
		if i%1000 == 0 {
			if got := names.host(connected); got != "b.test" || names.address("a.test") != lookedUp {
				t.Fatalf("after %d names, one that is in use has moved", i)
			}
		}
	}
	if len(names.byName) != maxNames || len(names.byAddr) != maxNames {
		t.Errorf("the table has %d names and %d addresses", len(names.byName), len(names.byAddr))
	}
	if NewNames().address("b.test") != connected {
		t.Error("a name has another address after a reboot")
	}
}

// quietGuest is enough for a link that carries only outbound connections.
type quietGuest struct{ link.Guest }

func (quietGuest) HostAway(bool) {}

func TestProxy(t *testing.T) {
	server := link.NewServer(quietGuest{})
	defer server.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	go ServeProxy(listener, server.Dial)
	expect := func(request, want string) {
		t.Helper()
		conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, request)
		must(t, errors.Join(err, conn.CloseWrite()))
		if got, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(got), want) {
			t.Errorf("%q gets %q (%v), want %q", request, got, err, want)
		}
	}
	expect("CONNECT example.com:443 HTTP/1.1\r\n\r\n", "HTTP/1.1 502 ")

	client, err := link.Connect(t.Context(), func(context.Context) (io.ReadWriteCloser, error) {
		host, guest := net.Pipe()
		go server.Serve(guest)
		return host, nil
	}, func(conn net.Conn, host string, port int) {
		defer conn.Close()
		got, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "%s %d %s.", host, port, got)
	})
	must(t, err)
	defer client.Close()
	expect("CONNECT [2001:db8::1]:22 HTTP/1.1\r\nHost: x\r\n\r\nearly", "HTTP/1.1 200 OK\r\n\r\n2001:db8::1 22 early.")
	expect("POST http://a.test/%2e/../x?q HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: x\r\nConnection: keep-alive\r\n\r\nbody",
		"a.test 80 POST /%2e/../x?q HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\nbody.")
	expect("GET http://a.test:81?q HTTP/1.1\nUpgrade: websocket\n\n", "a.test 81 GET /?q HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade, close\r\n\r\n.")
	for _, bad := range []string{"GET / HTTP/1.1\r\n\r\n", "CONNECT a.test HTTP/1.1\r\n\r\n", "CONNECT a.test:99999 HTTP/1.1\r\n\r\n", "GET http://a.test/ HTTP/1.1\r\n"} {
		expect(bad, "HTTP/1.1 400 ")
	}
}

func FuzzProxyRequest(f *testing.F) {
	f.Add("CONNECT example.com:443 HTTP/1.1\r\n\r\n")
	f.Add("GET http://user@example.com:80/a?b HTTP/1.1\r\nProxy-Authorization: x\r\n\r\n")
	f.Fuzz(func(t *testing.T, sent string) {
		r, err := readProxyRequest(bufio.NewReader(strings.NewReader(sent)))
		if err == nil && (r.host == "" || r.port < 1 || r.port > 0xffff || strings.Contains(strings.ToLower(string(r.head)), "\r\nproxy-")) {
			t.Errorf("it passes on %q to %q, port %d", r.head, r.host, r.port)
		}
	})
}
