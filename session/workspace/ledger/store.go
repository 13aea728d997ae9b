package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"cohort/vm/link/files"
)

// A Store keeps content in files that are named by its hash, and never change. They
// are not flushed: each is checked when it is read, and a lost one costs a merge, not work.
type Store struct {
	dir   string
	grown int64 // since the last prune
}

// Path is the file that has the version's content, if Has says so.
func (s *Store) Path(v files.Version) string {
	return filepath.Join(s.dir, hex.EncodeToString(v.Hash[:]))
}

// Has reports whether the version's content is here.
func (s *Store) Has(v files.Version) bool {
	info, err := os.Stat(s.Path(v))
	return err == nil && info.Size() == v.Size
}

// Save keeps content, and returns files.ErrChanged if it is not the version's.
func (s *Store) Save(v files.Version, content io.Reader) error {
	if s.Has(v) {
		return nil
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	s.grown += max(v.Size, 16<<10) // so that many small files count too
	return WriteVersion(s.Path(v), v, content)
}

// unfinished ends the name of a file that is being written.
const unfinished = ".new"

// WriteVersion gives content a file's name once it has proved to be the version's.
func WriteVersion(name string, v files.Version, content io.Reader) error {
	temp := filepath.Join(filepath.Dir(name), "content"+unfinished)
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(files.Copy(file, content, v), file.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return os.Rename(temp, name)
}

// Add keeps content, and returns its version.
func (s *Store) Add(kind files.Kind, content []byte) (files.Version, error) {
	v := files.VersionOf(kind, content)
	return v, s.Save(v, bytes.NewReader(content))
}

// Read returns a version's content. A file that is damaged is deleted.
func (s *Store) Read(v files.Version) ([]byte, error) {
	content, err := os.ReadFile(s.Path(v))
	if err == nil && files.VersionOf(v.Kind, content) != v {
		return nil, errors.Join(files.ErrChanged, os.Remove(s.Path(v)))
	}
	return content, err
}

// NeedsPruning reports whether enough has been saved to make that worth a look at every file.
func (s *Store) NeedsPruning() bool { return s.grown > 32<<20 }

func (s *Store) list() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (s *Store) prune(needed ...iter.Seq2[string, files.Version]) error {
	s.grown = 0
	entries, err := s.list()
	unused := map[[sha256.Size]byte]bool{}
	for _, entry := range entries {
		if hash, err := hex.DecodeString(entry.Name()); err == nil && len(hash) == sha256.Size {
			unused[[sha256.Size]byte(hash)] = true
		}
	}
	for _, list := range needed {
		for _, version := range list {
			delete(unused, version.Hash)
		}
	}
	for hash := range unused {
		err = errors.Join(err, os.Remove(s.Path(files.Version{Hash: hash})))
	}
	return err
}

// linkInto shares the files with another folder. It may run beside the store's owner.
func (s *Store) linkInto(dir string) error {
	entries, err := s.list()
	if err != nil || len(entries) == 0 {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasSuffix(name, unfinished) {
			if err := os.Link(filepath.Join(s.dir, name), filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}
