package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// firstWrite is a connection that hands its first write to a function.
type firstWrite struct {
	net.Conn
	write func([]byte)
}

func (c *firstWrite) Write(p []byte) (int, error) {
	if write := c.write; write != nil {
		c.write = nil
		write(p)
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestTLSNameIsCheckedHoweverTheHandshakeStarts(t *testing.T) {
	for name, start := range map[string]func(conn net.Conn, hello []byte){
		"after a warning": func(conn net.Conn, hello []byte) {
			_, _ = conn.Write(append([]byte{0x15, 3, 1, 0, 2, 1, 90}, hello...))
		},
		"odd version": func(conn net.Conn, hello []byte) { _, _ = conn.Write(append([]byte{0x16, 0}, hello[2:]...)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.serveWeb(hello)
			r.allow(Rule{Host: "a.test"})
			conn := r.open("a.test", 443)
			guest := tls.Client(&firstWrite{conn, func(hello []byte) { start(conn, hello) }}, r.guestTLS("b.test"))
			r.denied(raw(t, guest, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"), ReasonMismatch)
		})
	}
	t.Run("one byte, then a pause", func(t *testing.T) {
		guest, captured := net.Pipe()
		defer guest.Close()
		go func() { _, _ = guest.Write([]byte{0x16}) }()
		c := newClient(t.Context(), captured, target{port: 8443})
		defer c.Close()
		c.sniff(patience)
		equal(t, "protocol", c.protocol, overTLS)
	})
}

func TestUnreadRepliesCountAsRequestsUnderWay(t *testing.T) {
	r := newRig(t)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for pair := range slices.Chunk([]string{":method", "GET", ":scheme", "http", ":path", "/", ":authority", "no.test"}, 2) {
		check(t, encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true}))
	}
	const connections, streams = 6, 200
	for range connections {
		conn := r.open("no.test", 80)
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		say(t, conn, http2.ClientPreface)
		framer := http2.NewFramer(conn, nil)
		check(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})) // no body can be sent
		for i := range uint32(streams) {
			check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		}
	}
	eventually(t, "all are logged", func() bool {
		return total(r.decisions(1), func(Decision) bool { return true }) == connections*streams
	})
	equal(t, "over the limit", total(r.decisions(1), func(d Decision) bool { return d.Reason == ReasonLimit }), connections*streams-maxRequests)
}
