package guest

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/link"
	"cohort/vm/problem"
)

var errTruncated = errors.New("the archive is cut short")

// Unpack implements link.Guest. Nothing is written outside dir, and a file that is
// there already is replaced only by a whole one.
func (s *Services) Unpack(dir string, from io.Reader) error {
	dir, err := s.resolve(dir)
	if err != nil {
		return err
	}
	defer s.config.Disk.Lend()()
	u := &unpacker{buf: make([]byte, link.MaxWrite)}
	u.uid, u.gid = lookUpAccount(s.uid()).owner()
	if err := u.makeParents(wholeFS{}, dir); err != nil {
		return err
	}
	if u.root, err = os.OpenRoot(dir); err != nil {
		return err
	}
	defer u.root.Close()
	defer u.leave()
	top, err := u.root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	var with creator = u
	isFirst := s.uses.Add(1) == 1 && dir == s.config.Workspace && isEmpty(top)
	first := &filler{unpacker: u}
	if isFirst {
		with = first
	}
	disk := startFlusher(int(top.Fd()))
	if err := u.extract(tar.NewReader(bufio.NewReaderSize(noEOF{from}, link.MaxWrite)), with, disk); err != nil {
		err = cmp.Or(with.wait(), err, disk.wait()) // A file that failed in a batch has its own name.
		return fmt.Errorf("cannot unpack into %s: %w", dir, err)
	}
	disk.flushSoon()
	if isFirst && s.uses.Load() == 1 {
		s.files.Filled(&first.fill)
	}
	return disk.wait()
}

// A creator makes an archive's entries. They are all there once wait has returned.
type creator interface {
	create(h *tar.Header, content io.Reader) error
	wait() error
}

// noEOF makes EOF an error. A tar reader stops at the archive's own end mark,
// but takes an EOF between two files for one.
type noEOF struct{ io.Reader }

func (r noEOF) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = errTruncated
	}
	return n, err
}

type unpacker struct {
	root     *os.Root
	uid, gid int
	buf      []byte
	// The folder of the last entry stays open: the next is most likely its sibling.
	parent     *os.File
	parentName string
}

func (u *unpacker) extract(archive *tar.Reader, with creator, disk flusher) error {
	var folders []*tar.Header
	for count := 1; ; count++ {
		if count%flushEvery == 0 {
			disk.flushSoon()
		}
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if h.Name = filepath.Clean(h.Name); h.Name == "." || h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err := with.create(h, archive); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, h)
		}
	}
	if err := with.wait(); err != nil {
		return err
	}
	// Folders come last, since filling one changes its time and needs write access.
	for _, h := range slices.Backward(folders) {
		if err := u.finishFolder(h); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
	}
	return nil
}

