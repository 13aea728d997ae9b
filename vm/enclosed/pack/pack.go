//go:build linux

// Package pack keeps a tree of hostile files as one manifest and a few large files, the
// packs, and makes the tree again. Under gVisor each file that is made or linked is slow,
// so a snapshot makes none: it adds what has changed to one pack, and names older ones for the rest.
//
//	manifest     every entry, and where its content is
//	packs/NAME   contents, one after another. A finished pack never changes, so snapshots share it by hard links
//
// Trees are read and written by helpers (see userns), as only a sandbox's root can open a
// file that has no permissions. They reach each entry by one name from its open parent, and
// follow no symlink. Owners and extended attributes are not kept: there is one user, and
// gVisor has no attributes on a volume. All state is on disk, and no goroutine outlives its call.
package pack

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// maxShared is how many older packs a snapshot may name.
const maxShared = 32

// Snapshot is the path of a folder with a manifest and its packs.
type Snapshot string

// Manifest is the path of the file whose presence makes the folder a snapshot.
func (s Snapshot) Manifest() string { return filepath.Join(string(s), "manifest") }

func (s Snapshot) packs() string           { return filepath.Join(string(s), "packs") }
func (s Snapshot) pack(name string) string { return filepath.Join(s.packs(), name) }

// own is the one pack that s adds to.
func (s Snapshot) own() string { return filepath.Base(string(s)) }

// LinkTo makes a second snapshot with the same content, at no cost.
func (s Snapshot) LinkTo(to Snapshot) error {
	return errors.Join(hostfs.LinkAll(s.packs(), to.packs()), os.Link(s.Manifest(), to.Manifest()), hostfs.Sync(to.packs()))
}

// Begin makes a snapshot for Update to fill. It shares what it can with earlier, which may be missing or damaged.
func (s Snapshot) Begin(earlier Snapshot) error {
	if err := errors.Join(os.Mkdir(s.packs(), 0o700), os.WriteFile(s.pack(s.own()), nil, 0o600)); err != nil {
		return err
	}
	root, err := earlier.read()
	if err != nil {
		return s.write(&entry{})
	}
	used := root.usage()
	names := slices.SortedFunc(maps.Keys(used), func(a, b string) int { return cmp.Compare(used[b].bytes, used[a].bytes) })
	for _, name := range names[:min(len(names), maxShared)] {
		// What is left in a pack that is mostly stale is stored again, so that the pack can go some day.
		if info, err := os.Stat(earlier.pack(name)); err == nil && used[name].end <= info.Size() && used[name].bytes >= info.Size()/2 {
			_ = os.Link(earlier.pack(name), s.pack(name)) // If it has just been removed, the same holds.
		}
	}
	return s.write(root)
}

// A Source is a tree that is to be copied.
type Source struct {
	Tree string
	// Still means that nothing writes it now.
	Still bool
	// Numbering names the span of time in which the tree's inodes keep their numbers.
	Numbering string
	// Mapped lists the inodes that can be written through memory, which their times may not show. It may be nil.
	Mapped func() []uint64
}

// Update makes s as the source is now. What changes meanwhile, the next Update finds.
func (s Snapshot) Update(ctx context.Context, src Source) error {
	// The volume's clock may not be this machine's.
	var stat unix.Stat_t
	if err := errors.Join(os.Chmod(s.pack(s.own()), 0o600), unix.Stat(s.pack(s.own()), &stat)); err != nil {
		return err
	}
	order := update{Snapshot: s, Tree: src.Tree, Numbering: src.Numbering, Began: stat.Ctim.Nano(), Still: src.Still}
	if src.Mapped != nil {
		order.Mapped = src.Mapped()
	}
	_, err := untrusted.Run(ctx, updateTask, userns.CallerAsRoot(), order)
	return err
}

// Finish drops the packs that s has no use for, and makes the rest durable.
func (s Snapshot) Finish() error {
	root, err := s.read()
	if err != nil {
		return err
	}
	used := root.usage()
	for _, path := range hostfs.Children(s.packs()) {
		if _, needed := used[filepath.Base(path)]; needed {
			err = errors.Join(err, hostfs.Sync(path))
		} else {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return errors.Join(err, hostfs.Sync(s.Manifest(), s.packs()))
}

// Space is what s takes on the disk, apart from what it shares.
func (s Snapshot) Space() (space int64) {
	for _, path := range append(hostfs.Children(s.packs()), s.Manifest()) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && stat.Nlink == 1 {
			space += stat.Blocks * 512
		}
	}
	return space
}

// Delete leaves a folder that is no snapshot.
func (s Snapshot) Delete() error {
	if err := errors.Join(os.RemoveAll(s.Manifest()), hostfs.Sync(string(s))); err != nil {
		return err
	}
	return os.RemoveAll(s.packs())
}

// Extract makes the tree, which must not exist, and uses the name scratch beside it meanwhile. It only reads s.
// With syncEach, it syncs every file and folder that it makes.
func (s Snapshot) Extract(ctx context.Context, tree, scratch string, syncEach bool) error {
	_, err := untrusted.Run(ctx, extractTask, userns.CallerAsRoot(), extraction{Snapshot: s, Tree: tree, Scratch: scratch, SyncEach: syncEach})
	return err
}

// ExtractImage is Extract for the root disk of an image. It leaves out the entry at its top that has the name except.
func ExtractImage(ctx context.Context, disk, except, tree, scratch string) error {
	_, err := untrusted.Run(ctx, extractTask, userns.CallerAsRoot(), extraction{Image: disk, Except: except, Tree: tree, Scratch: scratch})
	return err
}
