package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// volumes keeps each folder that was sent for as long as a machine would boot with
// it, so that it travels once and is gone with the last sandbox that had it.
//
//	volumes/NAME/  a folder; it arrives and leaves by one rename
//	uses/ID        the names of a machine's volumes, one a line
//	drafts/        folders on their way in or out
type volumes struct {
	dir, stock string
	mu         sync.Mutex
}

func (v *volumes) folder(name string) string { return filepath.Join(v.dir, "volumes", name) }
func (v *volumes) uses(id vm.ID) string      { return filepath.Join(v.dir, "uses", string(id)) }
func (v *volumes) drafts() string            { return filepath.Join(v.dir, "drafts") }

// find returns the folder of a volume, wherever it is or would be.
func (v *volumes) find(name string) string {
	if stocked := filepath.Join(v.stock, name); v.stock != "" && hostfs.Exists(stocked) {
		return stocked
	}
	return v.folder(name)
}

// sweepDrafts readies the folders, and deletes what an earlier server left half done.
func (v *volumes) sweepDrafts() error {
	return errors.Join(os.RemoveAll(v.drafts()), os.Mkdir(v.drafts(), 0o700), os.MkdirAll(v.folder(""), 0o700), os.MkdirAll(v.uses(""), 0o700))
}

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == "." || strings.ContainsAny(name, "/\n") {
		return fmt.Errorf("%q is not a file's name", name)
	}
	return nil
}

// locate gives a spec's volumes their paths here.
func (v *volumes) locate(spec vm.Spec) vm.Spec {
	for i, volume := range spec.Volumes {
		spec.Volumes[i].Dir = v.find(filepath.Base(volume.Dir))
	}
	return spec
}

// use sets a machine's volumes, and returns the names of those that are not here.
func (v *volumes) use(id vm.ID, wanted []vm.Volume) (lacks []string, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	var names []string
	err = checkFileName(string(id))
	for _, volume := range wanted {
		names, err = append(names, volume.Dir), errors.Join(err, checkFileName(volume.Dir))
		if _, err := os.Stat(v.find(volume.Dir)); err != nil {
			lacks = append(lacks, volume.Dir)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		err = os.RemoveAll(v.uses(id))
	default:
		err = os.WriteFile(v.uses(id), []byte(strings.Join(names, "\n")), 0o600)
	}
	return lacks, errors.Join(err, v.collect())
}

// inherit gives a copy its original's volumes.
func (v *volumes) inherit(from, to vm.ID) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	names, err := os.ReadFile(v.uses(from))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.WriteFile(v.uses(to), names, 0o600)
}

// collect deletes the volumes that no machine uses. The caller holds v.mu.
func (v *volumes) collect() error {
	machines, err := os.ReadDir(v.uses(""))
	var used []string
	for _, machine := range machines {
		names, readErr := os.ReadFile(v.uses(vm.ID(machine.Name())))
		used, err = append(used, strings.Split(string(names), "\n")...), errors.Join(err, readErr)
	}
	present, listErr := os.ReadDir(v.folder(""))
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	for _, volume := range present {
		if !slices.Contains(used, volume.Name()) {
			doomed := filepath.Join(v.drafts(), string(vm.NewID()))
			err = errors.Join(err, os.Rename(v.folder(volume.Name()), doomed), os.RemoveAll(doomed))
		}
	}
	return err
}

func (v *volumes) receive(name string, packed io.Reader) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(v.drafts(), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := errors.Join(unpack(packed, draft), os.Chmod(draft, 0o755)); err != nil {
		return problem.New("cannot receive a folder: %w", err).Hint("Check that there is room in %s", v.dir)
	}
	if err := os.Rename(draft, v.folder(name)); !errors.Is(err, fs.ErrExist) { // Another machine's start may have been quicker.
		return err
	}
	return nil
}
