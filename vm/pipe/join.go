package pipe

import (
	"io"

	"golang.org/x/sync/errgroup"
)

// A Duplex is a connection whose directions end apart.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join relays between a and b until both directions have ended or one has failed, and closes both.
func Join(a, b Duplex) error {
	closeBoth := func() { a.Close(); b.Close() }
	defer closeBoth()
	var directions errgroup.Group
	for _, ends := range [][2]Duplex{{a, b}, {b, a}} {
		directions.Go(func() error {
			_, err := io.Copy(ends[0], ends[1])
			if err != nil {
				closeBoth()
			}
			_ = ends[0].CloseWrite() // A peer that has gone needs no end.
			return err
		})
	}
	return directions.Wait()
}
