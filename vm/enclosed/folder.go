//go:build linux

package enclosed

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"cohort/vm/enclosed/pack"
	"cohort/vm/hostfs"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/statedir"
)

// folder is the path of one machine's files on the claim.
//
//	machine.json      made last: without it the machine is half made
//	manifest, packs/  in a copy that has not been started: all of it; see package pack
//	root/             in any other machine: all that the guest keeps
//	tmp/              the guest's /tmp, emptied at each start
//	shared/           the volumes of the latest start, if they could be deleted where they were
//	scratch/          for making root/
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) record() string          { return f.path("machine.json") }
func (f folder) root() string            { return f.path("root") }
func (f folder) tmp() string             { return f.path("tmp") }
func (f folder) shared() string          { return f.path("shared") }
func (f folder) scratch() string         { return f.path("scratch") }
func (f folder) snapshot() pack.Snapshot { return pack.Snapshot(f) }
func (f folder) isSnapshot() bool        { return hostfs.Exists(f.snapshot().Manifest()) }

func (f folder) create() error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	return os.Mkdir(string(f), 0o700)
}

// machineRecord is machine.json. A copy inherits it.
type machineRecord struct {
	statedir.Versioned
	// ImageBytes is what root/ took as it was unpacked, which does not count against `disk`.
	ImageBytes int64 `json:"imageBytes"`
}

func (f folder) read() (record machineRecord, err error) {
	if err = statedir.ReadRecord(f.record(), &record); errors.Is(err, fs.ErrNotExist) {
		err = statedir.NoMachine(string(f))
	}
	return record, err
}

func (f folder) checkWhole() error {
	_, err := f.read()
	return err
}

// commit turns a half-made machine into a whole one.
func (f folder) commit(record machineRecord) error {
	return errors.Join(statedir.ReplaceRecord(f.record(), record), hostfs.Sync(filepath.Dir(string(f))))
}

// commitRoot is commit for a machine whose root has just been made.
func (f folder) commitRoot(record machineRecord, durably bool) error {
	if !durably {
		return statedir.WriteRecord(f.record(), record)
	}
	if err := untrusted.SyncAll(string(f)); err != nil {
		return err
	}
	return f.commit(record)
}

func (f folder) remove(ctx context.Context) error {
	// The record goes first, so that a part of a machine is never taken for one.
	if err := os.RemoveAll(f.record()); err != nil {
		return err
	}
	return removeAll(ctx, string(f))
}

// removeAll removes those of the folders that are there, whatever a guest has put in them.
func removeAll(ctx context.Context, dirs ...string) (err error) {
	for _, dir := range dirs {
		err = errors.Join(err, untrusted.Remove(ctx, userns.CallerAsRoot(), dir))
	}
	return err
}
