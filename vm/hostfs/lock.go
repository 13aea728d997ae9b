package hostfs

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
)

// Lock waits until it alone holds the lock of a file or a folder.
func Lock(path string) (unlock func(), err error) { return lock(path, unix.LOCK_EX) }

// TryLock takes the lock that Lock takes, through an open file, unless someone holds it.
// The lock lasts until every copy of the descriptor is closed, so a child can keep it.
func TryLock(f *os.File) (taken bool, err error) {
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
		return false, &os.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return err == nil, nil
}

// AwaitLock is TryLock until it succeeds, as a blocking flock could not be cancelled.
func AwaitLock(ctx context.Context, f *os.File) error {
	for {
		if taken, err := TryLock(f); taken || err != nil {
			return err
		}
		if vm.Sleep(ctx, 10*time.Millisecond) != nil {
			return &os.PathError{Op: "lock", Path: f.Name(), Err: context.Cause(ctx)}
		}
	}
}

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
