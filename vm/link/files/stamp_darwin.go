package files

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// StampOf returns the stamp of a file that the system described.
func StampOf(info fs.FileInfo) Stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return Stamp{stat.Size, stat.Mtimespec.Nano(), stat.Ctimespec.Nano(), stat.Ino}
}

// syncFileSystem writes out every file system, as there is no call for just one.
func syncFileSystem(*os.File) error { return unix.Sync() }
