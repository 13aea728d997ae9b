package vmm

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/selftest"
	"cohort/vm/statedir"
)

// Backend runs machines on one Driver.
type Backend struct {
	options statedir.Options
	driver  Driver
	*shared
	// isTester means that it runs only the guest of another Backend's self-test.
	isTester bool
}

// shared is what a Backend has in common with its tester.
type shared struct {
	testing sync.Mutex // held during a self-test
	images  statedir.Images
	initrds initrdSums
	volumes sync.Mutex // guards the volumes folder
	upkeep  *upkeep
}

var _ interface {
	vm.Backend
	vm.Suspender
	vm.Copier
	vm.Importer
	vm.Sharer
	selftest.Keeper
} = (*Backend)(nil)

// New returns the back end of a driver. It touches no file.
func New(options statedir.Options, driver Driver) *Backend {
	return &Backend{options: options, driver: driver, shared: &shared{images: statedir.Images{Dir: options.Dir}, upkeep: newUpkeep()}}
}

// Name implements vm.Backend.
func (b *Backend) Name() string { return b.driver.Name() }

// Probe implements vm.Backend.
func (b *Backend) Probe(ctx context.Context) (vm.Isolation, error) {
	host, err := b.driver.Probe(ctx)
	if err != nil {
		return vm.Isolation{}, err
	}
	if _, err := findMke2fs(); err != nil {
		return vm.Isolation{}, err
	}
	if last := b.lastSelfTest(host); last.CannotBoot != "" && isRecent(last) {
		return host.Isolation, bootFailure(last)
	}
	return host.Isolation, nil
}

func (b *Backend) folder(id vm.ID) (folder, error) {
	dir, err := b.options.MachineDir(id)
	return folder(dir), err
}

// chains is false on macOS, where a clone is as cheap, and Seatbelt may know a shared file by another machine's name.
func (b *Backend) chains() bool {
	_, can := b.driver.(Chainer)
	return can && runtime.GOOS == "linux"
}

// Create implements vm.Backend.
func (b *Backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	img, err := b.options.Images.Get(ctx, spec.Image, report)
	if err != nil {
		return err
	}
	if err := f.create(); err != nil {
		return err
	}
	if err := b.images.Link(img, string(f)); err != nil {
		return err
	}
	return f.addEmptyDisk(ctx, spec.DiskBytes)
}

// addEmptyDisk completes a new machine that has its image.
func (f folder) addEmptyDisk(ctx context.Context, size int64) error {
	if err := formatDisk(ctx, f.disk(), wholeMiB(size)); err != nil {
		return err
	}
	if err := os.WriteFile(f.unusedMark(), nil, 0o600); err != nil {
		return err
	}
	fault.Point("vmm.create.formatted")
	return f.commit(nil)
}

// wholeMiB rounds up to the unit in which VMMs count.
func wholeMiB(bytes int64) int64 { return (bytes + 1<<20 - 1) &^ (1<<20 - 1) }

// Adopt implements vm.Backend.
func (b *Backend) Adopt(ctx context.Context, id vm.ID) (vm.Machine, error) {
	f, err := b.folder(id)
	if err != nil {
		return nil, err
	}
	defer b.upkeep.holdOff(f)()
	if err := f.tester().remove(); err != nil {
		return nil, err
	}
	m, err := b.attach(f)
	if err != nil {
		return nil, err
	}
	if err := m.resume(ctx); err != nil {
		ended := m.run.VMM.WaitFor(exitWait)
		m.Release()
		if ended {
			return nil, errors.Join(vm.ErrStopped, f.halt())
		}
		return nil, err
	}
	return b.lookAfter(m), nil
}

// attach returns f's machine if its guest is running or merely paused. Otherwise
// it returns vm.ErrStopped or vm.ErrSuspended. Either way it clears away what a
// crash has left, such as a VMM that was being started or suspended.
func (b *Backend) attach(f folder) (*machine, error) {
	r, err := statedir.ReadRun[run](f.runRecord())
	if err != nil {
		return nil, err
	}
	suspended := hostfs.Exists(f.memory())
	if r.Loaded && !suspended {
		m, err := b.watch(f, r)
		if err == nil {
			f.jail().dropMemory(OutDir)
			os.RemoveAll(f.scratch()) // the next save reports it if this fails
			_ = m.guard()             // It goes on trying, and the machine runs either way.
		}
		if !errors.Is(err, os.ErrProcessDone) {
			return m, err
		}
	}
	if err := f.halt(); err != nil {
		return nil, err
	}
	if suspended {
		return nil, vm.ErrSuspended
	}
	return nil, vm.ErrStopped
}

// Remove implements vm.Backend.
func (b *Backend) Remove(_ context.Context, id vm.ID) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	defer b.upkeep.holdOff(f)()
	defer b.upkeep.leftPaused.Delete(f)
	defer b.collectVolumes()
	return errors.Join(f.tester().remove(), f.remove())
}

// remove kills the machine and deletes its folder.
func (f folder) remove() error {
	if !hostfs.Exists(string(f)) {
		return nil
	}
	if err := f.halt(); err != nil {
		return err
	}
	fault.Point("vmm.remove.killed")
	// The record goes first, so that a part of a machine is never taken for one.
	if err := os.RemoveAll(f.record()); err != nil {
		return err
	}
	fault.Point("vmm.remove.unrecorded")
	return os.RemoveAll(string(f))
}
