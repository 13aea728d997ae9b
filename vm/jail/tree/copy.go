//go:build linux

package tree

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
	"cohort/vm/hostfs"
)

// errReplaced is about an entry that is no longer what its list says.
var errReplaced = errors.New("it was replaced")

type copier struct {
	// links has one more name for each copy of a file with several, after its
	// Link. A path to the first copy could be too long to use.
	links *os.File
}

// Copy makes in to the entries of from that list has, with their owners, modes,
// times, extended attributes, holes and hard links. Of those, to may have only folders.
//
// It turns list into the manifest of what it has made. If from changes meanwhile,
// that shows in the stamps, so that Changes finds it.
func Copy(from, to *os.File, list *Entry) (err error) {
	const linksName = ".links"
	if err := unix.Mkdirat(fd(to), linksName, 0o700); err != nil {
		return os.NewSyscallError("mkdir", err)
	}
	var c copier
	if c.links, err = OpenAt(to, linksName, folderFlags); err != nil {
		return err
	}
	defer c.links.Close()
	if err := c.entries(from, to, list); err != nil {
		return err
	}
	return removeEntry(to, linksName)
}

func (c copier) entries(from, to *os.File, list *Entry) error {
	for i := range list.Entries {
		e := &list.Entries[i]
		if err := c.entry(from, to, e); errors.Is(err, errReplaced) {
			e.Name, list.Stamp = "", Stamp{}
		} else if err != nil {
			return err
		}
	}
	list.Entries = slices.DeleteFunc(list.Entries, func(e Entry) bool { return e.Name == "" })
	return nil
}

func (c copier) entry(from, to *os.File, e *Entry) error {
	if e.Kind == Whiteout {
		return failed(e.Name, errors.Join(hideWhiteouts(to), unix.Mknodat(fd(to), e.Name, unix.S_IFCHR, 0)))
	}
	src, stat, err := openEntry(from, e)
	if err != nil {
		return err
	}
	defer src.Close()
	if stampOf(stat) != e.Stamp {
		e.Stamp = Stamp{}
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR {
		if e.Kind, e.Length = Special, stat.Size; kind == unix.S_IFREG {
			e.Kind = File
		}
		if e.Link = 0; stat.Nlink > 1 {
			e.Link = stat.Ino*0x9e3779b97f4a7c15 + uint64(stat.Ctim.Nano()) // Inodes alone are used again.
		}
	}
	link := strconv.FormatUint(e.Link, 16)
	if e.Link != 0 && unix.Linkat(fd(c.links), link, fd(to), e.Name, 0) == nil {
		err := unix.Fstatat(fd(to), e.Name, stat, unix.AT_SYMLINK_NOFOLLOW)
		e.Length, e.Space = stat.Size, 0
		return failed(e.Name, err)
	}
	e.Space = stat.Blocks * 512
	if kind == unix.S_IFDIR || kind == unix.S_IFREG {
		err = c.content(src, to, e, stat)
	} else {
		err = failed(e.Name, copySpecial(src, to, e.Name, stat))
	}
	if err != nil {
		return err
	}
	if e.Link != 0 {
		// If the file has all the names that it can have, the rest become copies.
		_ = unix.Linkat(fd(to), e.Name, fd(c.links), link, 0)
	}
	return failed(e.Name, copyTimes(to, e.Name, stat))
}

// openEntry opens a file or a folder for reading, and anything else only as a path.
func openEntry(dir *os.File, e *Entry) (*os.File, *unix.Stat_t, error) {
	stat, flags := new(unix.Stat_t), unix.O_PATH
	err := failed(e.Name, unix.Fstatat(fd(dir), e.Name, stat, unix.AT_SYMLINK_NOFOLLOW))
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFREG || kind == unix.S_IFDIR {
		flags = unix.O_RDONLY
	}
	var f *os.File
	if err == nil {
		f, err = OpenAt(dir, e.Name, flags)
	}
	if IsGone(err) {
		return nil, nil, errReplaced
	} else if err != nil {
		return nil, nil, err
	}
	err = failed(e.Name, unix.Fstat(fd(f), stat))
	if err == nil && (stat.Mode&unix.S_IFMT != kind || e.IsFolder() != (kind == unix.S_IFDIR) || kind == unix.S_IFCHR || kind == unix.S_IFSOCK) {
		err = errReplaced
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, stat, nil
}

// content copies a folder or a file.
func (c copier) content(src, to *os.File, e *Entry, stat *unix.Stat_t) error {
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	if e.IsFolder() {
		if err := unix.Mkdirat(fd(to), e.Name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
			return failed(e.Name, err)
		}
		flags = folderFlags
	}
	dst, err := OpenAt(to, e.Name, flags)
	if err != nil {
		return err
	}
	defer dst.Close()
	if e.IsFolder() {
		err = c.entries(src, dst, e)
	} else {
		e.Length, err = copyData(dst, src)
	}
	if err == nil && e.Kind == Opaque {
		err = makeOpaque(dst)
	}
	if err != nil {
		return err
	}
	return failed(e.Name, upper.CopyAttributes(dst, src, stat))
}

// copyData first sees to it that any later write to src changes its stamp.
func copyData(dst, src *os.File) (length int64, err error) {
	// A write is stamped as it begins. Looking for data waits for one that is under way.
	_, _ = src.Seek(0, unix.SEEK_DATA) // It fails for a file that has none.
	// A write through a mapping is stamped only if its page was clean.
	if err := unix.SyncFileRange(fd(src), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err != nil {
		return 0, failed(src.Name(), err)
	}
	if err := hostfs.CloneContent(context.Background(), dst, src); err != nil {
		return 0, err
	}
	return dst.Seek(0, io.SeekEnd)
}

// copySpecial copies a symlink or a FIFO.
func copySpecial(src, to *os.File, name string, stat *unix.Stat_t) error {
	var err error
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		target := make([]byte, unix.PathMax)
		var n int
		if n, err = unix.Readlinkat(fd(src), "", target); err == nil {
			err = unix.Symlinkat(string(target[:n]), fd(to), name)
		}
	} else if err = unix.Mknodat(fd(to), name, stat.Mode, 0); err == nil {
		err = unix.Fchmodat(fd(to), name, stat.Mode&0o7777, 0) // whatever the umask
	}
	if err != nil {
		return err
	}
	return unix.Fchownat(fd(to), name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW)
}
