package link

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
)

// narrowSockets returns a pair that takes only a part of most frames at once.
func narrowSockets(t *testing.T) (pair [2]net.Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	must(t, err)
	for i, fd := range fds {
		must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4<<10))
		file := os.NewFile(uintptr(fd), "socket")
		pair[i], err = net.FileConn(file)
		file.Close()
		must(t, err)
	}
	return pair
}

func TestThePumpFinishesWhatASenderBegan(t *testing.T) {
	server, accepted, pair := newTestServer(t), make(chan net.Conn), narrowSockets(t)
	server.serving.Go(func() { server.Serve(pair[0]) })
	// A damaged frame would need a second carrier, and there is none.
	connect(t, func(context.Context) (io.ReadWriteCloser, error) { return pair[1], nil },
		func(conn net.Conn, _ string, _ int) { accepted <- conn })
	var work sync.WaitGroup
	for seed := range uint64(4) {
		guest, err := server.Dial("example.com", 443)
		must(t, err)
		host, data, random := <-accepted, noise(seed, 2<<20), rand.New(rand.NewPCG(seed, 0))
		work.Go(func() {
			defer guest.Close()
			for rest := data; len(rest) > 0; {
				n := min(len(rest), 1+random.IntN(1+random.IntN(MaxBatch)))
				if !guest.tryWrite(rest[:n/2], rest[n/2:n]) {
					_, _ = guest.Write(rest[:n]) // The reader tells of a failure.
				}
				rest = rest[n:]
			}
		})
		work.Go(func() {
			defer host.Close()
			if got, err := io.ReadAll(host); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d of %d bytes came, and %v", len(got), len(data), err)
			}
		})
	}
	work.Wait()
}
