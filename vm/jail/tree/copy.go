//go:build linux

package tree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// MaxDepth is how deeply the folders that Copy takes may nest.
const MaxDepth = 400

var errTooDeep = problem.New("its folders nest more than %d deep", MaxDepth).Hint("Remove or flatten them in the sandbox, and try again")

// A Tally is the same for a tree and for its copies.
type Tally struct {
	Entries int64 `json:"entries"`
	Length  int64 `json:"length"` // of all files
}

// Copied is what Copy has made.
type Copied struct {
	Tally
	Space int64 // that it takes on the disk
}

type copier struct {
	Copied
	// links has one more name for each copy of a file with several, after the
	// original's inode. A path to the first copy could be too long to use.
	links  *os.File
	xattrs []byte
}

// Copy makes the named entries of from in to, with their owners, modes, times,
// extended attributes, holes and hard links. It leaves out sockets, and names
// that are missing.
func Copy(from, to *os.File, names ...string) (_ Copied, err error) {
	const linksName = ".links"
	if err := unix.Mkdirat(fd(to), linksName, 0o700); err != nil {
		return Copied{}, os.NewSyscallError("mkdir", err)
	}
	c := copier{xattrs: make([]byte, 64<<10)}
	if c.links, err = openAt(to, linksName, folderFlags); err != nil {
		return Copied{}, err
	}
	defer c.links.Close()
	for _, name := range names {
		if err := c.entry(from, to, name, 0); err != nil {
			return Copied{}, err
		}
	}
	return c.Copied, errors.Join(Empty(c.links), unix.Unlinkat(fd(to), linksName, unix.AT_REMOVEDIR))
}

func (c *copier) entry(from, to *os.File, name string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(fd(from), name, &stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return failed(name, err)
	}
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFSOCK {
		return nil
	}
	c.Entries++
	linked, inode := kind != unix.S_IFDIR && stat.Nlink > 1, strconv.FormatUint(stat.Ino, 10)
	if linked && unix.Linkat(fd(c.links), inode, fd(to), name, 0) == nil {
		return nil
	}
	c.Space += stat.Blocks * 512
	var err error
	if kind == unix.S_IFDIR || kind == unix.S_IFREG {
		err = c.content(from, to, name, &stat, depth)
	} else {
		err = failed(name, copySpecial(from, to, name, &stat))
	}
	if err != nil {
		return err
	}
	if linked {
		// If the file has all the names that it can have, the rest become copies.
		_ = unix.Linkat(fd(to), name, fd(c.links), inode, 0)
	}
	return failed(name, unix.UtimesNanoAt(fd(to), name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

func failed(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// content copies a folder or a file.
func (c *copier) content(from, to *os.File, name string, stat *unix.Stat_t, depth int) error {
	isFolder := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	read, write := unix.O_RDONLY, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL
	if isFolder {
		if depth > MaxDepth {
			return errTooDeep
		}
		if err := unix.Mkdirat(fd(to), name, 0o700); err != nil {
			return failed(name, err)
		}
		read, write = folderFlags, folderFlags
	}
	src, err := openAt(from, name, read)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := openAt(to, name, write)
	if err != nil {
		return err
	}
	defer dst.Close()
	if isFolder {
		err = eachName(src, func(name string) error { return c.entry(src, dst, name, depth+1) })
	} else if err = hostfs.CloneContent(context.Background(), dst, src); err == nil {
		var length int64
		length, err = dst.Seek(0, io.SeekEnd) // A write that was under way may have passed stat.
		c.Length += length
	}
	if err != nil {
		return err
	}
	// A change of owner clears setuid bits and capabilities, so it goes first.
	return failed(name, errors.Join(
		unix.Fchown(fd(dst), int(stat.Uid), int(stat.Gid)), unix.Fchmod(fd(dst), stat.Mode&0o7777), c.copyXattrs(dst, src)))
}

// copyXattrs carries capabilities, ACLs and an overlay's marks. Labels of the
// host's security modules are not the guest's, and stay behind.
func (c *copier) copyXattrs(dst, src *os.File) error {
	n, err := unix.Flistxattr(fd(src), c.xattrs)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	} else if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(c.xattrs[:n]), "\x00") {
		if !portable(name) {
			continue
		}
		n, err := unix.Fgetxattr(fd(src), name, c.xattrs)
		if err == nil {
			err = unix.Fsetxattr(fd(dst), name, c.xattrs[:n], 0)
		}
		if err != nil {
			return failed(name, err)
		}
	}
	return nil
}

func portable(xattr string) bool {
	return xattr == "security.capability" || strings.HasPrefix(xattr, "user.") || strings.HasPrefix(xattr, "system.posix_acl_")
}

// copySpecial copies a symlink, a FIFO or an overlay's whiteout. The kernel lets
// no user namespace make any other device.
func copySpecial(from, to *os.File, name string, stat *unix.Stat_t) error {
	var err error
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		target := make([]byte, unix.PathMax)
		var n int
		if n, err = unix.Readlinkat(fd(from), name, target); err == nil {
			err = unix.Symlinkat(string(target[:n]), fd(to), name)
		}
	} else if err = unix.Mknodat(fd(to), name, stat.Mode, int(stat.Rdev)); err == nil {
		err = unix.Fchmodat(fd(to), name, stat.Mode&0o7777, 0) // whatever the umask
	}
	if err != nil {
		return err
	}
	return unix.Fchownat(fd(to), name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW)
}
