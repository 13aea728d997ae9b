//go:build linux

package jail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"cohort/vm"
	"cohort/vm/hostfs"
)

// Share gives a file or a folder of the caller's a second life at to, where any
// user can read it. Files are hard links where they can be.
func Share(ctx context.Context, from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		target, mode := to+path[len(from):], info.Mode()
		public := fs.FileMode(0o444)
		if mode&0o100 != 0 {
			public = 0o555
		}
		switch {
		case mode.IsDir():
			return errors.Join(os.Mkdir(target, 0o700), os.Chmod(target, 0o755))
		case mode&fs.ModeSymlink != 0:
			link, err := os.Readlink(path)
			return errors.Join(err, os.Symlink(link, target))
		case !mode.IsRegular(), mode&public == public && os.Link(path, target) == nil:
			return nil
		}
		if err := hostfs.CloneFile(ctx, path, target); err != nil {
			return err
		}
		return errors.Join(os.Chmod(target, public), os.Chtimes(target, info.ModTime(), info.ModTime()))
	})
}

// ShareVolumes returns the same volumes, with their files kept in dir.
func ShareVolumes(ctx context.Context, volumes []vm.Volume, dir string) (kept []vm.Volume, err error) {
	for i, v := range volumes {
		kept = append(kept, vm.Volume{Dir: filepath.Join(dir, strconv.Itoa(i)), At: v.At})
		if err := Share(ctx, v.Dir, kept[i].Dir); err != nil {
			return nil, fmt.Errorf("cannot prepare %s: %w", v.At, err)
		}
	}
	return kept, nil
}
