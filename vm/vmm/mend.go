//go:build linux

package vmm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// Open returns the image of the stopped machine in a folder. Machines share
// their images' files with the cache, so damage to one file would strand the
// work on all their disks. A damaged image is therefore replaced by today's ref.
// forget drops whatever else of the machine depends on the old one.
func (i *Images) Open(ctx context.Context, machine string, cache *image.Cache, ref string, report vm.Progress, forget func() error) (image.Image, error) {
	dir := folder(machine).image()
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
