package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"cohort/vm/problem"
)

// ErrDamaged marks a database that Repair must rebuild.
var ErrDamaged = errors.New("damaged")

func damaged(path string, cause any) error {
	return problem.New("%s is %w: %v", path, ErrDamaged, cause).Hint("`cohort daemon repair` rebuilds it from its spare. Sandboxes run on")
}

// inspect reads a file without writing to it. No file is fine, in a new home.
func inspect(path string) (err error) {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) || err == nil && info.Size() == 0 {
		if _, err := os.Stat(SparePath(path)); err == nil {
			return damaged(path, "it is missing or empty")
		}
		return nil
	} else if err != nil {
		return err
	}
	// bbolt maps the file, so damage shows as a memory fault or a panic.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(path, cause)
		}
	}()
	file, err := openToRead(path, false)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.View(func(tx *bolt.Tx) error { return inspectContent(tx, path, info.Size()) }); err != nil {
		return err
	}
	// The list of free pages is read only now that it is known to lie inside the file.
	withFreelist, err := openToRead(path, true)
	if err != nil {
		return err
	}
	return withFreelist.Close()
}

func openToRead(path string, withFreelist bool) (*bolt.DB, error) {
	file, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: withFreelist, Timeout: lockWait})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, problem.New("another process holds %s", path).Hint("Run `cohort daemon stop`, then try again")
	case err != nil && !errors.Is(err, os.ErrPermission):
		return nil, damaged(path, err)
	}
	return file, err
}

func inspectContent(tx *bolt.Tx, path string, size int64) error {
	if tx.Size() > size {
		return damaged(path, fmt.Sprintf("it has %d of its %d bytes", size, tx.Size()))
	}
	version, _, err := schemaVersion.Get(&Tx{bolt: tx})
	if err != nil {
		return damaged(path, err)
	}
	if version > len(migrations) {
		return problem.New("%s was written by a newer Cohort (schema %d; this one knows %d)", path, version, len(migrations)).
			Hint("Upgrade Cohort. Nothing was changed")
	}
	// bbolt checks each page that it visits. A page left unvisited would end the daemon later.
	return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		isJSON := !isScreens(Blobs(name))
		return bucket.ForEach(func(key, record []byte) error {
			if isJSON && !json.Valid(record) {
				return damaged(path, fmt.Sprintf("the record %q of %q makes no sense", key, name))
			}
			return nil
		})
	})
}
