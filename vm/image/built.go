package image

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/image/rootfs"
	"cohort/vm/pipe"
)

// keptBuilds is how many of one Dockerfile the cache keeps, as each edit of a copied file makes another.
const keptBuilds = 3

// A Build is what a sandbox has made of a Dockerfile. It is no more trusted than a pulled image.
type Build struct {
	// Base is the zero Image for one that starts from nothing.
	Base   Image
	Config v1.Config
	// Layer has what differs from Base.
	Layer io.Reader
	// Inputs is a digest of all that went into it.
	Inputs string
}

// Base is Get for an image that a Dockerfile names, and also returns its settings.
func (c *Cache) Base(ctx context.Context, name string, report vm.Progress) (Image, v1.Config, error) {
	if name == DefaultName { // To `cohort image`, that is the default image.
		name += ":latest"
	}
	img, err := c.get(ctx, name, false, report)
	if err == nil && img.stored.Config == nil {
		img, err = c.get(ctx, name, true, report)
	}
	if err != nil {
		return Image{}, v1.Config{}, err
	}
	return img, *img.stored.Config, nil
}

// Empty returns an image that has only what every sandbox needs.
func (c *Cache) Empty(ctx context.Context, report vm.Progress) (Image, error) {
	ref := BuiltFrom("scratch")
	if img, found := c.Built(ref, ""); found {
		return img, nil
	}
	return c.Add(ctx, ref, Build{Layer: strings.NewReader("")}, report)
}

// Built finds what Add has stored for ref from the same inputs, and makes it the current version.
func (c *Cache) Built(ref, inputs string) (Image, bool) {
	for _, dir := range c.versions(parseRef(ref)) {
		if img, err := Open(dir); err == nil && img.stored.Stamp == inputs {
			if latest, _ := newest(c.versions(parseRef(ref))); latest.Dir != dir {
				_ = os.Chtimes(filepath.Join(dir, manifestFile), time.Time{}, time.Now()) // At worst it is pruned.
			}
			return img, true
		}
	}
	return Image{}, false
}

// Add stores a build under a reference from BuiltFrom, and drops those that were used least lately.
func (c *Cache) Add(ctx context.Context, ref string, b Build, report vm.Progress) (img Image, err error) {
	kernel, err := c.Default(ctx, report)
	if err != nil {
		return Image{}, err
	}
	lock, err := c.lock(ctx, report)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	o := parseRef(ref)
	m := manifest{Source: o.source, User: o.user, Built: true, Stamp: b.Inputs}
	err = c.inWorkFolder(func(scratch, out string) error {
		err := writeRoot(ctx, scratch, out, report, func(tree *rootfs.Tree) (err error) {
			if b.Base.Dir != "" {
				err = pipe.Run(func(w io.Writer) error { return b.Base.WriteTar(ctx, w) }, tree.Apply)
			}
			if err == nil {
				err = tree.Apply(cancellable{ctx, b.Layer})
			}
			if err == nil {
				m.Settings, err = adapt(tree, b.Config, o.user)
			}
			return err
		})
		if err == nil {
			fault.Point("image.built")
			img, err = c.store(out, m, kernel, report)
		}
		if err == nil {
			c.dropOldBuilds(o, scratch)
		}
		return err
	})
	return img, c.hintAtRoom(err)
}

// dropOldBuilds moves them into a work folder. Machines have their own links to their images.
func (c *Cache) dropOldBuilds(o origin, scratch string) {
	versions := c.versions(o)
	newestFirst := slices.DeleteFunc(c.List(), func(e Entry) bool { return e.ID == "" || !slices.Contains(versions, e.Dir) })
	for _, entry := range newestFirst[min(keptBuilds, len(newestFirst)):] {
		_ = os.Rename(entry.Dir, filepath.Join(scratch, filepath.Base(entry.Dir))) // If it stays, it is listed as outdated.
	}
}
