//go:build linux

package firecracker

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/vmm"
)

// Dial tries until the guest listens: Firecracker hangs up on a closed port.
func (d *driver) Dial(ctx context.Context, jail vmm.Jail) (io.ReadWriteCloser, error) {
	for {
		conn, err := jail.Dial(ctx, vsockSocket)
		if err != nil {
			return nil, err
		}
		s := d.streams.add(conn, jail)
		if connectPort(ctx, conn) {
			return s, nil
		}
		s.Close()
		if err := vm.Sleep(ctx, 10*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// connectPort asks Firecracker to join conn to the guest's link.
func connectPort(ctx context.Context, conn net.Conn) bool {
	// A request that is made while the guest boots or resumes may never be answered.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", link.VsockPort); err != nil {
		return false
	}
	// Fscanf reads a byte at a time, so it takes nothing that follows the line.
	_, err := fmt.Fscanf(io.LimitReader(conn, 32), "OK %d\n", new(uint32))
	return stop() && err == nil
}

// streams is the open connections to guests. A snapshot resets them in the guest,
// and Firecracker does not tell the host's end, which would wait for ever.
type streams struct{ open sync.Map } // of *stream

type stream struct {
	net.Conn
	jail vmm.Jail
	all  *streams
}

func (all *streams) add(conn net.Conn, jail vmm.Jail) *stream {
	s := &stream{Conn: conn, jail: jail, all: all}
	all.open.Store(s, nil)
	return s
}

func (all *streams) closeAll(jail vmm.Jail) {
	for key := range all.open.Range {
		if s := key.(*stream); s.jail == jail {
			s.Close()
		}
	}
}

func (s *stream) Close() error {
	s.all.open.Delete(s)
	return s.Conn.Close()
}
