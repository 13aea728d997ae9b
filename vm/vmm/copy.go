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
)

// A copier is one call of Copy.
type copier struct {
	src, dst folder
	record   record // the source's, as the copy is to have it
	vm.Copied
}

// Copy implements vm.Copier.
func (b *Backend) Copy(ctx context.Context, from, to vm.ID) (vm.Copied, error) {
	src, srcErr := b.folder(from)
	dst, err := b.folder(to)
	if err := errors.Join(srcErr, err); err != nil {
		return vm.Copied{}, err
	}
	defer b.upkeep.holdOff(src)()
	c := copier{src: src, dst: dst}
	if c.record, err = src.read(); err != nil {
		return vm.Copied{}, err
	}
	if err := dst.create(); err != nil {
		return vm.Copied{}, err
	}
	if err := c.copy(ctx, b); err != nil {
		return vm.Copied{}, errors.Join(fmt.Errorf("cannot copy the machine: %w", err), os.RemoveAll(string(dst)))
	}
	c.HasMemory = hostfs.Exists(dst.memory())
	c.Bytes += spaceUsed(filepath.Join(dst.memory(), StateFile), filepath.Join(dst.memory(), RAMFile))
	return c.Copied, nil
}

func (c *copier) copy(ctx context.Context, b *Backend) error {
	if err := errors.Join(diskguard.NeedRoom(string(c.dst), 0), hostfs.LinkAll(c.src.image(), c.dst.image())); err != nil {
		return err
	}
	m, err := b.attach(c.src)
	switch {
	case err == nil:
		defer m.Release()
		err = c.copyRunning(ctx, m)
	case errors.Is(err, vm.ErrSuspended):
		if err = hostfs.LinkAll(c.src.memory(), c.dst.memory()); err == nil {
			err = errors.Join(hostfs.Sync(c.dst.memory()), c.copyDisk(ctx, b.chains()))
		}
	case errors.Is(err, vm.ErrStopped):
		err = c.copyDisk(ctx, b.chains())
	}
	if err != nil {
		return err
	}
	fault.Point("vmm.copy.filled")
	return c.dst.commit(c.record.Overlays)
}

// copyDisk is for a disk that no VMM writes.
func (c *copier) copyDisk(ctx context.Context, share bool) (err error) {
	if share {
		c.Bytes, err = c.src.shareDisk(c.record, c.dst)
		return err
	}
	defer func() { c.Bytes = spaceUsed(c.dst.disk()) }()
	return diskguard.WithRoom(ctx, string(c.dst), func(ctx context.Context) error { return hostfs.CloneFile(ctx, c.src.disk(), c.dst.disk()) })
}

// copyRunning pauses the guest only for what cannot be done before or after.
func (c *copier) copyRunning(ctx context.Context, m *machine) error {
	capture := c.cloneRunning
	if m.run.Chains {
		capture = c.splitChain
	}
	var paused time.Time
	err := diskguard.WithRoom(ctx, string(c.dst), func(ctx context.Context) (err error) {
		if !m.run.DiskOnly {
			err = m.prepareMemory(ctx, c.dst.memory())
		}
		if err == nil {
			paused, err = capture(ctx, m)
		}
		return err
	})
	fault.Point("vmm.copy.written")
	if err != nil {
		// If the copy filled the host's disk, the guest must not find it so.
		os.RemoveAll(string(c.dst))
	}
	if err := errors.Join(err, m.resume(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	c.Pause, c.Bytes = time.Since(paused), spaceUsed(c.dst.disk())
	if m.run.Chains {
		err = c.copyDisk(ctx, true)
	}
	if err != nil || m.run.DiskOnly {
		return err
	}
	return m.sealMemory(c.dst.memory())
}

// splitChain has the guest go on in a new overlay, so that the files so far can be shared.
func (c *copier) splitChain(ctx context.Context, m *machine) (paused time.Time, err error) {
	// A merge that the last daemon began may still run.
	if err := m.ask(ctx, answerWait, m.settle); err != nil {
		return paused, err
	}
	if c.record, err = c.src.read(); err != nil {
		return paused, err
	}
	chainer, jail := m.driver.(Chainer), c.src.jail()
	next, err := c.src.addOverlay(chainer, c.record, c.record.diskBytes())
	if err != nil {
		return paused, err
	}
	split := Split{Top: c.record.top(), Overlay: next.top()}
	if err := errors.Join(jail.User.Give(c.src.path(split.Overlay)), jail.link(c.src.path(split.Overlay), OverlayDir)); err != nil {
		return paused, err
	}
	fault.Point("vmm.copy.overlaid")
	if !m.run.DiskOnly && m.run.SavesLive {
		err = m.ask(ctx, transferWait, func(ctx context.Context) (err error) {
			paused, err = chainer.SaveLive(ctx, jail, split, c.dst.memory())
			return err
		})
		return paused, err
	}
	paused = time.Now()
	if err := m.pause(ctx); err != nil {
		return paused, err
	}
	// It is not called off, or it might land after the record has been put right.
	err = m.ask(context.WithoutCancel(ctx), transferWait, func(ctx context.Context) error { return chainer.Split(ctx, jail, split) })
	if fault.Point("vmm.copy.paused"); err != nil || m.run.DiskOnly {
		return paused, err
	}
	return paused, m.writeMemory(ctx, c.dst.memory())
}

// cloneRunning copies a raw disk ahead, and in the pause only compares the two.
func (c *copier) cloneRunning(ctx context.Context, m *machine) (paused time.Time, err error) {
	catchUp, err := hostfs.CloneAhead(ctx, c.src.disk(), c.dst.disk())
	if err != nil {
		return paused, err
	}
	paused = time.Now()
	if err := m.pause(ctx); err != nil {
		return paused, err
	}
	fault.Point("vmm.copy.paused")
	group, ctx := errgroup.WithContext(ctx)
	if !m.run.DiskOnly {
		group.Go(func() error { return m.writeMemory(ctx, c.dst.memory()) })
	}
	group.Go(func() error { return catchUp(ctx) })
	return paused, group.Wait()
}
