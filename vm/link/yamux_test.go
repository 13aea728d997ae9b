package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

// plainStream is a stream with no mux, for HashiCorp's yamux to run on.
type plainStream struct {
	*stream
	changed sync.Cond
	unread  bytes.Buffer
}

func newPlainStream() *plainStream {
	p := new(plainStream)
	p.stream = newStream(1, p)
	p.changed.L = &p.mu
	return p
}

func (p *plainStream) roomFreed() { p.changed.Broadcast() }
func (p *plainStream) ended()     { p.changed.Broadcast() }

func (p *plainStream) consume(b []byte) (int, error) {
	p.unread.Write(b)
	p.changed.Broadcast()
	return 0, nil
}

func (p *plainStream) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.unread.Len() == 0 && p.err == nil {
		p.changed.Wait()
	}
	return p.unread.Read(b)
}

func (p *plainStream) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.hasRoom(len(b)) && p.err == nil {
		p.changed.Wait()
	}
	p.write(b)
	return len(b), p.err
}

func (p *plainStream) Close() error {
	p.end(errClosed)
	return nil
}

// join carries two streams to each other over a unix socket.
func join(t testing.TB, a, b *stream) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("unix", listener.Addr().String())
	must(t, err)
	far, err := listener.Accept()
	must(t, err)
	for s, conn := range map[*stream]net.Conn{a: near, b: far} {
		via := newCarrier(conn)
		t.Cleanup(via.close)
		must(t, via.carry(s, 0))
		go func() {
			defer s.end(errClosed)
			for f, err := via.frames.next(); err == nil; f, err = via.frames.next() {
				_, _ = s.receive(f)
			}
		}()
	}
}

// An end opens and accepts streams, with one implementation or the other.
type end struct {
	stream       *stream
	open, accept func() (net.Conn, error)
}

func ownEnd(_ testing.TB, side role) end {
	accepted := make(chan *Conn, 1)
	m := newMux(1, side, func(c *Conn) { accepted <- c })
	return end{m.stream, func() (net.Conn, error) { return m.open() }, func() (net.Conn, error) { return <-accepted, nil }}
}

func libraryEnd(t testing.TB, side role) end {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.StreamOpenTimeout, config.StreamCloseTimeout, config.LogOutput = false, 0, 0, io.Discard
	start, plain := yamux.Client, newPlainStream()
	if side == guestRole {
		start = yamux.Server
	}
	session, err := start(plain, config)
	must(t, err)
	t.Cleanup(func() { session.Close() })
	return end{plain.stream, session.Open, session.Accept}
}

// pair returns a stream that the first end opened.
func pair(t testing.TB, opener, acceptor end) (near, far net.Conn) {
	join(t, opener.stream, acceptor.stream)
	near, err := opener.open()
	must(t, err)
	far, err = acceptor.accept()
	must(t, err)
	return near, far
}

func TestMuxSpeaksYamux(t *testing.T) {
	closeWrite := func(conn net.Conn) {
		if own, ok := conn.(*Conn); ok {
			_ = own.CloseWrite()
		} else {
			_ = conn.Close() // the library's Close is a half-close
		}
	}
	for name, ends := range map[string][2]func(testing.TB, role) end{
		"to the library":   {ownEnd, libraryEnd},
		"from the library": {libraryEnd, ownEnd},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := pair(t, ends[0](t, hostRole), ends[1](t, guestRole))
			sent := noise(1, 8*window)
			go func() {
				_, _ = near.Write(sent)
				closeWrite(near)
			}()
			go func() {
				_, _ = io.Copy(far, far)
				closeWrite(far)
			}()
			if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("got %d of %d bytes, then %v", len(got), len(sent), err)
			}
		})
	}
}

// benchmarkBoth runs the mux beside the library, each over the resumable stream.
// Both ends are in this process, so the CPU time is that of host and guest together.
func benchmarkBoth(b *testing.B, serve func(net.Conn), step func(net.Conn) error) {
	for name, newEnd := range map[string]func(testing.TB, role) end{"link": ownEnd, "library": libraryEnd} {
		b.Run(name, func(b *testing.B) {
			near, far := pair(b, newEnd(b, hostRole), newEnd(b, guestRole))
			go serve(far)
			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				if err := step(near); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64((cpuTime(b)-before).Nanoseconds())/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkRoundTrip(b *testing.B) {
	key := []byte("k")
	benchmarkBoth(b, func(conn net.Conn) { _, _ = relay(conn, conn) }, func(conn net.Conn) error {
		_, writeErr := conn.Write(key)
		_, readErr := conn.Read(key)
		return errors.Join(writeErr, readErr)
	})
}

func BenchmarkMegabyte(b *testing.B) {
	chunk := noise(1, MaxWrite)
	benchmarkBoth(b, func(conn net.Conn) { _, _ = relay(io.Discard, conn) }, func(conn net.Conn) (err error) {
		for sent := 0; sent < 1<<20 && err == nil; sent += len(chunk) {
			_, err = conn.Write(chunk)
		}
		return err
	})
}
