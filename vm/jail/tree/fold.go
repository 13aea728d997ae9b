//go:build linux

package tree

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
)

// Fold moves all of the layer top into the layer lower, which then is what Stack
// makes of the two. It copies no data. If it is cut short, another call finishes it.
func Fold(top, lower *os.File) error { return fold(top, lower, false) }

// bottom means that nothing under lower shows, so that it needs no whiteout.
func fold(top, lower *os.File, bottom bool) error {
	names, err := top.Readdirnames(0)
	for _, name := range names {
		if err == nil {
			err = foldEntry(top, lower, name, bottom)
		}
	}
	return err
}

func foldEntry(top, lower *os.File, name string, bottom bool) error {
	var stat, under unix.Stat_t
	if err := unix.Fstatat(fd(top), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return failed(name, err)
	}
	err := unix.Fstatat(fd(lower), name, &under, unix.AT_SYMLINK_NOFOLLOW)
	covers := err == nil
	if !covers && !errors.Is(err, unix.ENOENT) {
		return failed(name, err)
	}
	if covers && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		from, err := OpenAt(top, name, folderFlags)
		if err != nil {
			return err
		}
		defer from.Close()
		if under.Mode&unix.S_IFMT == unix.S_IFDIR && !isOpaque(from) {
			return foldFolder(top, lower, from, &stat, bottom)
		}
		if err := makeOpaque(from); err != nil {
			return failed(name, err)
		}
	}
	if covers {
		if err := removeEntry(lower, name); err != nil {
			return err
		}
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFCHR {
		if bottom {
			return failed(name, unix.Unlinkat(fd(top), name, 0))
		}
		if err := hideWhiteouts(lower); err != nil {
			return failed(name, err)
		}
	}
	return failed(name, unix.Renameat(fd(top), name, fd(lower), name))
}

// foldFolder folds from, which is in top and has the stat, into its namesake in lower.
func foldFolder(top, lower, from *os.File, stat *unix.Stat_t, bottom bool) error {
	name := from.Name()
	to, err := OpenAt(lower, name, folderFlags)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := fold(from, to, bottom || isOpaque(to)); err != nil {
		return err
	}
	if err := errors.Join(upper.CopyAttributes(to, from, stat), copyTimes(lower, name, stat)); err != nil {
		return failed(name, err)
	}
	return failed(name, unix.Unlinkat(fd(top), name, unix.AT_REMOVEDIR))
}

func removeEntry(parent *os.File, name string) error {
	if err := unix.Unlinkat(fd(parent), name, 0); !errors.Is(err, unix.EISDIR) {
		return failed(name, err)
	}
	dir, err := OpenAt(parent, name, folderFlags)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := Empty(dir); err != nil {
		return err
	}
	return failed(name, unix.Unlinkat(fd(parent), name, unix.AT_REMOVEDIR))
}
