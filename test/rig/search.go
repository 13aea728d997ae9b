package rig

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// FilesWith lists the files in COHORT_HOME, by their paths there, that have
// text in them: disks, saved memory, the database and logs alike.
func (u *User) FilesWith(text string) []string {
	u.T.Helper()
	return FilesWith(u.T, u.Home, text)
}

// FilesWith is User.FilesWith for any folder.
func FilesWith(t testing.TB, dir, text string) (found []string) {
	t.Helper()
	Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "image" || entry.Name() == "images"):
			return fs.SkipDir // They were finished before this home was made.
		case !entry.Type().IsRegular():
			return nil
		}
		has, err := fileHas(filepath.Join(dir, path), []byte(text))
		if has {
			found = append(found, path)
		}
		return err
	}))
	return found
}

// fileHas skips the holes of a sparse file.
func fileHas(path string, text []byte) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	const step = 256 << 10
	window := make([]byte, step+len(text))
	for offset := int64(0); ; offset += step {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		n, err := file.ReadAt(window, offset)
		if err != nil && err != io.EOF {
			return false, err
		}
		if bytes.Contains(window[:n], text) {
			return true, nil
		}
	}
}
