//go:build linux

package jail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/jail/guard"
	"cohort/vm/jail/layers"
	"cohort/vm/jail/stage"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/statedir"
)

// maxMounted layers fit into the one page that a mount's options may take.
const maxMounted = 128

func (b *Backend) layers() layers.Store {
	dir, _ := filepath.Abs(filepath.Join(b.options.Dir, "layers")) // If that fails, so has naming a machine.
	return layers.Store{Dir: dir, Users: b.layerUsers}
}

func (b *Backend) layerUsers() (users []layers.User, err error) {
	dir := filepath.Join(b.options.Dir, "machines")
	machines, err := os.ReadDir(dir)
	for _, machine := range machines {
		f := folder(filepath.Join(dir, machine.Name()))
		var r record
		whole := hostfs.Exists(f.createdMark())
		unread := statedir.ReadRecord(f.recordFile(), &r)
		// One that is on its way in or out may have no record, or after a power cut an empty one.
		hasNone := errors.Is(unread, fs.ErrNotExist) || errors.Is(unread, vm.ErrDamaged)
		if unread != nil && machine.IsDir() && (!hasNone || whole && hostfs.Exists(f.createdMark())) {
			err = errors.Join(err, unread)
		} else if len(r.Layers) > 0 {
			users = append(users, layers.User{Machine: f.id(), Chain: r.Layers, Use: f.use(whole)})
		}
	}
	return users, err
}

// use says that a machine reads its layers while it is made or started, and mounts them while it runs.
func (f folder) use(whole bool) layers.Use {
	if !whole || hostfs.IsLocked(string(f)) {
		return layers.Reads
	}
	if r, err := statedir.ReadRun[run](f.runRecord()); err != nil || r.First.PID != 0 && !r.First.WaitFor(0) {
		return layers.Mounts
	}
	return layers.Keeps
}

// Copy implements vm.Copier. It copies the disk alone, and of that only what has
// changed since the last copy. A running machine stands still for the last of it.
func (b *Backend) Copy(ctx context.Context, from, to vm.ID) (copied vm.Copied, err error) {
	src, r, err := b.open(from)
	if err != nil {
		return copied, err
	}
	dst, err := b.folder(to)
	if err != nil {
		return copied, err
	}
	if err := dst.create(r.IDs); err != nil {
		return copied, err
	}
	source := layers.Source{Machine: from, IDs: r.IDs, Chain: r.Layers, Names: stage.Kept}
	if !r.Unfilled {
		source.Disk, source.Counts = src.disk(), hostfs.Exists(src.tallyFile())
	}
	if m, err := b.attach(src); err == nil {
		defer m.Release()
		frozen, since := &guard.Freezer{First: m.run.First.PID}, time.Time{}
		defer frozen.LetGo() //nolint:errcheck // It cannot fail.
		source.Freeze = func() error {
			since = time.Now()
			err := frozen.Hold()
			fault.Point("jail.copy.paused")
			return err
		}
		source.Thaw = func() error {
			err := frozen.LetGo()
			copied.Pause += time.Since(since)
			return err
		}
	} else if !errors.Is(err, vm.ErrStopped) {
		return copied, err
	}
	claim := func(chain []layers.ID) error {
		return statedir.WriteRecord(dst.recordFile(), record{statedir.Layered, r.IDs, chain, true})
	}
	var made layers.Copy
	if err := diskguard.WithRoom(ctx, string(dst), func(ctx context.Context) (err error) {
		made, err = b.layers().Copy(ctx, source, claim)
		return err
	}); err != nil {
		return copied, err
	}
	fault.Point("jail.copy.filled")
	if err := src.checkTally(made.Tally); err != nil {
		return copied, err
	}
	copied.Bytes = made.Space
	if err := errors.Join(hostfs.LinkAll(src.image(), dst.image()), claim(made.Chain)); err != nil {
		return copied, err
	}
	return copied, dst.commit(true)
}

// lowerFolders readies the disk of a machine that is being started, and returns the layers to mount under it, the top one first.
func (b *Backend) lowerFolders(ctx context.Context, f folder, r record, report vm.Progress) (lower []string, err error) {
	if r.Unfilled {
		// A crash may have left a part.
		if err := untrusted.Empty(ctx, r.IDs, f.disk()); err != nil {
			return nil, err
		}
		target := layers.Target{
			Machine: f.id(), IDs: r.IDs, Chain: r.Layers, Disk: f.disk(), Whole: f.nextDisk(), Mountable: b.driver.mountable, Overlay: !b.driver.HostTools,
		}
		if !b.driver.SharesLayers {
			report(vm.Step{Text: "Copying the disk"})
		}
		if err := diskguard.WithRoom(ctx, string(f), func(ctx context.Context) (err error) {
			r.Layers, err = b.layers().Fill(ctx, target)
			return err
		}); err != nil {
			return nil, errors.Join(err, untrusted.Empty(context.WithoutCancel(ctx), r.IDs, f.disk()))
		}
		fault.Point("jail.start.filled")
		if len(r.Layers) == 0 {
			defer b.layers().Collect(ctx, r.IDs) //nolint:errcheck // The next removal tries again, and reports it.
		}
		if r, err = f.finishFill(r); err != nil {
			return nil, err
		}
	}
	if len(r.Layers) == 0 {
		return nil, nil
	}
	trees, err := b.layers().Trees(ctx, r.Layers)
	for _, tree := range slices.Backward(trees) {
		lower = append(lower, filepath.Join(tree, stage.UpperDir))
	}
	return lower, err
}

// finishFill records that the disk is ready over r's layers, or over none if a whole one has arrived.
func (f folder) finishFill(r record) (record, error) {
	r.Unfilled = false
	if !hostfs.Exists(f.nextDisk()) {
		return r, statedir.ReplaceRecord(f.recordFile(), r)
	}
	r.Layers = nil
	if err := statedir.ReplaceRecord(f.recordFile(), r); err != nil {
		return r, err
	}
	return r, errors.Join(untrusted.ReplaceEmpty(f.nextDisk(), f.disk()), hostfs.Sync(string(f)))
}

// mountable leaves out the layers of a disk from release 0.1, whose folders a start must move.
func (d Driver) mountable(manifests []tree.Entry) int {
	if !d.SharesLayers || slices.ContainsFunc(manifests, func(m tree.Entry) bool { return len(m.Entries) != 1 || m.Entries[0].Name != stage.UpperDir }) {
		return 0
	}
	return min(len(manifests), maxMounted)
}

// Frees implements vm.Sharer.
func (b *Backend) Frees(ctx context.Context, machines []vm.ID) ([]int64, error) {
	frees, err := b.layers().Frees(machines)
	if err != nil {
		return nil, err
	}
	for i, id := range machines {
		f, r, err := b.open(id)
		if err != nil || r.Unfilled {
			continue // One that is damaged must not keep the others off a list.
		}
		own, err := untrusted.Measure(ctx, r.IDs, f.disk(), 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot measure %s: %w", f.disk(), err)
		}
		frees[i] += own
	}
	return frees, nil
}
