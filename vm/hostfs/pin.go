package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Pinned is another name for a file or a folder, until Close.
type Pinned struct {
	// Path is short enough for a socket's address, also with a short name added.
	Path string
	Type fs.FileMode

	release func() error
}

// Close ends the name.
func (p Pinned) Close() error { return p.release() }

// pinByLink is Pin without /proc: a symlink in a private folder. It is built on
// every platform, so that it can be tested.
func pinByLink(path string) (Pinned, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Pinned{}, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return Pinned{}, err
	}
	dir, err := os.MkdirTemp("/tmp", "cohort-") // TMPDIR may be too long itself.
	if err != nil {
		return Pinned{}, err
	}
	p := Pinned{Path: filepath.Join(dir, "pin"), Type: info.Mode().Type(), release: func() error { return os.RemoveAll(dir) }}
	if err := os.Symlink(path, p.Path); err != nil {
		return Pinned{}, errors.Join(err, p.Close())
	}
	return p, nil
}
