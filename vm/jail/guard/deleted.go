//go:build linux

package guard

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/diskguard"
	"cohort/vm/guest/procfs"
)

// deletedButOpen is the space that a machine holds on the file system of dir in files
// without a name. Whatever fails has just been closed.
func deletedButOpen(first int, dir string) (space int64) {
	var disk unix.Statfs_t
	_ = unix.Statfs(dir, &disk) // Without it, no file is on it.
	seen := map[uint64]bool{}
	for _, pid := range processesUnder(first) {
		eachDeleted(pid, func(fd int) {
			var file unix.Stat_t
			var on unix.Statfs_t
			// An overlay has a device of its own, but the size of the file system beneath.
			if unix.Fstat(fd, &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && !seen[file.Ino] &&
				unix.Fstatfs(fd, &on) == nil && on.Blocks == disk.Blocks {
				seen[file.Ino] = true
				space += max(file.Blocks*512, diskguard.EntryBytes)
			}
		})
	}
	return space
}

// eachDeleted borrows each descriptor, since a namespace's owner may do that but may not look in /proc/PID/fd.
func eachDeleted(pid int, visit func(fd int)) {
	process, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ENOSYS) {
		eachDeletedByName(pid, visit)
	}
	if err != nil {
		return
	}
	defer unix.Close(process)
	for _, theirs := range procfs.Descriptors(pid) {
		fd, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			continue
		}
		var file unix.Stat_t
		if unix.Fstat(fd, &file) == nil && file.Nlink == 0 {
			visit(fd)
		}
		unix.Close(fd)
	}
}

// eachDeletedByName is for gVisor, which has no pidfds and gives a deleted file one link.
// A guest that gives a file such a name only has it counted twice.
func eachDeletedByName(pid int, visit func(fd int)) {
	for _, theirs := range procfs.Descriptors(pid) {
		path := fmt.Sprintf("/proc/%d/fd/%d", pid, theirs)
		if name, _ := os.Readlink(path); !strings.HasSuffix(name, " (deleted)") {
			continue
		}
		if fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			visit(fd)
			unix.Close(fd)
		}
	}
}
