package hostfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func cloneByName(from, to string) error { return unix.Clonefile(from, to, unix.CLONE_NOFOLLOW) }

func cloneOpen(_, _ *os.File) error { return errors.ErrUnsupported }

// PunchHole is needed only for Firecracker's memory.
func PunchHole(*os.File, int64, int64) error { return errors.ErrUnsupported }

// GrowPipe leaves it to macOS, which grows a busy pipe by itself.
func GrowPipe(*os.File, int) {}

// Pin does not follow a symlink at the end of path. It cannot keep the file from being
// replaced, and need not: Seatbelt lets no machine make, rename or delete one.
func Pin(path string) (Pinned, error) { return pinByLink(path) }
