//go:build linux

package boot_test

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"cohort/vm/link"
)

// outside stands where the gateway would. It dials nothing: it answers each HTTP
// request with where it was headed, over TLS on port 443.
type outside struct {
	ca  []byte
	tls *tls.Config
}

// Ports that do something else.
const (
	resetPort = 1
	echoPort  = 7
)

func newOutside(t *testing.T) *outside {
	// The standard library's test certificate is its own CA, and is for example.com.
	server := httptest.NewTLSServer(nil)
	t.Cleanup(server.Close)
	return &outside{ca: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), tls: server.TLS}
}

func (o *outside) serve(conn net.Conn, host string, port int) {
	defer conn.Close()
	switch port {
	case resetPort:
		_ = conn.(*link.Conn).Reset()
		return
	case echoPort:
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
		return
	case 443:
		conn = tls.Server(conn, o.tls)
		defer conn.Close() // apt takes a close without TLS's notice for a failure
	}
	if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		body := fmt.Sprintln(host, port, request.RequestURI)
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
	}
}
