package image

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"cohort/vm"
	"cohort/vm/problem"
)

// byID starts a reference to an image in the cache. No registry's name has a space.
const byID = "cached "

// Withheld is a reference that no cache has, for a caller that would rather hear of the need.
const Withheld = byID + "nowhere"

// ErrNotCached is Get's error for Withheld, and for a reference from Find whose image has gone.
var ErrNotCached = problem.New("the image is no longer in the cache").Kind(problem.NotCached).Hint("Try again")

// Find returns a reference, for Get, to the image with the id.
func (c *Cache) Find(id string) (ref string, found bool) {
	if _, found = c.withID(id); !found {
		return "", false
	}
	return byID + id, true
}

// Ref returns a reference, for Get, to this very version.
func (i Image) Ref() string { return byID + i.ID }

func (c *Cache) withID(id string) (Image, bool) {
	for _, dir := range c.folders() {
		if img, err := Open(dir); err == nil && img.ID == id {
			return img, true
		}
	}
	return Image{}, false
}

func (c *Cache) getByID(ref string) (Image, error) {
	if img, found := c.withID(strings.TrimPrefix(ref, byID)); found {
		return img, nil
	}
	return Image{}, ErrNotCached
}

// Receive takes in an image that another machine made, and returns what Find would.
// fill writes the files of its folder. Each is checked against the id.
func (c *Cache) Receive(ctx context.Context, id string, fill func(dir string) error, report vm.Progress) (ref string, err error) {
	lock, err := c.lock(ctx, report)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if ref, found := c.Find(id); found {
		return ref, nil // It came while we waited.
	}
	err = c.inWorkFolder(func(_, out string) error {
		if err := fill(out); err != nil {
			return problem.New("%w", err).Hint("Check that there is room in %s", c.dir)
		}
		if err := verify(out, id); err != nil {
			return err
		}
		// The name is new each time, as a damaged copy may have the last one.
		return os.Rename(out, filepath.Join(c.images(), fmt.Sprint("received-", vm.NewID())))
	})
	if err != nil {
		return "", fmt.Errorf("cannot receive the image: %w", err)
	}
	return byID + id, nil
}

// verify reads every file of the image in dir.
func verify(dir, id string) error {
	img, err := Open(dir)
	if err != nil {
		return err
	}
	names := []string{img.stored.Kernel.Name, img.stored.Modules.Name}
	for _, layer := range img.stored.Layers {
		names = append(names, layer.Name)
	}
	_, actual, err := identify(dir, names)
	if err != nil {
		return err
	}
	if img.ID != id || actual != id {
		return problem.New("it does not match its checksum").Hint("On the machine that sent it, run `cohort image prune --all`")
	}
	return nil
}
