//go:build linux

package jail

import (
	"context"

	"golang.org/x/sys/unix"

	"cohort/vm/diskguard"
	"cohort/vm/guest/procfs"
	"cohort/vm/jail/untrusted"
)

var guardKind = diskguard.Define("jail", func(post diskguard.Post[folder]) (diskguard.Subject, error) {
	f, first := post.Argument, post.Process.PID
	r, err := f.read()
	frozen := &freezer{first: first}
	return diskguard.Subject{
		Dir: f.disk(), Freeze: frozen.hold, Thaw: frozen.letGo,
		Measure: func(ctx context.Context) (diskguard.Usage, error) {
			named, err := untrusted.Measure(ctx, r.IDs, f.disk(), diskguard.EntryBytes)
			deleted := deletedButOpen(first, f.disk())
			return diskguard.Usage{Bytes: named + deleted, Deleted: deleted}, err
		},
	}, err
})

// guard has m's disk guarded. With a limit of 0, a guard that is there keeps its own.
func (m *machine) guard(diskBytes int64) (err error) {
	post := diskguard.Post[folder]{Dir: m.folder.runDir(), Process: m.run.First, DiskBytes: diskBytes, Argument: m.folder}
	m.Watch, err = guardKind.Watch(m.watch.Life, post)
	return err
}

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
