package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// Cache is a folder of images that several processes and homes may share.
//
//	images/NAME/  a finished image, named after its recipe or source; it arrives by one rename
//	build/        the work of whoever holds the lock, or what a killed build left
//	lock
type Cache struct {
	dir     string
	recipes []recipe // of the default image, the best first
}

// A recipe makes the default image.
type recipe interface {
	// name changes whenever the recipe does.
	name() string
	// check says what this host lacks to build it, and how to get that.
	check(ctx context.Context) error
	// build writes the image into the empty folder out, using the empty folder scratch.
	build(ctx context.Context, scratch, out string, report vm.Progress) error
}

// NewCache returns the cache in dir. The folder is made by the first build.
func NewCache(dir string) *Cache { return newCache(dir, debian{}, official{officialBase}) }

func newCache(dir string, recipes ...recipe) *Cache { return &Cache{dir: dir, recipes: recipes} }

func (c *Cache) images() string { return filepath.Join(c.dir, "images") }

// Default returns the Debian image, and builds it first if the cache has no
// whole one. If it has, Default reports nothing and needs no right to write.
func (c *Cache) Default(ctx context.Context, report vm.Progress) (Image, error) {
	if img, ok := c.cachedDefault(); ok {
		return img, nil
	}
	return c.buildDefault(ctx, false, report)
}

// cachedDefault takes the newest, as a host may gain or lose what a recipe needs.
func (c *Cache) cachedDefault() (Image, bool) {
	var dirs []string
	for _, r := range c.recipes {
		dirs = append(dirs, filepath.Join(c.images(), r.name()))
	}
	return newest(dirs)
}

func (c *Cache) buildDefault(ctx context.Context, again bool, report vm.Progress) (Image, error) {
	lock, err := c.lock(ctx, report)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	if img, ok := c.cachedDefault(); ok && !again {
		return img, nil // built while we waited
	}
	var failure error
	for _, r := range c.recipes {
		if failure != nil {
			report(vm.Step{Text: fmt.Sprintf("the default image is made from %s, as the usual way failed: %s", r, problem.Text(failure)), Warning: true})
		}
		img, err := c.follow(ctx, r, report)
		if err == nil {
			return img, nil
		} else if ctx.Err() != nil {
			return Image{}, ctx.Err()
		}
		failure = errors.Join(failure, err)
	}
	return Image{}, failure
}

// follow makes the default image by one recipe. The caller holds the lock.
func (c *Cache) follow(ctx context.Context, r recipe, report vm.Progress) (Image, error) {
	if err := r.check(ctx); err != nil {
		return Image{}, err
	}
	dir := filepath.Join(c.images(), r.name())
	err := c.inWorkFolder(func(scratch, out string) error {
		if err := r.build(ctx, scratch, out, report); err != nil {
			return err
		}
		if err := os.Rename(dir, out+".old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return errors.Join(os.Chmod(out, 0o755), os.Rename(out, dir))
	})
	if err != nil {
		return Image{}, err
	}
	report(vm.Step{Text: "The image is ready", Fraction: 1})
	return Open(dir)
}

// lock waits for the sole right to build, which ends with the file or the process.
func (c *Cache) lock(ctx context.Context, report vm.Progress) (*os.File, error) {
	f, err := c.openLock()
	if err != nil {
		return nil, problem.New("cannot write to the image cache: %w", err).Hint("Set COHORT_CACHE to a folder of your own")
	}
	taken, err := hostfs.TryLock(f)
	if err != nil {
		err = problem.New("%w", err).Hint("Set COHORT_CACHE to a folder on a local disk")
	} else if !taken {
		report(vm.Step{Text: "Waiting for another build of the image"})
		err = hostfs.AwaitLock(ctx, f)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (c *Cache) openLock() (*os.File, error) {
	images := c.images()
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return nil, err
	}
	if os.Mkdir(images, 0o755) == nil {
		// Who may use the cache is decided by its top folder alone, not by a umask.
		if err := os.Chmod(images, 0o755); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(filepath.Join(c.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o666)
}

// inWorkFolder gives work two empty, private folders, and removes what it leaves
// of them. The caller holds the lock.
func (c *Cache) inWorkFolder(work func(scratch, out string) error) (err error) {
	top := filepath.Join(c.dir, "build")
	scratch, out := filepath.Join(top, "scratch"), filepath.Join(top, "out")
	clean := func() error {
		if os.RemoveAll(top) == nil {
			return nil
		}
		if err := errors.Join(emptyAsRoot(scratch), os.RemoveAll(top)); err != nil {
			return problem.New("cannot remove an unfinished image: %w", err).Hint("Delete %s as root", top)
		}
		return nil
	}
	if err := clean(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, clean()) }()

	// top is private, as scratch holds setuid programs and may be open to all.
	if err := errors.Join(os.Mkdir(top, 0o700), os.Mkdir(scratch, 0o700), os.Mkdir(out, 0o700)); err != nil {
		return err
	}
	return work(scratch, out)
}
