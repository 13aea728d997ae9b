package image

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"cohort/vm/image/ext4"
	"cohort/vm/link"
)

// WriteVolume writes a read-only ext4 disk with the files of dir, which a guest
// mounts by itself at the path at. They belong to root, and every user may read
// them. Symlinks are not followed, and sockets and devices are left out.
func WriteVolume(w io.ReadWriteSeeker, dir, at string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return fmt.Errorf("cannot make a disk for %s: %w", at, err)
	}
	defer root.Close()
	return writeVolume(w, root.FS(), at)
}

func writeVolume(w io.ReadWriteSeeker, files fs.FS, at string) error {
	if !path.IsAbs(at) || path.Clean(at) == "/" {
		return fmt.Errorf("a volume cannot be mounted at %q", at)
	}
	err := ext4.Write(w, link.VolumeLabel, func(archive *tar.Writer) error {
		place := path.Clean(at)
		if err := addEntry(archive, &tar.Header{Name: link.VolumePath, Mode: 0o644, Size: int64(len(place))}, strings.NewReader(place)); err != nil {
			return err
		}
		return AddShared(archive, files, link.VolumeFiles)
	})
	if err != nil {
		return fmt.Errorf("cannot make a disk for %s: %w", at, err)
	}
	return nil
}

// AddShared adds files to an archive as the folder top, in the form that WriteVolume gives them.
func AddShared(archive *tar.Writer, files fs.FS, top string) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return addSharedEntry(archive, files, top, name, entry)
	})
}

func addSharedEntry(archive *tar.Writer, files fs.FS, top, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	h := &tar.Header{Name: path.Join(top, name), Mode: 0o755, ModTime: info.ModTime().Truncate(time.Second)}
	switch info.Mode().Type() {
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
		return archive.WriteHeader(h)
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = fs.ReadLink(files, name); err != nil {
			return err
		}
		return archive.WriteHeader(h)
	case 0:
		f, err := files.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		if h.Size = info.Size(); info.Mode()&0o111 == 0 {
			h.Mode = 0o644
		}
		return addEntry(archive, h, f)
	}
	return nil
}

func addEntry(archive *tar.Writer, h *tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}
