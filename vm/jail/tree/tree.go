//go:build linux

// Package tree copies, removes and unpacks folders whose content is hostile.
//
// Copy and Empty reach every entry by one name from its open parent and follow
// no symlink, so neither a trap nor a rename under way leads them outside, and
// no path is too long. The package holds no state and starts no goroutines.
package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY

// openAt opens one entry of dir, unless it is a symlink. It never waits for a FIFO.
func openAt(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(fd(dir), name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func fd(f *os.File) int { return int(f.Fd()) }

// eachName visits a folder's entries, holding few of them in memory.
func eachName(dir *os.File, visit func(name string) error) error {
	for {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}
