package vmm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// The state folder has one copy of each volume, and each machine has
// hard links of its own to those. So collecting a copy can never harm a machine,
// and one that cannot be collected now is collected the next time.

// maxVolumes leaves room for every device in both VMMs' few interrupt lines.
const maxVolumes = 8

// volumePrefix and one digit name a volume, in a jail and in saved memory.
const volumePrefix = "volume"

// volumeKey names a volume's disk by its content.
func volumeKey(v vm.Volume) string { return digest(fmt.Sprintf("%q %q", filepath.Base(v.Dir), v.At)) }

// linkVolumes sets the volumes that f boots with.
func (b *Backend) linkVolumes(volumes []vm.Volume, f folder) error {
	if len(volumes) > maxVolumes {
		return problem.New("a VM takes at most %d read-only folders, not %d", maxVolumes, len(volumes)).Hint("Mount a folder that holds several of them")
	}
	defer b.collectVolumes()
	b.volumes.Lock()
	defer b.volumes.Unlock()
	if err := errors.Join(os.RemoveAll(f.volumes()), os.Mkdir(f.volumes(), 0o700)); err != nil {
		return err
	}
	for i, v := range volumes {
		disk := filepath.Join(b.options.Dir, "volumes", volumeKey(v))
		if !hostfs.Exists(disk) {
			if err := hostfs.Replace(disk, 0o444, func(f *os.File) error { return image.WriteVolume(f, v.Dir, v.At) }); err != nil {
				return fmt.Errorf("cannot prepare %s: %w", v.At, err)
			}
		}
		if err := os.Link(disk, filepath.Join(f.volumes(), fmt.Sprint(volumePrefix, i))); err != nil {
			return err
		}
	}
	return nil
}

// collectVolumes deletes every volume, whole or not, that no machine links to.
func (b *Backend) collectVolumes() {
	b.volumes.Lock()
	defer b.volumes.Unlock()
	for _, path := range hostfs.Children(filepath.Join(b.options.Dir, "volumes")) {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil && stat.Nlink == 1 {
			os.Remove(path)
		}
	}
}
