//go:build linux

package pack

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// update is the order for the helper that reads a tree.
type update struct {
	Snapshot  Snapshot
	Tree      string
	Numbering string
	// Began is a ctime that no later change can precede.
	Began  int64
	Mapped []uint64
	Still  bool
}

// errReplaced is about an entry that has changed since it was listed.
var errReplaced = errors.New("it was replaced")

type scanner struct {
	update
	tree.Walkers
	packs  map[string]int // their descriptors
	end    atomic.Int64   // of the snapshot's own pack
	linked sync.Map       // see once
}

var updateTask = userns.Define("pack", func(h userns.Helper, u update) error {
	open, err := untrusted.Enter(h, u.Tree)
	if err != nil {
		return err
	}
	known, err := u.Snapshot.read()
	if err != nil {
		return err
	}
	if known.target != u.Tree {
		known.forgetStamps()
	} else if known.name != u.Numbering {
		known.forgetInodes()
	}
	s := &scanner{update: u, Walkers: tree.NewWalkers(), packs: map[string]int{}}
	slices.Sort(s.Mapped)
	if err := s.openPacks(); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(open[0].Fd()), &stat); err != nil {
		return err
	}
	root := s.describe(u.Numbering, &stat)
	root.target = u.Tree
	if err := s.folder(open[0], root, known, "/", 0); err != nil {
		return err
	}
	return u.Snapshot.write(root)
})

func (s *scanner) openPacks() (err error) {
	for _, path := range hostfs.Children(s.Snapshot.packs()) {
		name, flags := filepath.Base(path), unix.O_RDONLY
		if name == s.Snapshot.own() {
			flags = unix.O_RDWR
		}
		if s.packs[name], err = unix.Open(path, flags, 0); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	end, err := unix.Seek(s.packs[s.Snapshot.own()], 0, io.SeekEnd)
	s.end.Store(end)
	return err
}

func (s *scanner) describe(name string, stat *unix.Stat_t) *entry {
	e := &entry{name: name, mode: stat.Mode, modified: stat.Mtim.Nano(), size: stat.Size}
	// An entry could change again within the same tick of the clock.
	if _, mapped := slices.BinarySearch(s.Mapped, stat.Ino); !mapped && stat.Ctim.Nano() < s.Began {
		e.stamp = stamp{stat.Ino, stat.Ctim.Nano()}
	}
	if e.kind() == unix.S_IFREG && stat.Nlink > 1 {
		e.link = stat.Ino
	}
	return e
}

// mayMiss reports whether err only means that an entry has changed under a look that is not the last.
func (s *scanner) mayMiss(err error) bool {
	return !s.Still && (tree.IsGone(err) || errors.Is(err, errReplaced))
}

// folder gives e its entries. It leaves out sockets, which are of no use in a copy.
func (s *scanner) folder(dir *os.File, e, known *entry, path string, depth int) error {
	if depth > tree.MaxDepth {
		return tree.ErrTooDeep
	}
	names, err := dir.Readdirnames(0)
	if err != nil && !s.mayMiss(err) {
		return err
	}
	slices.Sort(names)
	inner, fd := s.Group(), int(dir.Fd())
	for _, name := range slices.Compact(names) {
		var stat unix.Stat_t
		err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		found, old := s.describe(name, &stat), known.find(name)
		switch kind := found.kind(); {
		case err != nil:
		case kind == unix.S_IFDIR:
			inner.Run(func() error { return s.subfolder(dir, found, old, path, depth) })
		case kind == unix.S_IFREG:
			err = s.file(fd, found, old)
		case kind == unix.S_IFLNK:
			err = symlink(fd, found, old)
		case kind != unix.S_IFIFO:
			continue
		}
		if err == nil {
			e.entries = append(e.entries, found)
		} else if !s.mayMiss(err) {
			return errors.Join(fmt.Errorf("%q: %w", path+name, err), inner.Wait())
		}
	}
	return inner.Wait()
}

func (s *scanner) subfolder(parent *os.File, e, known *entry, path string, depth int) error {
	dir, err := tree.OpenAt(parent, e.name, unix.O_RDONLY|unix.O_DIRECTORY)
	if s.mayMiss(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	return s.folder(dir, e, known, path+e.name+"/", depth+1)
}

func symlink(dir int, e, old *entry) error {
	if e.target = old.target; e.unchangedSince(old) {
		return nil
	}
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, e.name, target)
	if errors.Is(err, unix.EINVAL) {
		return errReplaced
	} else if err == nil {
		e.target = string(target[:n])
	}
	return err
}

// file finds a place for e's content.
func (s *scanner) file(dir int, e, old *entry) (err error) {
	if _, kept := s.packs[old.content.pack]; !kept {
		old = &entry{}
	}
	switch {
	case e.size == 0:
	case e.unchangedSince(old):
		e.content = old.content
	case e.link == 0:
		e.content, err = s.store(dir, e, old)
	default:
		var first *entry
		first, err = once(&s.linked, e.link, func() (_ *entry, err error) {
			e.content, err = s.store(dir, e, old)
			return e, err
		})
		if e.content = first.content; first.stamp != e.stamp || first.size != e.size { // It has changed between the two looks.
			e.content, err = s.store(dir, e, old)
		}
	}
	return err
}

// store compares before it copies, since every stamp is another one after a restore.
func (s *scanner) store(dir int, e, old *entry) (place, error) {
	fd, err := unix.Openat(dir, e.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return place{}, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return place{}, err
	} else if stat.Mode != e.mode || e.stamp.inode != 0 && e.stamp.inode != stat.Ino {
		return place{}, errReplaced
	}
	if hasHiddenHoles(fd, e.size) {
		return place{}, errSparse
	}
	// A shared folder's host sees a hole where a write through memory has not reached it yet.
	if _, mapped := slices.BinarySearch(s.Mapped, stat.Ino); mapped && stat.Blocks*512 < stat.Size {
		if err := unix.Fdatasync(fd); err != nil {
			return place{}, err
		}
	}
	if old.size == e.size && sameContent(span{fd, 0}, span{s.packs[old.content.pack], old.content.offset}, e.size) {
		return old.content, nil
	}
	at, err := s.reserve(e.size)
	if err != nil {
		return at, err
	}
	if err = copySpan(span{s.packs[at.pack], at.offset}, span{fd, 0}, e.size); errors.Is(err, io.ErrUnexpectedEOF) {
		err = errReplaced
	}
	return at, err
}
