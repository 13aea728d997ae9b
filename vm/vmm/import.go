package vmm

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/statedir"
)

// Import implements vm.Importer.
func (b *Backend) Import(ctx context.Context, dir string, id vm.ID, _ vm.Spec) error {
	from, fromErr := statedir.Options{Dir: dir}.MachineDir(id)
	dst, err := b.folder(id)
	if err := errors.Join(fromErr, err); err != nil {
		return err
	}
	src := folder(from)
	r, err := src.read()
	if err != nil {
		return err
	}
	img, err := image.Open(src.image())
	if err != nil {
		return err
	}
	if err := dst.create(); err != nil {
		return err
	}
	return diskguard.WithRoom(ctx, string(dst), func(ctx context.Context) error {
		if err := b.images.Link(img, string(dst)); err != nil {
			return err
		}
		names := r.files()
		if hostfs.Exists(src.memory()) {
			for _, path := range hostfs.Children(src.memory()) {
				names = append(names, filepath.Join(filepath.Base(src.memory()), filepath.Base(path)))
			}
		}
		for _, name := range names {
			if err := copyDurably(ctx, src.path(name), dst.path(name)); err != nil {
				return err
			}
		}
		return dst.commit(r.Overlays)
	})
}

// copyDurably keeps the file's holes, and its mode, which says whether it is sealed.
func copyDurably(ctx context.Context, from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := hostfs.CloneFile(ctx, from, to); err != nil {
		return err
	}
	return errors.Join(os.Chmod(to, info.Mode().Perm()), hostfs.Sync(to, filepath.Dir(to)))
}
