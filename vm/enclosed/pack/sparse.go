//go:build linux

package pack

import (
	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

const (
	// largeFile is the length up to which no file is refused.
	largeFile = 1 << 30
	// maxPack leaves room for small files below ext4's limit of 16 TiB. A file's holes are holes in the pack too.
	maxPack = 15 << 40
)

var errSparse = problem.New("it is a sparse file that is too long to copy").
	Hint("Remove or shorten it in the sandbox, or move it to /tmp there, and try again")

// hasHiddenHoles reports whether a large part of a file is holes that would all have to be read. gVisor shows
// none, not even in a file's blocks. But a file must have some if it is longer than all that its volume holds.
func hasHiddenHoles(fd int, size int64) bool {
	var volume unix.Statfs_t
	if size <= largeFile || unix.Fstatfs(fd, &volume) != nil || uint64(size-largeFile) <= (volume.Blocks-volume.Bfree)*uint64(volume.Bsize) {
		return false
	}
	if hole, err := unix.Seek(fd, 0, unix.SEEK_HOLE); err == nil && hole < size {
		return false
	}
	// A volume that compresses, or counts late, can hold such a file without holes.
	middle := make([]byte, 4096)
	return span{fd, 0}.read(middle, size/2) == nil && isZero(middle)
}

// reserve finds room for size bytes at the end of the snapshot's own pack.
func (s *scanner) reserve(size int64) (place, error) {
	for {
		end := s.end.Load()
		if size > largeFile && size > maxPack-end {
			return place{}, errSparse
		}
		if s.end.CompareAndSwap(end, end+size) {
			return place{s.Snapshot.own(), end}, nil
		}
	}
}
