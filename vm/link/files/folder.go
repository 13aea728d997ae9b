package files

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
)

// Why Put leaves a file as it is.
var (
	ErrChanged  = errors.New("it has changed in the meantime")
	ErrInTheWay = errors.New("a folder or another file is in its way")
)

// tempPrefix begins the name of a file that is still being written.
const tempPrefix = ".cohort-new-"

// IsTemp reports whether a name is one that Put uses for itself.
func IsTemp(name string) bool { return strings.HasPrefix(path.Base(name), tempPrefix) }

// A Folder is the root of a workspace. No call follows a symlink in it.
type Folder struct {
	dir      string
	uid, gid int
	hashes   hashes
}

// NewFolder returns the folder at dir. What Put makes belongs to uid and gid,
// or to this process if they are -1.
func NewFolder(dir string, uid, gid int) *Folder {
	return &Folder{dir: dir, uid: uid, gid: gid}
}

// parent opens the folder that holds name, and makes it if asked to.
func (f *Folder) parent(name string, create bool) (*os.Root, error) {
	at, err := os.OpenRoot(f.dir)
	if err != nil {
		return nil, errors.New(err.Error()) // A lost root must not read as files that were deleted.
	}
	parts := strings.Split(name, "/")
	for _, part := range parts[:len(parts)-1] {
		next, err := f.descend(at, part, create)
		at.Close()
		if err != nil {
			return nil, err
		}
		at = next
	}
	return at, nil
}

func (f *Folder) descend(at *os.Root, part string, create bool) (*os.Root, error) {
	info, err := at.Lstat(part)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err = at.Mkdir(part, 0o755); err == nil {
			err = at.Lchown(part, f.uid, f.gid)
		}
	} else if err == nil && !info.IsDir() {
		err = ErrInTheWay
	}
	if err != nil {
		return nil, err
	}
	return at.OpenRoot(part)
}

// Lstat describes name. It returns ErrInTheWay if a part above it is no folder.
func (f *Folder) Lstat(name string) (fs.FileInfo, error) {
	at, err := f.parent(name, false)
	if err != nil {
		return nil, err
	}
	defer at.Close()
	return at.Lstat(path.Base(name))
}

// Look returns the version that name has now. A file of another spelling is not it.
func (f *Folder) Look(name string) Version {
	info, err := f.Lstat(name)
	switch {
	case err == nil && f.OtherSpelling(name) == "":
		return f.Identify(name, info)
	case err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrInTheWay):
		f.hashes.forget(name)
		return Version{}
	}
	return Version{Kind: Unknown}
}

// Identify returns the version that name had when info was taken. It reads the
// file only if that has changed since the last time.
func (f *Folder) Identify(name string, info fs.FileInfo) Version {
	return f.hashes.identify(name, info, f.Open)
}

// Remember spares Identify the reading of a file that the caller has read. It took info, and then began.
func (f *Folder) Remember(e Entry, info fs.FileInfo, began time.Time) {
	f.hashes.addIfSettled(e.Name, StampOf(info), e.Version, began)
}

// Open returns a file's content, or a symlink's target.
func (f *Folder) Open(name string) (io.ReadCloser, error) {
	at, err := f.parent(name, false)
	if err != nil {
		return nil, err
	}
	defer at.Close()
	if target, err := at.Readlink(path.Base(name)); err == nil {
		return io.NopCloser(strings.NewReader(target)), nil
	}
	return at.OpenFile(path.Base(name), os.O_RDONLY|syscall.O_NONBLOCK, 0) // It may have become a pipe.
}

// Put replaces the version old of a file by e, in one step. It does nothing if
// the file has that version already, and returns ErrChanged if it has any third
// one or if content is not what e says. Folders that it leaves empty go too.
func (f *Folder) Put(e Entry, old Version, content io.Reader) error {
	switch now := f.Look(e.Name); {
	case now == e.Version:
		return nil
	case now != old || now.Kind == Unknown:
		return ErrChanged
	case !e.Exists():
		return f.remove(e.Name)
	case f.OtherSpelling(e.Name) != "":
		return ErrInTheWay
	}
	at, err := f.parent(e.Name, true)
	if err != nil {
		return err
	}
	defer at.Close()
	base := path.Base(e.Name)
	// The name is the same each time, so a second attempt clears up after a crash.
	temp := fmt.Sprintf("%s%.8x", tempPrefix, sha256.Sum256([]byte(base)))
	_ = at.Remove(temp)
	defer func() { _ = at.Remove(temp) }()
	if err := errors.Join(create(at, temp, base, e.Version, content), at.Lchown(temp, f.uid, f.gid)); err != nil {
		return err
	}
	if info, err := at.Lstat(base); err == nil && KindOf(info.Mode()) == Absent && (!info.IsDir() || !removeEmpty(at, base)) {
		return ErrInTheWay
	}
	if f.Look(e.Name) != old { // The content may have been long on its way.
		return ErrChanged
	}
	return at.Rename(temp, base)
}

// removeEmpty removes a folder that holds nothing but such folders, and reports whether it could.
func removeEmpty(at *os.Root, dir string) bool {
	entries, _ := fs.ReadDir(at.FS(), dir) // The removal fails if this has missed any.
	for _, entry := range entries {
		if !entry.IsDir() || !removeEmpty(at, path.Join(dir, entry.Name())) {
			return false
		}
	}
	return at.Remove(dir) == nil
}

// create writes temp, with the permissions of the file that it is to replace.
func create(at *os.Root, temp, replaces string, v Version, content io.Reader) error {
	if v.Kind == Symlink {
		var target strings.Builder
		if v.Size > maxName {
			return syscall.ENAMETOOLONG
		}
		if err := Copy(&target, content, v); err != nil {
			return err
		}
		return at.Symlink(target.String(), temp)
	}
	mode := fs.FileMode(0o644)
	old, err := at.Lstat(replaces)
	inherits := err == nil && old.Mode().IsRegular()
	if inherits {
		mode = old.Mode().Perm()
	}
	if v.Kind == Plain {
		mode &^= 0o111
	} else if mode&0o100 == 0 {
		mode |= 0o100 | mode&0o044>>2
	}
	file, err := at.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if inherits {
		err = file.Chmod(mode) // whatever the umask
	}
	return errors.Join(err, Copy(file, content, v), file.Close())
}

// Copy copies the content of a version, and returns ErrChanged if it is another.
func Copy(to io.Writer, content io.Reader, v Version) error {
	got, err := Measure(v.Kind, io.TeeReader(io.LimitReader(content, v.Size), to))
	if err == nil && got != v {
		return ErrChanged
	}
	return err
}

func (f *Folder) remove(name string) error {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.Remove(name); err != nil {
		return err
	}
	f.hashes.forget(name)
	for dir := path.Dir(name); dir != "." && root.Remove(dir) == nil; {
		dir = path.Dir(dir)
	}
	return nil
}

// Flush makes the named files, or their absence, outlast a power cut.
func (f *Folder) Flush(names []string) error {
	// Flushing a whole file system is one wait, but for all that anyone has written.
	const mostOneByOne = 32
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if len(names) > mostOneByOne {
		return flush(root, ".", syncFileSystem)
	}
	done := map[string]bool{}
	for _, name := range names {
		for ; !done[name]; name = path.Dir(name) {
			done[name] = true
			if info, statErr := root.Lstat(name); statErr == nil && (info.IsDir() || info.Mode().IsRegular()) {
				err = errors.Join(err, flush(root, name, (*os.File).Sync))
			}
		}
	}
	return err
}

func flush(root *os.Root, name string, sync func(*os.File) error) error {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return sync(file)
}
