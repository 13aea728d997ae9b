//go:build linux

package qemu

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"cohort/vm/link"
	"cohort/vm/vmtest"
)

// A deafConn makes the guest answer a host that no longer listens, while the
// port's input is full. That is when QEMU leaves the port throttled.
type deafConn struct {
	*net.UnixConn
	written chan struct{} // closed after the only Write
}

func (c deafConn) Write(greeting []byte) (int, error) {
	defer close(c.written)
	padding := make([]byte, 8<<20)
	_ = c.CloseRead()
	_, _ = c.UnixConn.Write(slices.Concat(padding, greeting, padding)) // QEMU hangs up midway
	return 0, io.ErrClosedPipe
}

func (c deafConn) Read([]byte) (int, error) {
	<-c.written
	return 0, io.EOF
}

func TestTheLinkOutlivesAThrottledPort(t *testing.T) {
	s := vmtest.Boot(t, New(vmtest.Options(t)), vmtest.Small)
	// It is a race, so try until the link has needed a third dial.
	for try, dials := 0, 0; try < 10 && dials < 3; try++ {
		s.Link.Close()
		dials = 0
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		client, err := link.Connect(ctx, func(ctx context.Context) (io.ReadWriteCloser, error) {
			conn, err := s.Machine().Dial(ctx)
			if dials++; dials > 1 || err != nil {
				return conn, err
			}
			return deafConn{conn.(*net.UnixConn), make(chan struct{})}, nil
		}, nil)
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		s.Link = client
		if got := s.Shell("echo heard"); got != "heard" {
			t.Fatalf("the guest says %q", got)
		}
	}
}
