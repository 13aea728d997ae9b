//go:build linux

package jail

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/userns"
	"cohort/vm/safetext"
)

// What a guest has written belongs to its users and may be any trap. So it is
// only read or removed by helpers, which have no right on the host either.

// makeOpen makes a folder that a sandbox's root can fill. The caller could not
// give it away, so it is open to all, and a folder above must keep others out.
func makeOpen(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o777)
}

var emptyTask = userns.Define("remove", func(h userns.Helper, path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	if err := h.SwitchUser(); err != nil {
		return err
	}
	return tree.Empty(dir)
})

// removeOpen removes a folder from makeOpen, if it is there.
func removeOpen(ctx context.Context, ids userns.IDs, dir string) error {
	// No helper is needed for what the caller owns, and root's way is as safe.
	err := empty(dir)
	if errors.Is(err, fs.ErrPermission) {
		_, err = emptyTask.Run(ctx, userns.Command{IDs: ids}, dir)
	}
	if err == nil {
		err = os.Remove(dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove %s: %s", dir, safetext.Lines(err.Error()))
	}
	return nil
}

type diskCopy struct{ From, To string }

var copyTask = userns.Define("copy", func(h userns.Helper, c diskCopy) error {
	from, err := os.Open(c.From)
	if err != nil {
		return err
	}
	to, err := os.Open(c.To)
	if err != nil {
		return err
	}
	if err := h.SwitchUser(); err != nil {
		return err
	}
	go func() {
		// If the caller dies, the next one removes the copy and must not find it growing.
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	copied, err := tree.Copy(from, to, upperDir, oldWorkspaceDir, oldHomeDir)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(copied))
})

// copyDisk fills an empty disk.
func copyDisk(ctx context.Context, ids userns.IDs, from, to string) (copied tree.Copied, err error) {
	lifeline, alive, err := os.Pipe()
	if err != nil {
		return copied, err
	}
	defer lifeline.Close()
	defer alive.Close()
	out, err := copyTask.Run(ctx, userns.Command{IDs: ids, Stdin: lifeline}, diskCopy{from, to})
	if err != nil {
		return copied, fmt.Errorf("cannot copy the disk: %w", err)
	}
	err = json.Unmarshal(out, &copied)
	return copied, err
}

// rootName is the image's root in its tree's folder.
const rootName = "root"

var unpackTask = userns.Define("unpack", func(h userns.Helper, dir string) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if err := h.SwitchUser(); err != nil {
		return err
	}
	if err := os.Mkdir(rootName, 0o755); err != nil {
		return err
	}
	if err := errors.Join(unix.Chroot(rootName), os.Chdir("/")); err != nil {
		return err
	}
	return tree.Unpack(bufio.NewReaderSize(os.Stdin, 1<<20), h.IDs.Count)
})

// syncAll makes all files on dir's file system survive a power cut. A tree has too
// many to sync one by one.
func syncAll(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}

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
