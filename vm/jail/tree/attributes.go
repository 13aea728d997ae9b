//go:build linux

package tree

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
)

func isOpaque(dir *os.File) bool {
	var value [1]byte
	n, _ := unix.Fgetxattr(fd(dir), upper.UserOpaque, value[:]) // An overlay too takes any failure for no.
	return n == 1 && value[0] == 'y'
}

func makeOpaque(dir *os.File) error { return setMark(dir, upper.UserOpaque, "y") }

// hideWhiteouts keeps them out of listings, where an overlay would show those of a folder that only one layer has.
func hideWhiteouts(dir *os.File) error { return setMark(dir, upper.UserOrigin, "") }

func setMark(dir *os.File, name, value string) error {
	if err := unix.Fsetxattr(fd(dir), name, []byte(value), 0); !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return nil // No overlay uses such a file system.
}

func copyTimes(dir *os.File, name string, stat *unix.Stat_t) error {
	return unix.UtimesNanoAt(fd(dir), name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}
