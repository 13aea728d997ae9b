package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Replace puts what fill writes at path, whole or not at all, and so that it
// survives a power cut. It makes the folder if it must. A crash can leave a draft
// beside path, whose name starts with a dot.
func Replace(path string, mode fs.FileMode, fill func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// By default the draft, which may hold a secret, could be made in /tmp.
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer draft.Cleanup() //nolint:errcheck // It matters only after another error.
	if err := fill(draft.File); err != nil {
		return err
	}
	if err := draft.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return Sync(dir) // renameio syncs only the file.
}

// Remove deletes path, if it is there, and the drafts of it that a crash has left.
func Remove(path string) error {
	err := os.RemoveAll(path)
	for _, sibling := range Children(filepath.Dir(path)) {
		name := filepath.Base(sibling)
		if number, isDraft := strings.CutPrefix(name, "."+filepath.Base(path)); isDraft && strings.Trim(number, "0123456789") == "" {
			err = errors.Join(err, os.Remove(sibling))
		}
	}
	return err
}

// WritePrivate is Replace for a file that only the user may read.
func WritePrivate(path string, data []byte) error {
	return Replace(path, 0o600, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
}

// WriteUnsynced is WritePrivate that does not wait for the disk, and so survives
// only a crash of this process. The folder must exist, and path must have one writer.
func WriteUnsynced(path string, data []byte) error {
	draft := path + ".new"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// Sync makes files, or folders' entries, survive a power cut.
func Sync(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
