//go:build linux

package jail

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// Backend runs machines on one Driver.
type Backend struct {
	options Options
	driver  Driver
	images  statedir.Images

	probing sync.Mutex
	runtime *Runtime // one that has passed its trial
}

var _ interface {
	vm.Backend
	vm.Copier
	vm.Sharer
} = (*Backend)(nil)

// New returns the back end of a driver. It touches no file.
func New(options Options, driver Driver) *Backend {
	return &Backend{options: options, driver: driver, images: statedir.Images{Dir: options.Dir}}
}

// Name implements vm.Backend.
func (b *Backend) Name() string { return b.driver.Name }

func (b *Backend) isolation() vm.Isolation { return vm.Isolation{Tier: b.driver.Tier} }

func (b *Backend) ids() (userns.IDs, error) {
	if b.driver.HostTools {
		return userns.One(UserID), nil
	}
	return userns.System()
}

func (b *Backend) folder(id vm.ID) (folder, error) {
	dir, err := b.options.MachineDir(id)
	return folder(dir), err
}

// open returns a whole machine whose files this user can still reach.
func (b *Backend) open(id vm.ID) (folder, record, error) {
	f, err := b.folder(id)
	if err != nil {
		return "", record{}, err
	}
	r, err := f.read()
	if err != nil {
		return "", r, err
	}
	ids, err := b.ids()
	if err == nil && ids != r.IDs {
		err = problem.New("the sandbox's files belong to the ids from %d:%d, and yours now start at %d:%d", r.IDs.UID, r.IDs.GID, ids.UID, ids.GID).
			Hint("Put the old range first in /etc/subuid and /etc/subgid")
	}
	return f, r, err
}

// Create implements vm.Backend.
func (b *Backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	ids, err := b.ids()
	if err != nil {
		return err
	}
	if err := f.create(ids); err != nil {
		return err
	}
	if err := b.linkImage(ctx, f, spec.Image, report); err != nil {
		return err
	}
	fault.Point("jail.create.filled")
	return f.commit(!spec.ThrowAway)
}

func (b *Backend) linkImage(ctx context.Context, f folder, ref string, report vm.Progress) error {
	if b.driver.HostTools {
		if ref != "" {
			return problem.New("the %s back end runs the host's own tools, so it cannot use the image %s", b.Name(), ref).Hint("Remove `image`, or choose another back end")
		}
		return os.Mkdir(f.image(), 0o700)
	}
	img, err := b.options.Images.Get(ctx, ref, report)
	if err != nil {
		return err
	}
	return b.images.Link(img, string(f))
}

// Adopt implements vm.Backend.
func (b *Backend) Adopt(ctx context.Context, id vm.ID) (vm.Machine, error) {
	b.removeStaleProbes(ctx) // The next trial may be long in coming.
	f, err := b.folder(id)
	if err != nil {
		return nil, err
	}
	m, err := b.attach(f)
	if err != nil {
		return nil, err
	}
	_ = m.guard(0) // It goes on trying, and the machine runs either way.
	return m, nil
}

// attach returns f's machine if it runs. Otherwise it clears away what a crash has
// left, such as a machine that was being started, and returns vm.ErrStopped.
func (b *Backend) attach(f folder) (*machine, error) {
	r, err := statedir.ReadRun[run](f.runRecord())
	if err != nil {
		return nil, err
	}
	if r.Answered {
		if m, err := watch(b.isolation(), f, r); !errors.Is(err, os.ErrProcessDone) {
			return m, err
		}
	}
	if err := f.halt(); err != nil {
		return nil, err
	}
	return nil, vm.ErrStopped
}

// Remove implements vm.Backend.
func (b *Backend) Remove(ctx context.Context, id vm.ID) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	if err := b.remove(ctx, f); err != nil {
		return err
	}
	fault.Point("jail.remove.deleted")
	ids, _ := b.ids() // If they are needed, the removal says that it failed.
	return b.layers().Collect(ctx, ids)
}

func (b *Backend) remove(ctx context.Context, f folder) error {
	if err := f.halt(); err != nil {
		return err
	}
	// The mark goes first, so that a part of a machine is never taken for one.
	if err := os.Remove(f.createdMark()); err == nil {
		fault.Point("jail.remove.unmarked")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var r record
	if statedir.ReadRecord(f.recordFile(), &r) != nil {
		r.IDs, _ = b.ids() // if they are needed, the removal says that it failed
	}
	if err := errors.Join(untrusted.Remove(ctx, r.IDs, f.disk()), untrusted.Remove(ctx, r.IDs, f.nextDisk()), untrusted.Remove(ctx, r.IDs, string(f.link()))); err != nil {
		return err
	}
	return os.RemoveAll(string(f))
}
