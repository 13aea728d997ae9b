package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// Suspend implements vm.Suspender.
func (b *Backend) Suspend(ctx context.Context, id vm.ID) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	defer b.upkeep.holdOff(f)()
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
		if err := m.ask(ctx, answerWait, m.settle); err != nil {
			return err
		}
		if err := m.prepareMemory(ctx, f.scratch()); err != nil {
			return err
		}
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
	r, err := f.read()
	if err != nil {
		return err
	}
	if err := errors.Join(m.sealMemory(f.scratch()), hostfs.Sync(f.path(r.top()))); err != nil {
		return err
	}
	if err := os.Rename(f.scratch(), f.memory()); err != nil {
		return err
	}
	return hostfs.Sync(string(f))
}
