//go:build linux

package tree

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// removeDepth is how many folders Empty holds open. It moves deeper ones to the top.
const removeDepth = 64

// Empty removes all that is in dir, however deep.
func Empty(dir *os.File) error { return EmptyExcept(dir, func(string) bool { return false }) }

// EmptyExcept is Empty that spares some of dir's own entries.
func EmptyExcept(dir *os.File, keep func(name string) bool) error {
	for {
		if _, err := dir.Seek(0, io.SeekStart); err != nil {
			return err
		}
		found := false
		err := eachName(dir, func(name string) error {
			if keep(name) {
				return nil
			}
			found = true
			return remove(dir, dir, name, 0)
		})
		if err != nil || !found {
			return err
		}
	}
}

func remove(top, parent *os.File, name string, depth int) error {
	err := unix.Unlinkat(fd(parent), name, 0)
	switch {
	case !errors.Is(err, unix.EISDIR):
	case depth == removeDepth:
		err = unix.Renameat(fd(parent), name, fd(top), rand.Text())
	default:
		dir, openErr := OpenAt(parent, name, folderFlags)
		if openErr != nil {
			return openErr
		}
		defer dir.Close()
		if err := eachName(dir, func(name string) error { return remove(top, dir, name, depth+1) }); err != nil {
			return err
		}
		err = unix.Unlinkat(fd(parent), name, unix.AT_REMOVEDIR)
	}
	// A folder that is not empty has hidden entries from a listing that it changed under.
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTEMPTY) {
		return &fs.PathError{Op: "remove", Path: name, Err: err}
	}
	return nil
}
