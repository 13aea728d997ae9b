//go:build linux

package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/jail/layers"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// The tally of a copy that release 0.1 made says what its disk held then. Nothing changes that
// disk until it is started, so a snapshot that has another tally is damaged.
type tally struct {
	statedir.Versioned
	layers.Tally
}

func (f folder) tallyFile() string { return f.path("tally.json") }

// dropTally comes before the guest can write. It is not synced: checkTally also
// knows a machine that has run by its run folder.
func (f folder) dropTally() error { return os.RemoveAll(f.tallyFile()) }

// checkTally compares what has just been read from f's disk with what was written.
func (f folder) checkTally(found layers.Tally) error {
	var made tally
	err := statedir.ReadRecord(f.tallyFile(), &made)
	switch {
	case errors.Is(err, fs.ErrNotExist) || hostfs.Exists(f.runDir()):
		return nil
	case err == nil && made.Tally != found:
		err = fmt.Errorf("%s is %w: it has %d entries and %d bytes instead of %d and %d",
			f.disk(), vm.ErrDamaged, found.Entries, found.Length, made.Entries, made.Length)
	}
	if errors.Is(err, vm.ErrDamaged) {
		return problem.New("%w", err).Hint("To use what is left of it, delete %s", f.tallyFile())
	}
	return err
}
