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
	return Stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano(), stat.Ino}
}

// StampOfStat is StampOf for what a system call has filled in.
func StampOfStat(stat *unix.Stat_t) Stamp {
	return Stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano(), stat.Ino}
}

func syncFileSystem(of *os.File) error { return unix.Syncfs(int(of.Fd())) }
