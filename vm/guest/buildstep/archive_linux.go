package buildstep

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// capability is the one attribute that a program needs to keep.
const capability, xattrRecord = "security.capability", "SCHILY.xattr."

// An archive takes files as they are, with their owners and hard links.
type archive struct {
	*tar.Writer
	linked map[[2]uint64]string
}

func newArchive(w io.Writer) archive { return archive{tar.NewWriter(w), map[[2]uint64]string{}} }

// nameless spares a search for each owner's name.
type nameless struct{ fs.FileInfo }

func (nameless) Uname() (string, error) { return "", nil }
func (nameless) Gname() (string, error) { return "", nil }

func (a archive) add(name, path string, info fs.FileInfo) (err error) {
	var target string
	if info.Mode()&(fs.ModeSocket|fs.ModeDevice) != 0 {
		return nil
	} else if info.Mode()&fs.ModeSymlink != 0 {
		if target, err = os.Readlink(path); err != nil {
			return err
		}
	}
	h, err := tar.FileInfoHeader(nameless{info}, target)
	if err != nil {
		return err
	}
	h.ModTime = h.ModTime.Truncate(time.Second) // The writer would round it, which outdates Python's compiled files.
	if h.Name = name; !info.Mode().IsRegular() {
		return a.WriteHeader(h)
	}
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 {
		inode := [2]uint64{stat.Dev, stat.Ino}
		if first, seen := a.linked[inode]; seen {
			h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
			return a.WriteHeader(h)
		}
		a.linked[inode] = name
	}
	value := make([]byte, 64)
	if n, err := unix.Getxattr(path, capability, value); err == nil {
		h.PAXRecords = map[string]string{xattrRecord + capability: string(value[:n])}
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := a.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.Copy(a, file)
	return err
}

func (p Pack) do(w io.Writer) error {
	if err := errors.Join(os.MkdirAll(p.Root, 0o755), unix.Chroot(p.Root), os.Chdir("/")); err != nil {
		return err
	}
	a := newArchive(w)
	for _, source := range p.Sources {
		matches, err := p.find(filepath.Join("/", source))
		if err != nil {
			return fmt.Errorf("%.200q: %w", source, err)
		}
		for _, match := range matches {
			if err := p.addSource(a, source, match); err != nil {
				return err
			}
		}
	}
	return a.Close()
}

// find returns the paths that a source stands for. With Parents, ** is any number of folders.
func (p Pack) find(source string) (matches []string, err error) {
	above, below, deep := strings.Cut(source, "/**/")
	if !strings.ContainsAny(source, "*?[") {
		return []string{source}, nil
	} else if !deep || !p.Parents {
		return filepath.Glob(source)
	}
	tops, err := filepath.Glob(cmp.Or(above, "/"))
	patterns, mounted := strings.Split("**/"+below, "/"), mountPoints()
	for _, top := range tops {
		_ = fs.WalkDir(os.DirFS(top), ".", func(rest string, entry fs.DirEntry, _ error) error { // As for Glob, what cannot be read has no match.
			switch path := filepath.Join(top, rest); {
			case rest == ".":
			case mounted[path] || path == Folder:
				return skip(entry)
			case matchesDeeply(patterns, strings.Split(rest, "/")):
				matches = append(matches, path)
				return skip(entry)
			}
			return nil
		})
	}
	return matches, err
}

func matchesDeeply(patterns, names []string) bool {
	if len(patterns) == 0 || len(names) == 0 {
		return len(patterns) == len(names)
	} else if patterns[0] == "**" {
		return matchesDeeply(patterns[1:], names) || matchesDeeply(patterns, names[1:])
	}
	matched, _ := filepath.Match(patterns[0], names[0]) // A bad pattern matches nothing.
	return matched && matchesDeeply(patterns[1:], names[1:])
}

// addSource follows a link that is itself the source, and no other.
func (p Pack) addSource(a archive, source, match string) error {
	info, err := os.Stat(match)
	if err != nil {
		return fmt.Errorf("there is no %.200q to copy", strings.TrimPrefix(match, "/"))
	}
	name := InFolder
	if p.Parents {
		above, _, hasPivot := strings.Cut(source, "/./")
		if !hasPivot {
			above = ""
		}
		name += strings.TrimPrefix(strings.TrimPrefix(match, filepath.Join("/", above)), "/")
	} else if !info.IsDir() {
		name = filepath.Base(match)
	}
	if !info.IsDir() {
		return a.add(name, match, info)
	}
	mounted := mountPoints()
	return fs.WalkDir(os.DirFS(match), ".", func(rest string, entry fs.DirEntry, err error) error {
		path := filepath.Join(match, rest)
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return err
		} else if rest != "." && path != "/tmp" && (mounted[path] || path == Folder) {
			return skip(entry)
		}
		return a.add(InFolder+filepath.Join(name, rest), path, info)
	})
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// mountPoints lists what is no part of the image. Under another root it finds none.
func mountPoints() map[string]bool {
	points := map[string]bool{}
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] != "/" {
			points[fields[4]] = true
		}
	}
	return points
}
