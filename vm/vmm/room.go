package vmm

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/problem"
)

// keptFree is the room that no saved memory or copy takes from running guests.
const keptFree = 256 << 20

// NeedRoom fails unless the file system of dir can take that many bytes more.
func NeedRoom(dir string, bytes int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	// Some file systems do not know their size.
	if disk.Blocks > 0 && int64(disk.Bavail)*int64(disk.Bsize)-bytes < keptFree {
		return problem.New("%w: the last %d MiB are kept for running sandboxes", unix.ENOSPC, keptFree>>20).Hint("Free some space on the host, or delete a snapshot")
	}
	return nil
}

// withRoom runs write, whose size is not known, and calls it off as soon as the
// file system of dir runs short.
func withRoom(ctx context.Context, dir string, write func(context.Context) error) error {
	if err := NeedRoom(dir, 0); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		for vm.Sleep(ctx, 5*time.Millisecond) == nil {
			if err := NeedRoom(dir, 0); err != nil {
				cancel(err)
			}
		}
	})
	if err := write(ctx); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
	return NeedRoom(dir, 0)
}
