package link

import (
	"io"
	"syscall"
)

// Pollable is a file or a socket that Go's poller serves.
type Pollable interface {
	io.ReadWriteCloser
	syscall.Conn
}

// A DirectFile is what Direct makes of a file.
type DirectFile interface {
	io.ReadWriteCloser
	// TryWrite writes as much of p as needs no waiting, which may be nothing, and returns
	// how much. A failure is left for Write to report. No Write may be under way.
	TryWrite(p []byte) int
}

// indirect is a file that is used in the ordinary way.
type indirect struct{ io.ReadWriteCloser }

func (indirect) TryWrite([]byte) int { return 0 }
