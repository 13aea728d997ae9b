//go:build linux

package pack

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// extraction is the order for the helper that makes a tree, from either a Snapshot or an Image.
type extraction struct {
	Snapshot      Snapshot
	Image, Except string
	Tree, Scratch string
	SyncEach      bool
}

type extractor struct {
	tree.Walkers
	packs map[string]int // their descriptors
	// links is the folder in which files with several names are made. A path to the first name could be too long to use.
	links  int
	linked sync.Map // see once
	closer closer
}

var extractTask = userns.Define("extract", func(h userns.Helper, order extraction) error {
	// They would inherit the setgid bit that Kubernetes gives a volume, and hand it to all that is in them.
	for _, dir := range []string{order.Tree, order.Scratch} {
		if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	open, err := untrusted.Enter(h, order.Tree, order.Scratch)
	if err != nil {
		return err
	}
	x := &extractor{Walkers: tree.NewWalkers(), packs: map[string]int{}, links: int(open[1].Fd())}
	root, err := x.open(order)
	if err != nil {
		return err
	}
	unix.Umask(0)
	if order.SyncEach {
		x.closer = newSyncingCloser()
	}
	if err := errors.Join(x.fill(int(open[0].Fd()), root), x.closer.finish(open[0])); err != nil {
		return err
	}
	return errors.Join(open[0].Close(), tree.Empty(open[1]), os.Remove(order.Scratch))
})

// open holds all the packs before any is read, so that nothing that their owner does later matters.
func (x *extractor) open(order extraction) (root *entry, err error) {
	dir := order.Snapshot.packs()
	if order.Image != "" {
		dir = filepath.Dir(order.Image)
		root, err = readImage(order.Image, order.Except)
	} else {
		root, err = order.Snapshot.read()
	}
	if err != nil {
		return nil, err
	}
	for name, used := range root.usage() {
		var stat unix.Stat_t
		path := filepath.Join(dir, name)
		if x.packs[name], err = unix.Open(path, unix.O_RDONLY, 0); err == nil {
			err = unix.Fstat(x.packs[name], &stat)
		}
		if err == nil && stat.Size < used.end {
			err = errors.New("it is cut short")
		}
		if err != nil {
			return nil, fmt.Errorf("%s is %w: %w", path, vm.ErrDamaged, err)
		}
	}
	return root, nil
}

func (x *extractor) fill(dir int, folder *entry) error {
	inner := x.Group()
	for _, e := range folder.entries {
		if e.kind() == unix.S_IFDIR {
			inner.Run(func() error { return e.failed(x.folder(dir, e)) })
		} else if err := x.leaf(dir, e); err != nil {
			return errors.Join(e.failed(err), inner.Wait())
		}
	}
	return inner.Wait()
}

func (e *entry) failed(err error) error {
	if err != nil {
		return fmt.Errorf("%q: %w", e.name, err)
	}
	return nil
}

func (x *extractor) folder(parent int, e *entry) error {
	if err := unix.Mkdirat(parent, e.name, e.mode&0o777); err != nil {
		return err
	}
	dir, err := unix.Openat(parent, e.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	if err := x.fill(dir, e); err != nil {
		return errors.Join(err, unix.Close(dir))
	}
	return errors.Join(e.setSpecialBits(dir), e.setTime(parent, e.name), x.closer.close(dir))
}

func (x *extractor) leaf(dir int, e *entry) (err error) {
	switch {
	case e.kind() == unix.S_IFLNK:
		err = unix.Symlinkat(e.target, dir, e.name)
	case e.kind() == unix.S_IFIFO:
		err = unix.Mknodat(dir, e.name, e.mode, 0)
	case e.link == 0:
		return x.file(dir, e.name, e)
	default:
		name := strconv.FormatUint(e.link, 16)
		if _, err := once(&x.linked, e.link, func() (any, error) { return nil, x.file(x.links, name, e) }); err != nil {
			return err
		}
		if err = unix.Linkat(x.links, name, dir, e.name, 0); errors.Is(err, unix.EMLINK) { // The name in links has taken the last.
			err = x.file(dir, e.name, e)
		}
		return err
	}
	if err != nil {
		return err
	}
	return e.setTime(dir, e.name)
}

func (x *extractor) file(dir int, name string, e *entry) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, e.mode&0o777)
	if err != nil {
		return err
	}
	err = fillFile(fd, span{x.packs[e.content.pack], e.content.offset}, e.size)
	return errors.Join(err, e.setSpecialBits(fd), e.setTime(dir, name), x.closer.close(fd))
}

// setSpecialBits comes last, as a write clears a file's and new folders inherit their parent's.
func (e *entry) setSpecialBits(fd int) error {
	if e.mode&(unix.S_ISUID|unix.S_ISGID|unix.S_ISVTX) == 0 {
		return nil
	}
	return unix.Fchmod(fd, e.mode&0o7777)
}

func (e *entry) setTime(dir int, name string) error {
	at := unix.NsecToTimespec(e.modified)
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
