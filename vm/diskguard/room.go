package diskguard

import (
	"context"
	"math"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/problem"
)

const (
	// EntryBytes is the least that a file counts for, since an empty one takes an inode.
	EntryBytes = 4 << 10
	// inodeBytes turns free inodes into room, so that the last 4,096 are kept too.
	inodeBytes = 64 << 10
)

// room is a file system at one instant, in bytes.
type room struct {
	free, used int64
	// kept is what no snapshot takes, and what must be free for a paused machine to go on.
	kept int64
}

// reserve is the room below which machines are paused. A snapshot gives up before that.
func (r room) reserve() int64 { return r.kept / 4 * 3 }

func look(dir string) (room, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return room{}, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	// Some file systems do not know their size, or have no fixed number of inodes.
	if disk.Blocks == 0 {
		return room{free: math.MaxInt64 / 2}, nil
	}
	size := func(blocks uint64) int64 { return int64(blocks) * int64(disk.Bsize) } //nolint:unconvert // Darwin's is narrower.
	r := room{free: size(disk.Bavail), used: size(disk.Blocks - disk.Bfree), kept: min(256<<20, size(disk.Blocks)/4)}
	if disk.Files > 0 {
		r.free = min(r.free, int64(min(disk.Ffree, 1<<40))*inodeBytes)
		r.used += int64(disk.Files-disk.Ffree) * EntryBytes
	}
	return r, nil
}

// NeedRoom fails unless the file system of dir can take that many bytes more.
func NeedRoom(dir string, bytes int64) error {
	r, err := look(dir)
	if err == nil && r.free-bytes < r.kept {
		return problem.New("%w: the last %d MiB are kept for running sandboxes", unix.ENOSPC, r.kept>>20).Hint("Free some space on the host, or delete a snapshot")
	}
	return err
}

// WithRoom runs write, whose size is not known, and calls it off as soon as the
// file system of dir runs short.
func WithRoom(ctx context.Context, dir string, write func(context.Context) error) error {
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

// LargestAllocation is the most that a machine with that limit may take in one
// call. A call such as fallocate ends before any guard could stop it.
func LargestAllocation(dir string, limit int64) (int64, error) {
	r, err := look(dir)
	return min(limit, max((r.free-r.kept)/2, allowance)), err
}
