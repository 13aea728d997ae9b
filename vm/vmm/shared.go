//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// The state folder has one copy of each image and volume, and each machine has
// hard links of its own to those. So collecting a copy can never harm a machine,
// and one that cannot be collected now is collected the next time.

// maxVolumes leaves room for every device in both VMMs' few interrupt lines.
const maxVolumes = 8

// volumePrefix and one digit name a volume, in a jail and in saved memory.
const volumePrefix = "volume"

// Images is the copies of images in the state folder Dir.
type Images struct {
	Dir string
	mu  sync.Mutex
}

// Link gives the machine in a folder its links to img. They go through the state
// folder's copy in case the cache is on another file system.
func (i *Images) Link(img image.Image, machine string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	dir := filepath.Join(i.Dir, "images", img.ID)
	if _, err := image.Open(dir); err != nil {
		if _, err := img.Link(dir); err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
	}
	if err := LinkAll(dir, folder(machine).image()); err != nil {
		return err
	}
	i.collect()
	return nil
}

// collect runs only when a machine is made, so that the image of the last
// throw-away machine is still there for the next.
func (i *Images) collect() {
	used := map[string]bool{}
	for _, machine := range children(filepath.Join(i.Dir, "machines")) {
		if img, err := image.Open(folder(machine).image()); err == nil {
			used[img.ID] = true
		}
	}
	for _, dir := range children(filepath.Join(i.Dir, "images")) {
		if !used[filepath.Base(dir)] {
			os.RemoveAll(dir)
		}
	}
}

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
		if !Exists(disk) {
			if err := writeVolume(disk, v); err != nil {
				return fmt.Errorf("cannot prepare %s: %w", v.At, err)
			}
		}
		if err := os.Link(disk, filepath.Join(f.volumes(), fmt.Sprint(volumePrefix, i))); err != nil {
			return err
		}
	}
	return nil
}

func writeVolume(path string, v vm.Volume) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "tmp")
	if err != nil {
		return err
	}
	if err := errors.Join(image.WriteVolume(f, v.Dir, v.At), f.Chmod(0o444), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// collectVolumes deletes every volume, whole or not, that no machine links to.
func (b *Backend) collectVolumes() {
	b.volumes.Lock()
	defer b.volumes.Unlock()
	for _, path := range children(filepath.Join(b.options.Dir, "volumes")) {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil && stat.Nlink == 1 {
			os.Remove(path)
		}
	}
}
