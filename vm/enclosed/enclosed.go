//go:build linux

// Package enclosed runs a sandbox inside a pod whose runtime is already the wall: gVisor, or Kata's VM.
// It keeps the sandbox from the pod's network and files, with no right but to make namespaces.
//
// A machine is one helper process (see enter) that turns into the guest. Its one user is
// root, which is the pod's user outside. Neither runtime can keep an overlay on a volume, so
// each machine has a whole root, and a copy is a manifest with packs (see pack). The limits
// on CPU and memory are the pod's. A guard (see diskguard) pauses a machine that has added more
// than its `disk` to the image, or whose claim is nearly full. A pod on Kata starts as root, and
// its processes call LeaveRoot first.
//
// All state is on disk, so that a later process can take over at any instant: a folder on the
// claim, and a run in os.TempDir, which ends with the pod. A Backend also remembers that it has
// passed its trial. Each Machine has two goroutines: one waits for it to end, and one follows its guard.
package enclosed

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"cohort/vm"
	"cohort/vm/enclosed/pack"
	"cohort/vm/jail/stage"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// Backend runs machines inside the pod that this process is in.
type Backend struct {
	options statedir.Options
	runtime runtime
	tried   atomic.Bool
}

var _ interface {
	vm.Backend
	vm.Copier
	vm.Sharer
	vm.Importer
} = (*Backend)(nil)

// NewGVisor returns the back end for a pod on gVisor's kernel. It touches no file.
func NewGVisor(options statedir.Options) *Backend { return &Backend{options: options, runtime: gVisor} }

// NewKata returns the back end for a pod in a Kata VM. It touches no file.
func NewKata(options statedir.Options) *Backend { return &Backend{options: options, runtime: kata} }

// Name implements vm.Backend.
func (b *Backend) Name() string { return b.runtime.name }

func (b *Backend) isolation() vm.Isolation { return vm.Isolation{Tier: b.runtime.tier} }

func (b *Backend) folder(id vm.ID) (folder, error) {
	dir, err := b.options.MachineDir(id)
	return folder(dir), err
}

// open returns a whole machine.
func (b *Backend) open(id vm.ID) (folder, error) {
	f, err := b.folder(id)
	if err == nil {
		err = f.checkWhole()
	}
	return f, err
}

// create returns the empty folder of a machine that must not exist yet.
func (b *Backend) create(id vm.ID) (folder, error) {
	f, err := b.folder(id)
	if err == nil {
		err = f.create()
	}
	return f, err
}

// syncsEach reports whether a copy's files must be synced one by one. gVisor's syncfs reaches only those that it still has in its cache.
func (b *Backend) syncsEach(spec vm.Spec) bool { return b.runtime.gVisor && !spec.ThrowAway }

// Create implements vm.Backend.
func (b *Backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	if err := b.runtime.check(); err != nil { // before the slow part
		return err
	}
	img, err := b.options.Images.Get(ctx, spec.Image, report)
	if err != nil {
		return err
	}
	f, err := b.create(id)
	if err != nil {
		return err
	}
	report(vm.Step{Text: "Unpacking the image"})
	// Syncing each file would take several times as long, and the node writes them back before anybody has done much work on them.
	if err := pack.ExtractImage(ctx, img.Layers[0], filepath.Base(stage.Workspace), f.root(), f.scratch()); err != nil {
		return problem.New("cannot unpack the image: %w", err).Hint("The sandbox's claim must have room for the whole image")
	}
	imageBytes, err := f.measureImage(ctx)
	if err != nil {
		return err
	}
	return f.commitRoot(machineRecord{statedir.Current, imageBytes}, !spec.ThrowAway)
}

// Adopt implements vm.Backend.
func (b *Backend) Adopt(_ context.Context, id vm.ID) (vm.Machine, error) {
	f, err := b.folder(id)
	if err != nil {
		return nil, err
	}
	m, err := b.attach(f)
	if err != nil {
		return nil, err
	}
	_ = m.guard(f, 0) // It goes on trying, and the machine runs either way.
	return m, nil
}

// Remove implements vm.Backend.
func (b *Backend) Remove(ctx context.Context, id vm.ID) error {
	f, err := b.folder(id)
	if err != nil {
		return err
	}
	if err := f.run().end(); err != nil {
		return fmt.Errorf("cannot end the sandbox: %w", err)
	}
	return errors.Join(f.run().remove(), f.remove(ctx))
}
