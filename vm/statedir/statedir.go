// Package statedir has what the state folders of all local back ends have in
// common: the machines' versioned records, and the copies of images.
//
// All state is on disk. The package starts no goroutines.
package statedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// Options is what a back end needs from its host.
type Options struct {
	Dir    string       // this back end's state folder, made on first use
	Images *image.Cache // where new machines get their image
	Guest  string       // the path of cohort-guest
	// ColdBoot turns warm templates off, so that a boot can be measured.
	ColdBoot bool
}

// MachineDir returns the absolute path of a machine's folder. It refuses an id
// that would name a folder outside the machines'.
func (o Options) MachineDir(id vm.ID) (string, error) {
	if !filepath.IsLocal(string(id)) || filepath.Base(string(id)) != string(id) || id == "." {
		return "", fmt.Errorf("%q is not a machine's id", id)
	}
	return filepath.Abs(filepath.Join(o.Dir, "machines", string(id)))
}

// NoMachine is the error for a folder that holds no whole machine.
func NoMachine(dir string) error {
	return problem.New("there is no machine in %s", dir).Hint("It was deleted or never finished: remove the sandbox and make it again")
}

// ImageDir is where in its folder a machine has its links to its image.
const ImageDir = "image"

// Images is the copies of images in the state folder Dir. Each machine has hard
// links of its own to one, so deleting a copy never harms a machine.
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
	if err := hostfs.LinkAll(dir, filepath.Join(machine, ImageDir)); err != nil {
		return err
	}
	i.collect()
	return nil
}

// collect runs only when a machine is made, so that the image of the last
// throw-away machine is still there for the next.
func (i *Images) collect() {
	used := map[string]bool{}
	for _, machine := range hostfs.Children(filepath.Join(i.Dir, "machines")) {
		if img, err := image.Open(filepath.Join(machine, ImageDir)); err == nil {
			used[img.ID] = true
		}
	}
	for _, dir := range hostfs.Children(filepath.Join(i.Dir, "images")) {
		if !used[filepath.Base(dir)] {
			os.RemoveAll(dir)
		}
	}
}

// Open returns the image of the stopped machine in a folder. Machines share
// their images' files with the cache, so damage to one file would strand the
// work on all their disks. A damaged image is therefore replaced by today's ref.
// forget drops whatever else of the machine depends on the old one.
func (i *Images) Open(ctx context.Context, machine string, cache *image.Cache, ref string, report vm.Progress, forget func() error) (image.Image, error) {
	dir := filepath.Join(machine, ImageDir)
	img, damage := image.Open(dir)
	if !errors.Is(damage, vm.ErrDamaged) && !errors.Is(damage, fs.ErrNotExist) {
		return img, damage
	}
	img, err := cache.Get(ctx, ref, report)
	if err == nil {
		err = forget()
	}
	if err == nil {
		err = errors.Join(os.RemoveAll(dir), i.Link(img, machine))
	}
	if err != nil {
		return img, problem.New("%w", damage).Hint("The sandbox's files are kept, and it starts once it can have a new image: %w", err)
	}
	report(vm.Step{Warning: true, Text: fmt.Sprintf("%s\nThe sandbox has today's image in its place. Its own files are kept, and its programs start afresh", problem.Text(damage))})
	return image.Open(dir)
}
