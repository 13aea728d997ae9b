package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// Suspend implements vm.Suspender.
func (b *Backend) Suspend(ctx context.Context, id vm.ID) error {
	b.saving.RLock()
	defer b.saving.RUnlock()
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	m, err := b.attach(f)
	if err != nil {
		return err
	}
	defer m.Release()
	if m.run.DiskOnly {
		return problem.New("%w", vm.ErrDiskOnly).Hint("`cohort doctor` says why. `cohort stop` ends its programs and keeps its files")
	}
	if err := m.suspend(ctx); err != nil {
		err = fmt.Errorf("cannot save the machine's memory: %w", err)
		if undo := errors.Join(f.markUsed(), os.RemoveAll(f.scratch())); undo != nil {
			return errors.Join(err, undo)
		}
		return errors.Join(err, m.resume(context.WithoutCancel(ctx)))
	}
	fault.Point("vmm.suspend.committed")
	return f.halt()
}

// suspend leaves the guest paused, and its memory in place if all went well.
func (m *machine) suspend(ctx context.Context) error {
	f := m.folder
	err := diskguard.WithRoom(ctx, string(f), func(ctx context.Context) error {
		if err := m.pause(ctx); err != nil {
			return err
		}
		fault.Point("vmm.suspend.paused")
		return m.writeMemory(ctx, f.scratch())
	})
	if err != nil {
		return err
	}
	fault.Point("vmm.suspend.written")
	if err := errors.Join(m.sealMemory(f.scratch()), hostfs.Sync(f.disk())); err != nil {
		return err
	}
	if err := os.Rename(f.scratch(), f.memory()); err != nil {
		return err
	}
	return hostfs.Sync(string(f))
}

// Copy implements vm.Copier.
func (b *Backend) Copy(ctx context.Context, from, to vm.ID) (vm.Copied, error) {
	src, err := b.folder(from)
	if err != nil {
		return vm.Copied{}, err
	}
	dst, err := b.folder(to)
	if err != nil {
		return vm.Copied{}, err
	}
	if err := src.check(); err != nil {
		return vm.Copied{}, err
	}
	if err := dst.create(); err != nil {
		return vm.Copied{}, err
	}
	pause, err := b.copyInto(ctx, src, dst)
	if err != nil {
		return vm.Copied{}, errors.Join(fmt.Errorf("cannot copy the machine: %w", err), os.RemoveAll(string(dst)))
	}
	return vm.Copied{
		Bytes:     spaceUsed(dst.disk(), filepath.Join(dst.memory(), StateFile), filepath.Join(dst.memory(), RAMFile)),
		HasMemory: hostfs.Exists(dst.memory()),
		Pause:     pause,
	}, nil
}

func (b *Backend) copyInto(ctx context.Context, src, dst folder) (pause time.Duration, err error) {
	b.saving.RLock()
	defer b.saving.RUnlock()
	if err := hostfs.LinkAll(src.image(), dst.image()); err != nil {
		return 0, err
	}
	cloneDisk := func(ctx context.Context) error { return hostfs.CloneFile(ctx, src.disk(), dst.disk()) }
	m, err := b.attach(src)
	switch {
	case err == nil:
		defer m.Release()
		pause, err = m.copyRunning(ctx, dst)
	case errors.Is(err, vm.ErrSuspended):
		if err = hostfs.LinkAll(src.memory(), dst.memory()); err == nil {
			err = errors.Join(hostfs.Sync(dst.memory()), diskguard.WithRoom(ctx, string(dst), cloneDisk))
		}
	case errors.Is(err, vm.ErrStopped):
		err = diskguard.WithRoom(ctx, string(dst), cloneDisk)
	}
	if err != nil {
		return 0, err
	}
	fault.Point("vmm.copy.filled")
	return pause, dst.commit()
}

// copyRunning pauses the guest only while its memory and disk go to the host's
// page cache. Making them durable comes after.
func (m *machine) copyRunning(ctx context.Context, dst folder) (time.Duration, error) {
	began := time.Now()
	err := diskguard.WithRoom(ctx, string(dst), func(ctx context.Context) error {
		if err := m.pause(ctx); err != nil {
			return err
		}
		fault.Point("vmm.copy.paused")
		group, ctx := errgroup.WithContext(ctx)
		if !m.run.DiskOnly {
			group.Go(func() error { return m.writeMemory(ctx, dst.memory()) })
		}
		group.Go(func() error { return hostfs.CloneFile(ctx, m.folder.disk(), dst.disk()) })
		return group.Wait()
	})
	fault.Point("vmm.copy.written")
	if err != nil {
		// If the copy filled the host's disk, the guest must not find it so.
		os.RemoveAll(string(dst))
	}
	if err := errors.Join(err, m.resume(context.WithoutCancel(ctx))); err != nil {
		return 0, err
	}
	pause := time.Since(began)
	if m.run.DiskOnly {
		return pause, nil
	}
	return pause, m.sealMemory(dst.memory())
}
