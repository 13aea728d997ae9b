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

func (f folder) checkWhole() error {
	err := statedir.ReadRecord(f.record(), new(statedir.Versioned))
	if errors.Is(err, fs.ErrNotExist) {
		return statedir.NoMachine(string(f))
	}
	return err
}

// commit turns a half-made machine into a whole one.
func (f folder) commit() error {
	return errors.Join(statedir.ReplaceRecord(f.record(), statedir.Current), hostfs.Sync(filepath.Dir(string(f))))
}

// commitRoot is commit for a machine whose root has just been made.
func (f folder) commitRoot(durably bool) error {
	if !durably {
		return statedir.WriteRecord(f.record(), statedir.Current)
	}
	if err := untrusted.SyncAll(string(f)); err != nil {
		return err
	}
	return f.commit()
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
