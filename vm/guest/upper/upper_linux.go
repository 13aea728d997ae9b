package upper

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// asideMark follows a folder's name in the name of what was in its way.
const asideMark = ".old-"

// MakeFolder makes dir a real folder, unless it is one.
func MakeFolder(dir string) error {
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := moveAside(dir); err != nil {
		return err
	}
	return os.Mkdir(dir, 0o755)
}

// MoveFolder is MakeFolder for a folder that release 0.1 kept at old. An empty one
// replaces nothing, as that release leaves one on any disk that it starts.
func MoveFolder(old, dir string) error {
	if err := unix.Rmdir(old); err == nil || errors.Is(err, unix.ENOENT) {
		return MakeFolder(dir)
	}
	if err := moveAside(dir); err != nil {
		return err
	}
	return os.Rename(old, dir)
}

// moveAside frees a name. Whatever may hold data stays beside it, under a new one.
func moveAside(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode()&fs.ModeCharDevice != 0: // an overlay's record of a deletion
		return os.Remove(path)
	case unix.Rmdir(path) == nil:
		return nil
	}
	return os.Rename(path, path+asideMark+rand.Text()[:8])
}

// BelongsTo reports whether name is folder, or something that was set aside for it.
func BelongsTo(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, folder+asideMark)
}

// The attributes that make a folder opaque, without and with the overlay's option userxattr.
const (
	TrustedOpaque = "trusted.overlay.opaque"
	UserOpaque    = "user.overlay.opaque"
)

// MakeOpaque hides what the image has in the folder dir.
func MakeOpaque(dir, attribute string) error {
	// A file system without attributes still makes an overlay, though a poorer one.
	if err := unix.Lsetxattr(dir, attribute, []byte("y"), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
		return &fs.PathError{Op: "setxattr", Path: dir, Err: err}
	}
	return nil
}