func (u *unpacker) create(h *tar.Header, content io.Reader) error {
	if !filepath.IsLocal(h.Name) {
		return errors.New("the name leads out of the folder")
	}
	parent, err := u.enter(filepath.Dir(h.Name))
	if err != nil {
		return err
	}
	name := filepath.Base(h.Name)
	switch h.Typeflag {
	case tar.TypeDir:
		if err := makeFolder(parent, name); err != nil {
			return err
		}
		// At once, so that a failure leaves nothing that the user cannot delete.
		return u.chown(parent, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return place(parent, name, func(name string) error { return u.writeFile(parent, name, h, content) })
	case tar.TypeSymlink:
		return place(parent, name, func(name string) error {
			if err := unix.Symlinkat(h.Linkname, parent, name); err != nil {
				return err
			}
			return errors.Join(u.chown(parent, name), setTime(parent, name, h.ModTime))
		})
	case tar.TypeLink:
		return place(parent, name, func(name string) error { return u.root.Link(h.Linkname, filepath.Join(u.parentName, name)) })
	}
	return errors.New("only files, folders and links can be unpacked")
}

func (*unpacker) wait() error { return nil }

// enter returns a descriptor of a folder under the root, which it makes if need be.
func (u *unpacker) enter(dir string) (int, error) {
	if u.parent == nil || u.parentName != dir {
		u.leave()
		parent, err := u.root.OpenFile(dir, unix.O_DIRECTORY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			if err = u.makeParents(u.root, dir); err == nil {
				parent, err = u.root.OpenFile(dir, unix.O_DIRECTORY, 0)
			}
		}
		if err != nil {
			return 0, err
		}
		u.parent, u.parentName = parent, dir
	}
	return int(u.parent.Fd()), nil
}

func (u *unpacker) leave() {
	_ = u.parent.Close()
	u.parent = nil
}

// folderMaker is an os.Root, or the whole file system.
type folderMaker interface {
	Mkdir(name string, perm fs.FileMode) error
	Lchown(name string, uid, gid int) error
}

type wholeFS struct{}

func (wholeFS) Mkdir(name string, perm fs.FileMode) error { return os.Mkdir(name, perm) }
func (wholeFS) Lchown(name string, uid, gid int) error    { return os.Lchown(name, uid, gid) }

// makeParents is MkdirAll, but gives the user what it makes.
func (u *unpacker) makeParents(in folderMaker, dir string) error {
	err := in.Mkdir(dir, 0o755)
	if above := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && above != dir {
		if err = u.makeParents(in, above); err == nil {
			err = in.Mkdir(dir, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return in.Lchown(dir, u.uid, u.gid)
}

// makeFolder keeps a folder that is there, and replaces anything else.
func makeFolder(parent int, name string) error {
	err := unix.Mkdirat(parent, name, 0o755)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := unix.Unlinkat(parent, name, 0); err != nil {
		var info unix.Stat_t
		if unix.Fstatat(parent, name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil
		}
		return err
	}
	return unix.Mkdirat(parent, name, 0o755)
}

func (u *unpacker) finishFolder(h *tar.Header) error {
	fd, err := u.enter(h.Name)
	if err != nil {
		return err
	}
	return errors.Join(setTime(fd, ".", h.ModTime), u.setOwnerAndMode(fd, h))
}

// place calls create with the name, or if that is taken, with another that then
// takes its place. Of folders, only an empty one gives way, and no device or the like.
func place(parent int, name string, create func(name string) error) error {
	err := create(name)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	var old unix.Stat_t
	if unix.Fstatat(parent, name, &old, unix.AT_SYMLINK_NOFOLLOW) == nil && !slices.Contains([]uint32{unix.S_IFREG, unix.S_IFLNK, unix.S_IFDIR}, old.Mode&unix.S_IFMT) {
		return problem.New("a socket, a pipe or a device has that name").Hint("To write to it, pipe the file into `cohort exec`")
	}
	temporary := fmt.Sprintf(".cohort-%x", rand.Uint64())
	if err := create(temporary); err != nil {
		return err
	}
	// Renaming one hard link to another of the same file leaves both.
	defer func() { _ = unix.Unlinkat(parent, temporary, 0) }()
	if err := unix.Renameat(parent, temporary, parent, name); !errors.Is(err, unix.EISDIR) {
		return err
	}
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); err != nil {
		return err
	}
	return unix.Renameat(parent, temporary, parent, name)
}

func (u *unpacker) writeFile(parent int, name string, h *tar.Header, content io.Reader) error {
	fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	// Hiding ReadFrom makes the copy use u.buf, and not a new buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buf)
	if err = errors.Join(err, u.setOwnerAndMode(fd, h), file.Close(), setTime(parent, name, h.ModTime)); err != nil {
		_ = unix.Unlinkat(parent, name, 0)
	}
	return err
}

func (u *unpacker) chown(parent int, name string) error {
	return unix.Fchownat(parent, name, u.uid, u.gid, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) setOwnerAndMode(fd int, h *tar.Header) error {
	// In this order, as chown clears the setuid bit.
	return errors.Join(unix.Fchown(fd, u.uid, u.gid), unix.Fchmod(fd, uint32(h.Mode&0o7777)))
}

func setTime(parent int, name string, modified time.Time) error {
	at, err := unix.TimeToTimespec(modified)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
