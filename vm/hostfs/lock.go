package hostfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Lock waits until it alone holds the lock of a file or a folder.
func Lock(path string) (unlock func(), err error) { return lock(path, unix.LOCK_EX) }

// IsLocked reports whether anyone holds the lock that Lock takes.
func IsLocked(path string) bool {
	unlock, err := lock(path, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		unlock()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

func lock(path string, how int) (unlock func(), err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(&os.PathError{Op: "lock", Path: path, Err: err}, f.Close())
	}
	return func() {
		// A child that is being started may have a copy of the descriptor, so closing is not enough.
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}, nil
}
