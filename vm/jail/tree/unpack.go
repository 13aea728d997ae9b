//go:build linux

package tree

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/upper"
)

// Unpack writes a root file system's tar into "/", so the caller must have
// changed its root: that is what keeps the archive's names and symlinks inside.
// Owners from ids on, which the caller's namespace lacks, become the last one's
// neighbour, nobody. Devices are left out.
func Unpack(archive io.Reader, ids int) error {
	var folders []*tar.Header
	for entries := tar.NewReader(archive); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		h.Name = path.Join("/", h.Name)
		for _, id := range []*int{&h.Uid, &h.Gid} {
			if *id < 0 || *id >= ids {
				*id = ids - 2
			}
		}
		err = unpackEntry(h, entries)
		if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(path.Dir(h.Name), 0o755) == nil {
			err = unpackEntry(h, entries)
		}
		if err != nil {
			return failed(h.Name, err)
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, h)
		}
	}
	for _, h := range folders { // Their entries have changed their times.
		if err := setTime(h); err != nil {
			return failed(h.Name, err)
		}
	}
	return nil
}

func unpackEntry(h *tar.Header, content io.Reader) (err error) {
	switch h.Typeflag {
	case tar.TypeDir:
		if err = unix.Mkdir(h.Name, 0o700); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	case tar.TypeReg:
		err = writeFile(h.Name, content)
	case tar.TypeSymlink:
		err = unix.Symlink(h.Linkname, h.Name)
	case tar.TypeFifo:
		err = unix.Mkfifo(h.Name, 0o600)
	case tar.TypeLink:
		return unix.Link(path.Join("/", h.Linkname), h.Name)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if err := unix.Lchown(h.Name, h.Uid, h.Gid); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := errors.Join(unix.Chmod(h.Name, uint32(h.Mode&0o7777)), setXattrs(h)); err != nil {
			return err
		}
	}
	return setTime(h)
}

func writeFile(name string, content io.Reader) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

func setXattrs(h *tar.Header) error {
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		// The overlay above this tree would obey its own marks.
		if !ok || !upper.PortableXattr(name) || strings.HasPrefix(name, "user.overlay.") {
			continue
		}
		if err := unix.Lsetxattr(h.Name, name, []byte(value), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return failed(name, err)
		}
	}
	return nil
}

func setTime(h *tar.Header) error {
	at := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, h.Name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
