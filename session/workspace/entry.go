package workspace

import (
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"
)

// An entry is one member of the tar.
type entry struct {
	name string
	info fs.FileInfo
	link string // a symlink's target

	// A file's content is the project's file of that name, unless one of these is set.
	content []byte
	source  string // a file in the temporary folder

	hidden    bool // git stores it through a filter that may encrypt it
	fromIndex bool // content is what git has for it
}

// ownerMayRead reports whether the entry is this user's, with a mode that lets it be read.
func (e entry) ownerMayRead() bool {
	return e.info.Mode()&0o400 != 0 && int(e.info.Sys().(*syscall.Stat_t).Uid) == ownUID
}

var ownUID = os.Geteuid()

// An entryOpener keeps the folder of the last entry open, as the next is most likely its sibling.
type entryOpener struct {
	root *os.Root
	dir  *os.File
	name string // of dir
}

func (o *entryOpener) open(e entry) (*os.File, error) {
	const flags = os.O_RDONLY | syscall.O_NONBLOCK // The file may have become a pipe since the walk.
	if e.source != "" {
		return os.OpenFile(e.source, flags, 0)
	}
	name, base := path.Split(e.name)
	if o.dir == nil || o.name != name {
		o.close()
		dir, err := o.root.OpenFile(name+".", flags|syscall.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		o.dir, o.name = dir, name
	}
	fd, err := unix.Openat(int(o.dir.Fd()), base, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return o.root.OpenFile(e.name, flags, 0) // It tries again after a signal, and names the file.
	}
	return os.NewFile(uintptr(fd), e.name), nil
}

func (o *entryOpener) close() {
	if o.dir != nil {
		o.dir.Close()
		o.dir = nil
	}
}
