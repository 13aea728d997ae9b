package config

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"cohort/session/config/tomlfile"
	"cohort/session/config/watch"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// The names of the files.
const (
	ProjectFile = "cohort.toml" // in a project's folder
	UserFile    = "config.toml" // in the user's config folder
	GrantsFile  = "grants.toml" // beside UserFile
)

// MaxFileBytes is the size of the largest file that is read.
const MaxFileBytes = 1 << 20

// openFlags keeps a FIFO from blocking the open, before it can be refused.
const openFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

// ReadFile reads one of the three files. A missing file reads as an empty one.
// A ProjectFile came with a repository, so it may not lead out of its folder.
func ReadFile(path string) ([]byte, error) {
	if filepath.Base(path) == ProjectFile {
		return readInside(filepath.Dir(path), ProjectFile)
	}
	file, err := os.OpenFile(path, openFlags, 0)
	return readOpened(path, file, err)
}

// Watch starts a watcher whose events carry what ReadFile returns.
func Watch(changed func(watch.Event)) (*watch.Watcher, error) { return watch.New(ReadFile, changed) }

// readInside is ReadFile for any file of a project.
func readInside(dir, name string) ([]byte, error) {
	path := filepath.Join(dir, name)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return readOpened(path, nil, err)
	}
	defer root.Close()
	file, err := root.OpenFile(name, openFlags, 0)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		if info, statErr := root.Lstat(name); statErr == nil && info.Mode()&fs.ModeSymlink != 0 {
			return nil, problem.New("%s is a symlink that does not lead to a file inside the project", safetext.Escaped(path)).
				Hint("Put a copy of the file in its place, or make the link relative")
		}
	}
	return readOpened(path, file, err)
}

func readOpened(path string, file *os.File, err error) ([]byte, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, problem.New("%s is a folder, a pipe or a device", safetext.Escaped(path)).Hint("Put a plain text file in its place")
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if err != nil {
		return nil, unreadable(path, err)
	}
	if len(data) > MaxFileBytes {
		return nil, tooLarge(path)
	}
	return data, nil
}

func unreadable(path string, err error) error {
	return problem.New("cannot read %s: %w", safetext.Escaped(path), cmp.Or(errors.Unwrap(err), err)).Hint("Check its owner and permissions")
}

func tooLarge(path string) error {
	return problem.New("%s is larger than %s", safetext.Escaped(path), Size(MaxFileBytes)).Hint("Shorten it: a wildcard or a CIDR can stand for many rules")
}

func decode(filename string, data []byte, into any, refused map[string]error) (*tomlfile.File, error) {
	if len(data) > MaxFileBytes {
		return nil, tooLarge(filename)
	}
	return tomlfile.Decode(filename, data, into, refused)
}

// editing makes each edit of one of the user's files see the one before.
var editing sync.Mutex

// replaceFile leaves either the old content or the new, whenever it is cut
// short. It writes through a symlink, so that the user's dotfiles stay linked.
func replaceFile(path string, data []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return hostfs.WritePrivate(path, data)
}
