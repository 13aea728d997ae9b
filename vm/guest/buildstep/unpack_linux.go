package buildstep

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lentList names what TakeBack removes, each name ended by a NUL.
	lentList = Folder + "/lent"
	// hiddenSuffix marks a file in whose place another was lent.
	hiddenSuffix = ".cohort-hidden"
)

type unpacker struct {
	Unpack
	uid, gid int
	intoDest bool // Dest is a folder
	lent     []string
}

func (u Unpack) do(r io.Reader) error {
	info, err := os.Stat(u.Dest)
	p := unpacker{Unpack: u, intoDest: strings.HasSuffix(u.Dest, "/") || err == nil && info.IsDir()}
	if u.Owner != "" {
		owner, err := lookUp(u.Owner)
		if err != nil {
			return err
		}
		p.uid, p.gid = owner.uid, owner.gid
		if _, err := strconv.Atoi(u.Owner); err == nil {
			p.gid = p.uid // A number alone is the group's too.
		}
	}
	if p.intoDest {
		if err := p.makeFolders(filepath.Clean(u.Dest)); err != nil {
			return err
		}
	}
	for entries, first := tar.NewReader(r), true; ; first = false {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return p.recordLent()
		} else if err != nil {
			return err
		}
		if strings.HasPrefix(h.Name, InFolder) && first {
			p.intoDest = true
		} else if !p.intoDest && !first {
			return fmt.Errorf("several files cannot all be copied to %.200q. End it with a slash", u.Dest)
		}
		if err := p.put(h, entries); err != nil {
			return err
		}
	}
}

func (p *unpacker) pathOf(name string) string {
	if !p.intoDest {
		return p.Dest
	}
	return filepath.Join(p.Dest, filepath.Join("/", name))
}

// makeFolders leaves those that exist as they are, links to folders included.
func (p *unpacker) makeFolders(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	} else if err := p.makeFolders(filepath.Dir(dir)); err != nil {
		return err
	}
	if dir == filepath.Clean(p.Dest) { // Those above it may get files of their own.
		p.lent = append(p.lent, dir)
	}
	return errors.Join(os.Mkdir(dir, 0o755), os.Chown(dir, p.uid, p.gid))
}

func (p *unpacker) put(h *tar.Header, content io.Reader) error {
	path := p.pathOf(h.Name)
	isSystems := slices.ContainsFunc(systemPaths, func(own string) bool { return strings.HasPrefix(path+"/", own+"/") })
	if isSystems || h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock { // Every tier brings its own devices.
		return nil
	} else if h.Typeflag == tar.TypeDir {
		isDest := path == filepath.Clean(p.Dest)
		if info, err := os.Lstat(path); err == nil && info.IsDir() && !isDest && !p.Lend {
			return p.describe(path, h)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() || isDest {
			return p.makeFolders(path)
		}
	}
	if err := p.makeRoom(path); err != nil {
		return err
	}
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		err = os.Mkdir(path, 0o700)
	case tar.TypeSymlink:
		err = os.Symlink(h.Linkname, path)
	case tar.TypeLink:
		return os.Link(p.pathOf(h.Linkname), path)
	case tar.TypeFifo:
		err = unix.Mkfifo(path, 0o600)
	case tar.TypeReg, tar.TypeGNUSparse:
		var file *os.File
		if file, err = os.Create(path); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close())
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return p.describe(path, h)
}

func (p *unpacker) makeRoom(path string) error {
	if err := p.makeFolders(filepath.Dir(path)); err != nil {
		return err
	}
	p.lent = append(p.lent, path)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("a file cannot replace the folder %.200q", path)
	case p.Lend:
		return os.Rename(path, path+hiddenSuffix)
	}
	return os.Remove(path)
}

// describe sets the owner first, as that clears the rest.
func (p *unpacker) describe(path string, h *tar.Header) error {
	if p.Owner != "" {
		h.Uid, h.Gid = p.uid, p.gid
	}
	if err := os.Lchown(path, h.Uid, h.Gid); err != nil || h.Typeflag == tar.TypeSymlink {
		return err
	}
	if p.Mode != nil {
		h.Mode = *p.Mode
	}
	err := errors.Join(unix.Chmod(path, uint32(h.Mode&0o7777)), os.Chtimes(path, time.Time{}, h.ModTime))
	if value := h.PAXRecords[xattrRecord+capability]; value != "" {
		err = errors.Join(err, unix.Setxattr(path, capability, []byte(value), 0))
	}
	return err
}

func (p *unpacker) recordLent() error {
	if !p.Lend {
		return nil
	}
	earlier, _ := os.ReadFile(lentList) // There is none before a step's first.
	return os.WriteFile(lentList, fmt.Append(earlier, strings.Join(append(p.lent, ""), "\x00")), 0o600)
}

func takeBack() error {
	list, err := os.ReadFile(lentList)
	for _, path := range slices.Backward(strings.FieldsFunc(string(list), func(c rune) bool { return c == 0 })) {
		err = errors.Join(err, os.RemoveAll(path))
		_ = os.Rename(path+hiddenSuffix, path) // Most hid nothing.
	}
	return errors.Join(err, os.Remove(lentList))
}
