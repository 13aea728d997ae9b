// Package personal is what makes a sandbox the user's own: their shell, time zone and
// locale, and the files of their home folder. It reads the host, and works out what
// a guest should get. It knows no sandbox, holds no state and starts no goroutines.
package personal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"cohort/session/personal/settings"
	"cohort/vm/lazy"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// MaxBytes and MaxFiles bound the dotfiles, and likewise an agent's own files.
	MaxBytes = 32 << 20
	MaxFiles = 20_000
)

// A File is one that a sandbox's home folder should have.
type File struct {
	Content []byte
	Mode    fs.FileMode
	// Assumed stands for the version that the sandbox last got, if it has no record of one.
	Assumed []byte
}

// Home is what a sandbox's home folder should have. The zero Home is empty.
type Home struct {
	// Files are named from the home folder.
	Files map[string]File
	// Held names the files and folders that cannot be read just now. A sandbox keeps what it has of them.
	Held []string
	// Problems says why.
	Problems []error
	// Sources are the host's files and folders whose change would change the Home. Some may be missing.
	Sources []string
}

// Hold records that a name cannot be read.
func (h *Home) Hold(name string, why error) {
	h.Held, h.Problems = append(h.Held, name), append(h.Problems, why)
}

func (h *Home) holds(name string) bool {
	return slices.ContainsFunc(h.Held, func(held string) bool { return held == "." || strings.HasPrefix(name+"/", held+"/") })
}

// Add puts a file over what the Home has. Settings are merged, and the new ones win.
func (h *Home) Add(name string, file File) {
	if under, found := h.Files[name]; found && settings.Knows(name) {
		merged, err := overlay(name, under.Content, file.Content)
		if err != nil {
			h.Hold(name, problem.New("Your %s was not copied in: %w", safetext.Line(name), err).Hint("Mend it in %s/, and it follows at once", DotfilesFolder))
			return
		}
		file.Content = merged
	}
	if h.Files == nil {
		h.Files = map[string]File{}
	}
	h.Files[name] = file
}

func overlay(name string, under, over []byte) ([]byte, error) {
	lower, lowerErr := settings.Parse(name, under)
	upper, upperErr := settings.Parse(name, over)
	if err := errors.Join(lowerErr, upperErr); err != nil {
		return nil, err
	}
	return settings.Format(name, settings.Overlay(lower, upper))
}

// editorsOwn matches what editors and file managers leave beside the files that they work on.
var editorsOwn = lazy.Compile(`^(\.git|\.DS_Store|4913|\.#.*|#.*#|.*~|\..*\.sw[a-px]|.*___jb_(tmp|old)___|\.goutputstream-.*)$`)

// IsClutter reports whether a file's own name shows that nobody means to copy it.
func IsClutter(base string) bool { return editorsOwn().MatchString(base) }

// CanCarry reports whether a path can go in the lists that a guest's shell reads.
func CanCarry(name string) bool {
	return fs.ValidPath(name) && utf8.ValidString(name) && !strings.ContainsAny(name, "\n\r\\\x00") && !strings.HasPrefix(name+"/", StateFolder+"/")
}

// ErrTooMuch means that there is more than MaxBytes or MaxFiles.
var ErrTooMuch = fmt.Errorf("they hold more than %d MiB or %d files", MaxBytes>>20, MaxFiles)

// A Reader reads the host's files up to the limits. Symlinks are followed, which is
// how the user points at the real files. The kernel ends a loop of them.
type Reader struct {
	// Sources is as in Home.
	Sources []string
	bytes   int64
}

// Read returns a file, or else a folder's entries without its clutter.
func (r *Reader) Read(source string) (file File, entries []string, isFolder bool, err error) {
	if r.Sources = append(r.Sources, source); len(r.Sources) > MaxFiles {
		return File{}, nil, false, ErrTooMuch
	}
	opened, err := os.OpenFile(source, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // A pipe must not block.
	if err != nil {
		return File{}, nil, false, errors.Unwrap(err)
	}
	defer opened.Close()
	info, err := opened.Stat()
	switch {
	case err != nil:
		return File{}, nil, false, err
	case info.IsDir():
		entries, err = opened.Readdirnames(0)
		slices.Sort(entries)
		return File{}, slices.DeleteFunc(entries, IsClutter), true, err
	case !info.Mode().IsRegular():
		return File{}, nil, false, errors.New("it is not a plain file")
	}
	if r.bytes += info.Size(); r.bytes > MaxBytes {
		return File{}, nil, false, ErrTooMuch
	}
	file.Mode = info.Mode().Perm() | 0o600 // Some dotfile managers link to read-only files.
	file.Content, err = io.ReadAll(io.LimitReader(opened, info.Size()))
	return file, nil, false, err
}
