//go:build linux

package pack

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// parallelSyncs is high, as they wait for the disk, and those that wait together share one commit of its journal.
const parallelSyncs = 64

// A closer syncs files and closes them while the next ones are written. Under gVisor that
// costs less than a second pass, which must open each again. The zero closer only closes.
type closer struct {
	files   chan int
	results chan error
}

func newSyncingCloser() closer {
	c := closer{make(chan int, 4*parallelSyncs), make(chan error)}
	for range parallelSyncs {
		go func() {
			var err error
			for fd := range c.files {
				err = cmp.Or(err, errors.Join(os.NewSyscallError("fsync", unix.Fsync(fd)), unix.Close(fd)))
			}
			c.results <- err
		}()
	}
	return c
}

func (c closer) close(fd int) error {
	if c.files == nil {
		return unix.Close(fd)
	}
	c.files <- fd
	return nil
}

// finish syncs top too, and returns once all is done.
func (c closer) finish(top *os.File) (err error) {
	if c.files == nil {
		return nil
	}
	close(c.files)
	for range parallelSyncs {
		err = cmp.Or(err, <-c.results)
	}
	return cmp.Or(err, top.Sync())
}
