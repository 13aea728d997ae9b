package link

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// catGuest runs every command as cat. The real guest has tests of its own.
type catGuest struct {
	Guest
	mu   sync.Mutex
	away bool
}

func (*catGuest) Exec(_ context.Context, cmd Command) (int, error) {
	_, err := io.Copy(cmd.Stdout, cmd.Stdin)
	return len(cmd.Argv), err
}

func (*catGuest) Sync() error { return nil }

func (*catGuest) PausePrograms(bool) {}

func (g *catGuest) HostAway(away bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.away = away
}

func (g *catGuest) isAway() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.away
}

type dialFunc = func(context.Context) (io.ReadWriteCloser, error)

// A testServer is a Server, and the goroutines that serve it.
type testServer struct {
	*Server
	guest   *catGuest
	serving sync.WaitGroup
	wrap    func(io.ReadWriteCloser) io.ReadWriteCloser // the guest's end of each connection
}

func newTestServer(t testing.TB) *testServer {
	s := &testServer{guest: new(catGuest), wrap: func(conn io.ReadWriteCloser) io.ReadWriteCloser { return conn }}
	s.Server = NewServer(s.guest)
	t.Cleanup(func() {
		s.serving.Wait()
		s.Close()
	})
	return s
}

func (s *testServer) dial(context.Context) (io.ReadWriteCloser, error) {
	host, guest := net.Pipe()
	s.serving.Go(func() { s.Serve(s.wrap(guest)) })
	return host, nil
}

func connect(t testing.TB, dial dialFunc, outbound func(net.Conn, string, int)) *Client {
	t.Helper()
	client, err := Connect(t.Context(), dial, outbound)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// connPair returns both ends of an outbound connection.
func connPair(t testing.TB) (guest, host *Conn, client *Client) {
	server, accepted := newTestServer(t), make(chan net.Conn)
	client = connect(t, server.dial, func(conn net.Conn, _ string, _ int) { accepted <- conn })
	guest, err := server.Dial("example.com", 443)
	must(t, err)
	host = (<-accepted).(*Conn)
	t.Cleanup(func() {
		guest.Close()
		host.Close()
	})
	return guest, host, client
}

func noise(seed uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
	return b
}

// expectEcho sends data through the guest's cat.
func expectEcho(t *testing.T, client *Client, data []byte) {
	var got bytes.Buffer
	status, err := client.Exec(t.Context(), Command{Argv: []string{"cat"}, Stdin: bytes.NewReader(data), Stdout: &got})
	if err != nil || status != 1 || !bytes.Equal(got.Bytes(), data) {
		t.Errorf("sent %d bytes; got %d, status %d, error %v", len(data), got.Len(), status, err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
