package rename

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
)

// overlay is the root file system.
type overlay struct {
	anchor  string
	lifting sync.Mutex
}

func fd(f *os.File) int { return int(f.Fd()) }

func openFolder(dir int, name string) (*os.File, error) {
	// A mount point cannot be moved, and what is mounted there must not be.
	opened, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), name), nil
}

// makeMovable lifts the folder at source out of the lower layers, if only that keeps user from renaming it to target.
func (o *overlay) makeMovable(source, target string, user uint32) error {
	above, name := path.Split(source)
	parent, err := os.OpenFile(above, unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	var root, from, to unix.Stat_t
	targetAbove, _ := path.Split(target)
	if err := errors.Join(unix.Stat(o.anchor, &root), unix.Fstat(fd(parent), &from), unix.Stat(targetAbove, &to)); err != nil {
		return err
	}
	mayWrite := user == 0 || user == from.Uid || from.Mode&0o022 != 0
	if !mayWrite || from.Dev != root.Dev || to.Dev != root.Dev || !o.refuses(parent, name) {
		return nil
	}
	o.lifting.Lock()
	defer o.lifting.Unlock()
	if !o.refuses(parent, name) {
		return nil
	}
	// All that takes room or time comes first, and changes nothing that programs see.
	if err := copyUp(parent, name); err != nil {
		return err
	}
	// If the sandbox is killed now, the files are in these two folders, as after a cut-off mv.
	lifted := beside(name, "moving")
	for err = unix.EEXIST; errors.Is(err, unix.EEXIST); err = move(fd(parent), lifted, fd(parent), name, unix.RENAME_NOREPLACE) { // A program may have made it again.
		if err := moveFolder(parent, name, parent, lifted); err != nil {
			return errors.Join(err, moveFolder(parent, lifted, parent, name))
		}
	}
	return err
}

func beside(name, why string) string {
	return name[:min(len(name), 200)] + "." + why + "-" + rand.Text()[:8]
}

// refuses asks by a rename that cannot succeed: the overlay looks at the source before it finds that the target is full.
func (o *overlay) refuses(parent *os.File, name string) bool {
	err := move(fd(parent), name, unix.AT_FDCWD, o.anchor, 0)
	if err == nil { // Root has done away with the anchor.
		_ = move(unix.AT_FDCWD, o.anchor, fd(parent), name, unix.RENAME_NOREPLACE)
	}
	return errors.Is(err, unix.EXDEV)
}

// copyUp has the overlay copy a folder to its upper layer, by setting each time to what it is.
func copyUp(parent *os.File, name string) error {
	dir, err := openFolder(fd(parent), name)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.Readdirnames(0)
	for _, entry := range entries {
		var stat unix.Stat_t
		switch {
		case err != nil:
			return err
		case unix.Fstatat(fd(dir), entry, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil: // It has just been deleted.
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			err = copyUp(dir, entry)
		default:
			err = unix.UtimesNanoAt(fd(dir), entry, []unix.Timespec{stat.Atim, {Nsec: unix.UTIME_OMIT}}, unix.AT_SYMLINK_NOFOLLOW)
		}
	}
	return err
}

// moveFolder renames each file to a new folder, or into one that is there. It deletes only folders that are empty.
func moveFolder(fromParent *os.File, fromName string, toParent *os.File, toName string) error {
	from, err := openFolder(fd(fromParent), fromName)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := unix.Mkdirat(fd(toParent), toName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	to, err := openFolder(fd(toParent), toName)
	if err != nil {
		return err
	}
	defer to.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(fd(from), &stat); err != nil {
		return err
	}
	if err := upper.CopyAttributes(to, from, &stat); err != nil {
		return err
	}
	for err = unix.ENOTEMPTY; errors.Is(err, unix.ENOTEMPTY); err = unix.Unlinkat(fd(fromParent), fromName, unix.AT_REMOVEDIR) {
		if err := moveEntries(from, to); err != nil {
			return err
		}
	}
	return errors.Join(err, unix.UtimesNanoAt(fd(toParent), toName, []unix.Timespec{stat.Atim, stat.Mtim}, 0))
}

func moveEntries(from, to *os.File) error {
	if _, err := from.Seek(0, io.SeekStart); err != nil {
		return err
	}
	names, err := from.Readdirnames(0)
	for _, name := range names {
		if err != nil {
			break
		}
		err = moveEntry(from, to, name, name)
	}
	return err
}

// moveEntry moves a folder of the upper layer alone in one step.
func moveEntry(from, to *os.File, name, newName string) error {
	switch err := move(fd(from), name, fd(to), newName, unix.RENAME_NOREPLACE); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EXDEV), errors.Is(err, unix.EEXIST) && isFolder(fd(from), name) && isFolder(fd(to), newName):
		return moveFolder(from, name, to, newName)
	case errors.Is(err, unix.EEXIST): // A program has made the file again since it was moved. Both are kept.
		return moveEntry(from, to, name, beside(name, "newer"))
	default:
		return err
	}
}
