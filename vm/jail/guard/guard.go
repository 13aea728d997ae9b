//go:build linux

// Package guard holds a jail's machine still, and is the process that guards its disk. Like
// package stage it keeps its imports light. A Freezer has one goroutine while it holds a machine.
package guard

import (
	"context"

	"golang.org/x/sys/unix"

	"cohort/vm/diskguard"
	"cohort/vm/guest/procfs"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// A Disk is a machine's folder of files, and who owns those.
type Disk struct {
	Dir string
	IDs userns.IDs
}

// Kind guards a Disk.
var Kind = diskguard.Define("jail", func(post diskguard.Post[Disk]) (diskguard.Subject, error) {
	disk, first := post.Argument, post.Process.PID
	frozen := &Freezer{First: first}
	return diskguard.Subject{
		Dir: disk.Dir, Freeze: frozen.Hold, Thaw: frozen.LetGo,
		Measure: func(ctx context.Context) (diskguard.Usage, error) {
			named, err := untrusted.Measure(ctx, disk.IDs, disk.Dir, diskguard.EntryBytes)
			deleted := deletedButOpen(first, disk.Dir)
			return diskguard.Usage{Bytes: named + deleted, Deleted: deleted}, err
		},
	}, nil
})

// deletedButOpen is the space that a machine holds on the file system of dir in files
// without a name. It borrows each descriptor, since a namespace's owner may do that
// but may not look in /proc/PID/fd. Whatever fails has just been closed.
func deletedButOpen(first int, dir string) (space int64) {
	var disk unix.Statfs_t
	_ = unix.Statfs(dir, &disk) // Without it, no file is on it.
	seen := map[uint64]bool{}
	for _, pid := range processesUnder(first) {
		process, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		for _, theirs := range procfs.Descriptors(pid) {
			fd, err := unix.PidfdGetfd(process, theirs, 0)
			if err != nil {
				continue
			}
			var file unix.Stat_t
			var on unix.Statfs_t
			// An overlay has a device of its own, but the size of the file system beneath.
			if unix.Fstat(fd, &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && file.Nlink == 0 && !seen[file.Ino] &&
				unix.Fstatfs(fd, &on) == nil && on.Blocks == disk.Blocks {
				seen[file.Ino] = true
				space += max(file.Blocks*512, diskguard.EntryBytes)
			}
			unix.Close(fd)
		}
		unix.Close(process)
	}
	return space
}
