package guest

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// A flusher writes a file system out while more is written to it, so that little is left to wait for at the end.
type flusher struct {
	due  chan struct{}
	done chan error
}

// flushEvery is in entries of an archive.
const flushEvery = 4096

func startFlusher(fd int) flusher {
	f := flusher{make(chan struct{}, 1), make(chan error)}
	go func() {
		var err error
		for range f.due {
			err = cmp.Or(err, unix.Syncfs(fd))
		}
		f.done <- err
	}()
	return f
}

// flushSoon asks for a flush that begins after the call.
func (f flusher) flushSoon() {
	select {
	case f.due <- struct{}{}:
	default:
	}
}

// wait ends the flusher once it has done what it was asked.
func (f flusher) wait() error {
	close(f.due)
	return <-f.done
}
