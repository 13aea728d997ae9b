//go:build linux

package jail

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// trees is the folder of one user's unpacked images. Only that user may enter,
// since they hold setuid programs. A machine keeps its image's own files, so a
// tree that is gone is simply unpacked again.
//
//	NAME/root/   an image's files, owned by a sandbox's users; it arrives by one rename
//	NAME.part/   one on its way in or out
//	NAME.lock    shared by the machines that run on it, and taken to change it
type trees string

func openTrees(places []string) (trees, error) {
	for _, place := range places {
		dir, err := filepath.Abs(filepath.Join(place, "trees", fmt.Sprint(os.Geteuid())))
		var stat unix.Stat_t
		if err == nil && os.MkdirAll(dir, 0o700) == nil && unix.Lstat(dir, &stat) == nil &&
			int(stat.Uid) == os.Geteuid() && stat.Mode&0o170777 == unix.S_IFDIR|0o700 {
			return trees(dir), nil
		}
	}
	return "", problem.New("cannot make a private folder for unpacked images in any of %q", places).Hint("Set COHORT_CACHE to a folder of your own")
}

// use returns the root of img, unpacked for ids, and a lock that keeps it there.
func (t trees) use(ctx context.Context, img image.Image, ids userns.IDs, report vm.Progress) (root string, lock *os.File, err error) {
	dir := filepath.Join(string(t), fmt.Sprintf("%s-%d-%d", img.ID, ids.UID, ids.GID))
	root = filepath.Join(dir, rootName)
	if lock, err = os.OpenFile(dir+".lock", os.O_RDONLY|os.O_CREATE, 0o600); err != nil {
		return "", nil, err
	}
	for waited := false; err == nil; waited = true {
		if tryLock(lock, unix.LOCK_SH) && hostfs.Exists(root) {
			return root, lock, nil
		}
		if tryLock(lock, unix.LOCK_EX) {
			if !hostfs.Exists(root) {
				err = unpack(ctx, img, ids, dir, report)
			}
			continue
		}
		if !waited {
			report(vm.Step{Text: "Waiting for the image to be unpacked"})
		}
		err = vm.Sleep(ctx, 100*time.Millisecond) // A blocking flock could not be cancelled.
	}
	lock.Close()
	return "", nil, err
}

// tryLock changes the kind of a lock. If it fails, the lock that was held is lost.
func tryLock(f *os.File, kind int) bool { return unix.Flock(int(f.Fd()), kind|unix.LOCK_NB) == nil }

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

func unpack(ctx context.Context, img image.Image, ids userns.IDs, dir string, report vm.Progress) (err error) {
	report(vm.Step{Text: "Unpacking the image"})
	part := dir + ".part"
	if err := errors.Join(untrusted.Remove(ctx, ids, part), untrusted.Remove(ctx, ids, dir), untrusted.MakeFolder(part)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, untrusted.Remove(context.WithoutCancel(ctx), ids, part)) }()
	err = pipe.Run(func(w io.Writer) error { return img.WriteTar(ctx, w) }, func(archive io.Reader) error {
		_, err := unpackTask.Run(ctx, userns.Command{IDs: ids, Stdin: archive}, part)
		return err
	})
	if err != nil {
		return problem.New("cannot unpack the image: %s", safetext.Lines(err.Error())).Hint("Check that there is room in %s", filepath.Dir(dir))
	}
	fault.Point("jail.unpack.written")
	if err := untrusted.SyncAll(part); err != nil {
		return err
	}
	return os.Rename(part, dir)
}

// Prune removes the unpacked images in Options.Trees, but for those that a running
// machine uses and those whose id keep accepts.
func Prune(ctx context.Context, places []string, keep func(imageID string) bool) error {
	t, err := openTrees(places)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(string(t))
	for _, entry := range entries {
		name, isLock := strings.CutSuffix(entry.Name(), ".lock")
		if id, _, _ := strings.Cut(name, "-"); isLock && !keep(id) {
			err = errors.Join(err, prune(ctx, filepath.Join(string(t), name)))
		}
	}
	return err
}

// prune leaves the lock's file, which another process may have opened already.
func prune(ctx context.Context, dir string) error {
	lock, err := os.Open(dir + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	ids, err := userns.System()
	if err != nil || !tryLock(lock, unix.LOCK_EX) {
		return err
	}
	if err := untrusted.Remove(ctx, ids, dir+".part"); err != nil || !hostfs.Exists(dir) {
		return err
	}
	if err := os.Rename(dir, dir+".part"); err != nil {
		return err
	}
	return untrusted.Remove(ctx, ids, dir+".part")
}
