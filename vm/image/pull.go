package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/image/ext4"
	"cohort/vm/image/rootfs"
	"cohort/vm/problem"
)

const (
	// maxRoot is what an image's layers may unpack to, deleted files included.
	maxRoot = 64 << 30
	// keptFree is the room that no image may take from the cache's disk.
	keptFree = 1 << 30
)

// Get returns the image that ref names, as vm.Spec.Image does. A registry is
// asked only if the cache lacks the image. A saved one is read again if it changed.
func (c *Cache) Get(ctx context.Context, ref string, report vm.Progress) (Image, error) {
	if ref == "" {
		return c.Default(ctx, report)
	} else if strings.HasPrefix(ref, byID) {
		return c.getByID(ref)
	}
	return c.get(ctx, ref, false, report)
}

// Pull is Get for the newest state of an image. It builds the default one again.
func (c *Cache) Pull(ctx context.Context, ref string, report vm.Progress) (Image, error) {
	if ref == "" {
		return c.buildDefault(ctx, true, report)
	}
	for _, entry := range c.List() {
		if entry.Name == ref && entry.User != "" && entry.Current {
			if _, err := c.get(ctx, As(entry.User, ref), true, report); err != nil {
				return Image{}, err
			}
		}
	}
	return c.get(ctx, ref, true, report)
}

func (c *Cache) get(ctx context.Context, ref string, refresh bool, report vm.Progress) (Image, error) {
	p := pull{cache: c, origin: parseRef(ref), refresh: refresh, report: report}
	img, err := p.run(ctx)
	switch {
	case err == nil:
		return img, nil
	case ctx.Err() != nil:
		return Image{}, ctx.Err()
	}
	return Image{}, fmt.Errorf("cannot use the image %s: %w", p.source, c.hintAtRoom(err))
}

func (c *Cache) hintAtRoom(err error) error {
	if errors.Is(err, rootfs.ErrTooLarge) || errors.Is(err, syscall.ENOSPC) {
		return problem.New("%w", err).Hint("An image needs twice its size free in %s, and may have 64 GiB. `cohort image prune` makes room", c.dir)
	}
	return err
}

// A pull brings one OCI image into the cache.
type pull struct {
	origin
	cache   *Cache
	refresh bool
	report  vm.Progress
	stamp   string // of a saved image
}

func (p *pull) run(ctx context.Context) (img Image, err error) {
	if p.isFile() {
		if p.stamp, err = stamp(p.source); err != nil {
			return Image{}, err
		}
	}
	if img, ok := p.cached(); ok && !p.refresh {
		return img, nil
	}
	if p.built {
		return Image{}, problem.New("what was built from it is no longer in the cache").Kind(problem.NotCached).Hint("`cohort reset` builds it again")
	}
	// A wrong name is found before minutes go into the kernel.
	var src source
	if p.stamp == "" {
		p.report(vm.Step{Text: "Asking the registry for " + p.source})
		if src, err = openRemote(ctx, p.source); err != nil {
			return Image{}, err
		}
	}
	base, err := p.cache.Default(ctx, p.report)
	if err != nil {
		return Image{}, fmt.Errorf("its kernel is the default image's: %w", err)
	}
	lock, err := p.cache.lock(ctx, p.report)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	err = p.cache.inWorkFolder(func(scratch, out string) (err error) {
		img, err = p.convert(ctx, src, base, scratch, out)
		return err
	})
	return img, err
}

// family starts the name of each version of the image. Users do not share them,
// since what one may pull, another may not.
func (c *Cache) family(o origin) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s %q", formatVersion, os.Geteuid(), platform, o.ref()))
	return filepath.Join(c.images(), fmt.Sprintf("oci-%x-", sum[:8]))
}

// versions returns the folder of each version of an image.
func (c *Cache) versions(o origin) []string {
	family := c.family(o)
	return slices.DeleteFunc(c.folders(), func(dir string) bool { return !strings.HasPrefix(dir, family) })
}

// cached returns the latest version in the cache, and whether that will do.
func (p *pull) cached() (Image, bool) {
	img, ok := newest(p.cache.versions(p.origin))
	return img, ok && (p.built || img.stored.Stamp == p.stamp)
}

// convert runs under the cache's lock.
func (p *pull) convert(ctx context.Context, src source, base Image, scratch, out string) (Image, error) {
	limit, err := room(scratch)
	if err != nil {
		return Image{}, err
	}
	if p.stamp != "" {
		p.report(vm.Step{Text: "Reading " + p.source})
		if src, err = openSaved(ctx, p.source, scratch, limit); err != nil {
			return Image{}, err
		}
	}
	digest, err := src.ConfigName()
	if err != nil {
		return Image{}, err
	}
	if img, ok := p.cached(); ok && img.stored.Digest == digest.String() && img.stored.Kernel == base.stored.Kernel && img.stored.Config != nil {
		return img, nil
	}
	m := manifest{Source: p.source, Stamp: p.stamp, Digest: digest.String(), User: p.user}
	err = src.writeRoot(ctx, scratch, out, p.report, func(tree *rootfs.Tree, config v1.Config) (err error) {
		m.Config = &config
		m.Settings, err = adapt(tree, config, p.user)
		return err
	})
	if err != nil {
		return Image{}, err
	}
	return p.cache.store(out, m, base, p.report)
}

// store makes an image of the root in out and the kernel of base. The caller holds the lock.
func (c *Cache) store(out string, m manifest, base Image, report vm.Progress) (Image, error) {
	if err := c.linkKernel(base, out); err != nil {
		return Image{}, err
	}
	// Each version has a folder of its own, so none changes under a machine that is being made.
	dir := fmt.Sprint(c.family(m.origin()), vm.NewID())
	if err := seal(out, m, rootFile, modulesDisk); err != nil {
		return Image{}, err
	}
	if err := os.Rename(out, dir); err != nil {
		return Image{}, err
	}
	report(vm.Step{Text: "The image is ready", Fraction: 1})
	return Open(dir)
}

// room returns how large a root may be, given that it is on dir's disk twice for a moment.
func room(dir string) (int64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	free := int64(disk.Bavail * uint64(disk.Bsize))
	return min(maxRoot, max(0, free-keptFree)/2), err
}

// writeRoot flattens the image, lets edit change the result, and writes it into out as a disk.
func (s source) writeRoot(ctx context.Context, scratch, out string, report vm.Progress, edit func(*rootfs.Tree, v1.Config) error) error {
	config, err := s.config()
	if err != nil {
		return err
	}
	return writeRoot(ctx, scratch, out, report, func(tree *rootfs.Tree) error {
		if err := s.unpack(ctx, tree, config, partOf(report, 0, 0.6)); err != nil {
			return err
		}
		return edit(tree, config.Config)
	})
}

// writeRoot writes the tree that fill makes into out, as a disk.
func writeRoot(ctx context.Context, scratch, out string, report vm.Progress, fill func(*rootfs.Tree) error) error {
	limit, err := room(scratch)
	if err != nil {
		return err
	}
	spool, err := os.Create(filepath.Join(scratch, "spool"))
	if err != nil {
		return err
	}
	defer spool.Close()
	tree := rootfs.New(spool, limit)
	if err := fill(tree); err != nil {
		return err
	}
	report(vm.Step{Text: "Writing the root disk", Fraction: 0.9})
	return create(filepath.Join(out, rootFile), func(disk *os.File) error {
		return ext4.Write(disk, "", func(archive *tar.Writer) error { return tree.Pack(ctx, archive) })
	})
}
