//go:build linux

package enclosed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/enclosed/pack"
	"cohort/vm/hostfs"
	"cohort/vm/jail/guard"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/statedir"
)

// Copy implements vm.Copier. It copies the disk alone, and of that only what differs from
// the latest copy. A running machine stands still for a last look at every file.
func (b *Backend) Copy(ctx context.Context, from, to vm.ID) (copied vm.Copied, err error) {
	src, err := b.open(from)
	if err != nil {
		return copied, err
	}
	record, err := src.read()
	if err != nil {
		return copied, err
	}
	dst, err := b.create(to)
	if err != nil {
		return copied, err
	}
	if src.isSnapshot() {
		err = src.snapshot().LinkTo(dst.snapshot())
	} else {
		err = diskguard.WithRoom(ctx, string(dst), func(ctx context.Context) (err error) {
			copied.Pause, err = b.capture(ctx, src, dst.snapshot())
			return err
		})
	}
	if err != nil {
		return copied, fmt.Errorf("cannot copy the disk: %w", err)
	}
	copied.Bytes = dst.snapshot().Space()
	return copied, dst.commit(record)
}

func (b *Backend) capture(ctx context.Context, src folder, into pack.Snapshot) (pause time.Duration, err error) {
	if err := into.Begin(latestSnapshot(into)); err != nil {
		return 0, err
	}
	m, err := b.attach(src)
	if err == nil {
		defer m.Release()
		pause, err = captureRunning(ctx, m.record.First.PID, b.source(src, m.record.ID), into)
	} else if errors.Is(err, vm.ErrStopped) {
		source := b.source(src, rand.Text())
		source.Still = true
		err = into.Update(ctx, source)
	}
	if err != nil {
		return 0, err
	}
	return pause, into.Finish()
}

// source is f's root during one run. gVisor numbers inodes afresh in each pod, and
// only a machine that still runs proves that the pod is the same.
func (b *Backend) source(f folder, runID string) pack.Source {
	source := pack.Source{Tree: f.root()}
	if b.runtime.gVisor {
		source.Numbering = runID
	}
	return source
}

// captureRunning copies ahead, so that little is left to copy while the machine stands still.
func captureRunning(ctx context.Context, first int, source pack.Source, into pack.Snapshot) (pause time.Duration, err error) {
	source.Mapped = func() []uint64 { return guard.SharedMappings(first) }
	if err := into.Update(ctx, source); err != nil {
		return 0, err
	}
	frozen, since := &guard.Freezer{First: first}, time.Now()
	if err := frozen.Hold(); err != nil {
		return 0, err
	}
	source.Still = true
	err = errors.Join(into.Update(ctx, source), frozen.LetGo())
	return time.Since(since), err
}

// latestSnapshot is the whole one that is likely to have most in common with a new one, or else that itself. A claim has one sandbox's machines.
func latestSnapshot(fresh pack.Snapshot) pack.Snapshot {
	latest, made := fresh, time.Time{}
	for _, dir := range hostfs.Children(filepath.Dir(string(fresh))) {
		f := folder(dir)
		if info, err := os.Stat(f.snapshot().Manifest()); err == nil && info.ModTime().After(made) && f.checkWhole() == nil {
			latest, made = f.snapshot(), info.ModTime()
		}
	}
	return latest
}

// unpackCopy gives a copy its root, at its first start.
func (f folder) unpackCopy(ctx context.Context, syncEach bool, report vm.Progress) error {
	if !f.isSnapshot() {
		return nil
	}
	report(vm.Step{Text: "Copying the disk"})
	// A crash may have left a part.
	if err := removeAll(ctx, f.root(), f.scratch()); err != nil {
		return err
	}
	if err := f.snapshot().Extract(ctx, f.root(), f.scratch(), syncEach); err != nil {
		return errors.Join(fmt.Errorf("cannot copy the disk: %w", err), removeAll(context.WithoutCancel(ctx), f.root(), f.scratch()))
	}
	if err := errors.Join(untrusted.SyncAll(string(f)), hostfs.Sync(string(f))); err != nil {
		return err
	}
	return f.snapshot().Delete()
}

// Import implements vm.Importer. A copy's files never change, so it needs no lock against their owner.
func (b *Backend) Import(ctx context.Context, dir string, id vm.ID, spec vm.Spec) error {
	src, err := (&Backend{options: statedir.Options{Dir: dir}}).open(id)
	if err != nil {
		return err
	}
	if !src.isSnapshot() {
		return fmt.Errorf("the machine in %s has been started, so it is no longer a copy", src)
	}
	record, err := src.read()
	if err != nil {
		return err
	}
	dst, err := b.create(id)
	if err != nil {
		return err
	}
	if err := src.snapshot().Extract(ctx, dst.root(), dst.scratch(), b.syncsEach(spec)); err != nil {
		return fmt.Errorf("cannot copy the disk: %w", err)
	}
	return dst.commitRoot(record, !spec.ThrowAway)
}

// Frees implements vm.Sharer.
func (b *Backend) Frees(ctx context.Context, machines []vm.ID) ([]int64, error) {
	frees := make([]int64, len(machines))
	for i, id := range machines {
		f, err := b.open(id)
		if err != nil {
			continue // One that is damaged must not keep the others off a list.
		}
		if f.isSnapshot() {
			frees[i] = f.snapshot().Space()
		} else if frees[i], err = untrusted.Measure(ctx, userns.CallerAsRoot(), f.root(), 0); err != nil {
			return nil, fmt.Errorf("cannot measure %s: %w", f.root(), err)
		}
	}
	return frees, nil
}
