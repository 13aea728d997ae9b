package upper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// UserOrigin tells an overlay that a folder may hold whiteouts.
const UserOrigin = "user.overlay.origin"

// ownMarks say what an entry is in one overlay, and so are not copied into another.
var ownMarks = []string{UserOpaque, UserOrigin, "user.overlay.impure", "user.overlay.uuid"}

// CopyAttributes gives dst the owner, mode and extended attributes of src, which has the stat.
func CopyAttributes(dst, src *os.File, stat *unix.Stat_t) error {
	// A change of owner clears setuid bits and capabilities, so it goes first.
	return errors.Join(unix.Fchown(fd(dst), int(stat.Uid), int(stat.Gid)), copyXattrs(dst, src), unix.Fchmod(fd(dst), stat.Mode&0o7777))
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
		if failure != nil && !errors.Is(failure, unix.ENODATA) { // That one has just been removed.
			err = errors.Join(err, fmt.Errorf("%q: %w", name, failure))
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
	return slices.DeleteFunc(strings.Split(string(b[:n]), "\x00"), func(name string) bool { return !PortableXattr(name) || slices.Contains(ownMarks, name) }), nil
}

// PortableXattr reports whether an extended attribute means the same in any sandbox.
func PortableXattr(xattr string) bool {
	return xattr == "security.capability" || strings.HasPrefix(xattr, "user.") || strings.HasPrefix(xattr, "system.posix_acl_")
}

func fd(f *os.File) int { return int(f.Fd()) }
