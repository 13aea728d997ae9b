// Package pipe joins a function that writes to one that reads, or two connections, and bounds what is kept of a stream.
//
// It holds no state. The goroutines of Run and Join end before those return.
package pipe

import (
	"errors"
	"io"
)

// Run gives read what write writes, and returns the error of the one that failed
// first. What read is given can be closed.
func Run(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error)
	go func() {
		err := write(w)
		w.CloseWithError(err)
		written <- err
	}()
	readErr := read(r)
	r.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}
