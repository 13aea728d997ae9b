//go:build linux

package tree

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
)

// originMark tells an overlay that a folder may hold whiteouts.
const originMark = "user.overlay.origin"

// ownMarks say what an entry is in one overlay, and so are not copied into another.
var ownMarks = []string{upper.UserOpaque, originMark, "user.overlay.impure", "user.overlay.uuid"}

func isOpaque(dir *os.File) bool {
	var value [1]byte
	n, _ := unix.Fgetxattr(fd(dir), upper.UserOpaque, value[:]) // An overlay too takes any failure for no.
	return n == 1 && value[0] == 'y'
}

func makeOpaque(dir *os.File) error { return setMark(dir, upper.UserOpaque, "y") }

// hideWhiteouts keeps them out of listings, where an overlay would show those of a folder that only one layer has.
func hideWhiteouts(dir *os.File) error { return setMark(dir, originMark, "") }

func setMark(dir *os.File, name, value string) error {
	if err := unix.Fsetxattr(fd(dir), name, []byte(value), 0); !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return nil // No overlay uses such a file system.
}

// copyAttributes gives dst the owner, mode and extended attributes of src, which has the stat.
func copyAttributes(dst, src *os.File, stat *unix.Stat_t) error {
	// A change of owner clears setuid bits and capabilities, so it goes first.
	return errors.Join(unix.Fchown(fd(dst), int(stat.Uid), int(stat.Gid)), copyXattrs(dst, src), unix.Fchmod(fd(dst), stat.Mode&0o7777))
}

func copyTimes(dir *os.File, name string, stat *unix.Stat_t) error {
	return unix.UtimesNanoAt(fd(dir), name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

type xattrBuffer [64 << 10]byte

var xattrBuffers = sync.Pool{New: func() any { return new(xattrBuffer) }}

// copyXattrs carries capabilities and ACLs. Labels of the host's security modules
// are not the guest's, and stay behind.
func copyXattrs(dst, src *os.File) error {
	buffer := xattrBuffers.Get().(*xattrBuffer)
	defer xattrBuffers.Put(buffer)
	stale, staleErr := buffer.list(dst) // such as an ACL that it has inherited
	names, err := buffer.list(src)
	err = errors.Join(err, staleErr)
	for _, name := range stale {
		err = errors.Join(err, unix.Fremovexattr(fd(dst), name))
	}
	for _, name := range names {
		n, failure := unix.Fgetxattr(fd(src), name, buffer[:])
		if failure == nil {
			failure = unix.Fsetxattr(fd(dst), name, buffer[:n], 0)
		}
		if !errors.Is(failure, unix.ENODATA) { // It has just been removed.
			err = errors.Join(err, failed(name, failure))
		}
	}
	return err
}

func (b *xattrBuffer) list(f *os.File) ([]string, error) {
	// The kernel allocates as much as it is offered, and most files have none.
	n, err := unix.Flistxattr(fd(f), nil)
	if n > 0 {
		n, err = unix.Flistxattr(fd(f), b[:])
	}
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(strings.Split(string(b[:n]), "\x00"), func(name string) bool { return !portable(name) || slices.Contains(ownMarks, name) }), nil
}

func portable(xattr string) bool {
	return xattr == "security.capability" || strings.HasPrefix(xattr, "user.") || strings.HasPrefix(xattr, "system.posix_acl_")
}
