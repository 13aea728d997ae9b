package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"cohort/vm/link"
	"cohort/vm/problem"
)

// resolveThrough serves DNS over a real link to host, and returns a client of it.
func resolveThrough(t *testing.T, names *Names, host link.Host) *net.Resolver {
	server := link.NewServer(quietGuest{})
	t.Cleanup(server.Close)
	client, err := host.Connect(t.Context(), func(context.Context) (io.ReadWriteCloser, error) {
		host, guest := net.Pipe()
		go server.Serve(guest)
		return host, nil
	})
	must(t, err)
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(udp.Close(), tcp.Close(), client.Close())) })
	go resolver{names, server.Lookup}.serveUDP(udp)
	go resolver{names, server.Lookup}.serveTCP(tcp)
	return &net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		return net.Dial(network, map[string]net.Addr{"udp": udp.LocalAddr(), "tcp": tcp.Addr()}[network].String())
	}}
}

func TestResolver(t *testing.T) {
	names := NewNames()
	names.SetHostname("api")
	client := resolveThrough(t, names, link.Host{})
	loopback := netip.MustParseAddr("127.0.0.1")
	for name, want := range map[string]netip.Addr{"Docs.Example.TEST.": names.address("docs.example.test"), "api.": loopback, "app.localhost.": loopback} {
		if got, err := client.LookupNetIP(t.Context(), "ip", name); len(got) != 1 || got[0].Unmap() != want {
			t.Errorf("%s is %v (%v), want only %s", name, got, err, want)
		}
	}
	if _, err := client.LookupTXT(t.Context(), "a.test."); !strings.Contains(problem.Text(err), "server misbehaving") {
		t.Errorf("a lookup that the host resets gives %v", err)
	}
}

func TestRecordsComeFromTheHost(t *testing.T) {
	var asked atomic.Int32
	texts := map[string]string{"small.test": "a=b\xff", "empty.test": "", "edns.test": strings.Repeat("e", 1000), "tcp.test": strings.Repeat("t", 30000)}
	client := resolveThrough(t, NewNames(), link.Host{Lookup: func(kind link.RecordType, name string) (link.Records, error) {
		asked.Add(1)
		if kind == link.SRV {
			return link.Records{SRV: []net.SRV{{Target: "shard.test.", Port: 27017, Priority: 1, Weight: 2}}}, nil
		}
		return link.Records{TXT: [][]byte{[]byte(texts[name])}}, nil
	}})
	for name, want := range texts {
		got, err := client.LookupTXT(t.Context(), strings.ToUpper(name)+".")
		if len(got) != 1 || got[0] != want {
			t.Errorf("%s has %q (%v)", name, got, err)
		}
		if again := asked.Swap(0) > 1; again != (name == "tcp.test") {
			t.Errorf("%s was asked for again: %v", name, again)
		}
	}
	if _, got, err := client.LookupSRV(t.Context(), "mongodb", "tcp", "db.test."); len(got) != 1 || fmt.Sprint(*got[0]) != "{shard.test. 27017 1 2}" {
		t.Errorf("got %v (%v)", got, err)
	}
	for _, name := range []string{"_http._tcp.mirror.test.", "_https._tcp.mirror.test.", "_mongodb._tcp.localhost."} {
		if _, got, err := client.LookupSRV(t.Context(), "", "", name); len(got) > 0 || asked.Load() != 1 {
			t.Errorf("%s went to the host, and has %v (%v)", name, got, err)
		}
	}
}

func TestTheProxyTakesAMadeUpAddressForItsName(t *testing.T) {
	names := NewNames()
	dial := names.byNameOnly(func(host string, _ int) (*link.Conn, error) { return nil, errors.New(host) })
	for host, want := range map[string]string{
		names.address("a.test").String(): "a.test", "b.test": "b.test", "192.0.2.1": "192.0.2.1", "28.199.0.0": "28.199.0.0",
	} {
		if _, got := dial(host, 443); problem.Text(got) != want {
			t.Errorf("%s gives %q, want %q", host, got, want)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	edns := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
	_ = edns.Header.SetEDNS0(1232, 0, false)
	for _, name := range []string{"example.com.", "bad name\x1b.test.", "."} {
		for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA, dnsmessage.TypeSRV, dnsmessage.TypeTXT} {
			m := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}
			plain, _ := m.Pack()
			m.Additionals = append(m.Additionals, edns)
			roomy, _ := m.Pack()
			f.Add(plain)
			f.Add(plain[:14])
			f.Add(roomy)
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, ok := parseQuery(packet)
		if !ok {
			return
		}
		expectName := func(name string, fits bool) {
			if !fits || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > 'z' }) {
				t.Errorf("%q was looked up for %v", name, q.Question)
			}
		}
		names := NewNames()
		packed := resolver{names, func(_ link.RecordType, name string) (link.Records, error) {
			expectName(name, q.Type == dnsmessage.TypeSRV || q.Type == dnsmessage.TypeTXT)
			return link.Records{TXT: [][]byte{make([]byte, 600)}}, nil
		}}.answer(q, q.room)
		var reply dnsmessage.Message
		_, answered := parseQuery(packed)
		if err := reply.Unpack(packed); err != nil || answered || len(packed) > q.room {
			t.Fatalf("the reply is %v (%v), is too long, or is itself answered", reply, err)
		}
		for name := range names.byName {
			expectName(name, q.Type == dnsmessage.TypeA)
		}
	})
}
