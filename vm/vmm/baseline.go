package vmm

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"cohort/vm/hostfs"
)

// A VMM that TracksPages knows what has changed since it last loaded or saved memory.
// That memory is its run's baseline, and is kept as a hard link. The next save starts from
// a clone of it, so that only the changes are written in the pause. Without one, all is.
const (
	loadedBaseline = "loaded-ram"
	savedBaseline  = "saved-ram"
)

func (f folder) keepBaseline(memory, name string) {
	_ = os.Link(filepath.Join(memory, RAMFile), f.path("run", name)) // The next save is only slower.
}

func (f folder) dropBaseline() error {
	return errors.Join(os.RemoveAll(f.path("run", loadedBaseline)), os.RemoveAll(f.path("run", savedBaseline)))
}

// dropUnusedBaseline frees the memory of a copy that has been deleted. What a VMM has loaded, it holds anyway.
func (f folder) dropUnusedBaseline() {
	if info, err := os.Stat(f.path("run", savedBaseline)); err == nil && links(info) == 1 {
		os.Remove(f.path("run", savedBaseline))
	}
}

// cloneBaseline makes no file unless there is a baseline of the guest's size.
func (m *machine) cloneBaseline(ctx context.Context, to string) error {
	for _, name := range []string{loadedBaseline, savedBaseline} {
		from := m.folder.path("run", name)
		if info, err := os.Stat(from); err == nil && info.Size() == m.run.Hardware.Size.MemoryBytes {
			if err := hostfs.CloneFile(ctx, from, to); err != nil {
				return err
			}
			return hostfs.Sync(to) // or the VMM would, in the pause
		}
	}
	return nil
}
