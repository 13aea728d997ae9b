//go:build linux

// Package tree compares, copies, folds, removes and unpacks folders whose content
// is hostile. It knows how an overlay stacks such folders as layers.
//
// All but Unpack reach every entry by one name from its open parent and follow
// no symlink, so neither a trap nor a rename under way leads them outside, and no
// path is too long. The package holds no state, and no goroutine outlives its call.
package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// MaxDepth is how deeply the folders that Changes takes may nest.
const MaxDepth = 400

// ErrTooDeep is about a tree that is deeper.
var ErrTooDeep = problem.New("its folders nest more than %d deep", MaxDepth).Hint("Remove or flatten them in the sandbox, and try again")

const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY

// OpenAt opens one entry of dir, unless it is a symlink. It never waits for a FIFO.
func OpenAt(dir *os.File, name string, flags int) (*os.File, error) {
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

func failed(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// IsGone reports whether an entry has been deleted or replaced since it was listed.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO)
}
