package statedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// formatVersion is the newest layout of a machine's folder that this code reads.
const formatVersion = 2

// Versioned starts every stored record.
type Versioned struct {
	Version int `json:"version"`
}

var (
	// Current starts a record that any release can read.
	Current = Versioned{1}
	// Layered starts that of a machine whose disk is in layers, which release 0.1 would take a part of for the whole.
	Layered = Versioned{2}
)

var errNewer = problem.New("a newer Cohort wrote it").Hint("Upgrade Cohort to use it")

// ReadRecord refuses a record that a newer Cohort wrote.
func ReadRecord(path string, record any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var v Versioned
	if json.Unmarshal(data, &v) == nil && v.Version > formatVersion {
		return fmt.Errorf("cannot read %s: %w", path, errNewer)
	}
	if err := json.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%s is %w: %w", path, vm.ErrDamaged, err)
	}
	return nil
}

// ReadRun returns the record of a machine's latest run, which is the zero one if
// there is none. Only a power cut damages it, and that has ended the run too.
func ReadRun[Run any](path string) (run Run, err error) {
	if err = ReadRecord(path, &run); errors.Is(err, fs.ErrNotExist) || errors.Is(err, vm.ErrDamaged) {
		return *new(Run), nil
	}
	return run, err
}

// WriteRecord replaces path in one step. It does not sync.
func WriteRecord(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return hostfs.WriteUnsynced(path, data)
}

// ReplaceRecord is WriteRecord that survives a power cut.
func ReplaceRecord(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return hostfs.WritePrivate(path, data)
}
