package image

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/image/rootfs"
	"cohort/vm/pipe"
)

// A Build is what a sandbox has made of a Dockerfile. It is no more trusted than a pulled image.
type Build struct {
	// Base is the zero Image for one that starts from nothing.
	Base   Image
	Config v1.Config
	// Layer writes what differs from Base.
	Layer func(io.Writer) error
	// Inputs is a digest of all that went into it.
	Inputs string
}

// Base is Get for an image that a Dockerfile names, and also returns its settings.
func (c *Cache) Base(ctx context.Context, name string, report vm.Progress) (Image, v1.Config, error) {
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
	return c.Add(ctx, ref, Build{Layer: func(io.Writer) error { return nil }}, report)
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

// Add stores a build under a reference from BuiltFrom.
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
				err = pipe.Run(b.Layer, tree.Apply)
			}
			if err == nil {
				m.Settings, err = adapt(tree, b.Config, o.user)
			}
			return err
		})
		if err == nil {
			img, err = c.store(out, m, kernel, report)
		}
		return err
	})
	return img, c.hintAtRoom(err)
}
