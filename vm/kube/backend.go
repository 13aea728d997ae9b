package kube

import (
	"context"
	"errors"
	"time"

	"cohort/vm"
	"cohort/vm/problem"
)

// Backend returns one of the cluster's back ends. It does not connect.
func (c *Cluster) Backend(traits vm.Descriptor) vm.Backend {
	if traits.SavesMemory {
		return suspender{backend{c, traits}}
	}
	return backend{c, traits}
}

type backend struct {
	*Cluster
	traits vm.Descriptor
}

type suspender struct{ backend }

var _ interface {
	vm.Backend
	vm.Scheduler
	vm.Expirer
	vm.Suspender
	vm.Copier
	vm.Sharer
} = suspender{}

func (b backend) Name() string { return b.traits.Name }

// Create leaves the pod up for the Start that follows.
func (b backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	guest, ref, err := b.guestImage(ctx, spec.Image, report)
	if err != nil {
		return err
	}
	return b.inNewPod(ctx, id, spec, guest, report, func(cl *claim, p *pod) error {
		spec.Image = ref
		report(vm.Step{Text: "Making its disk"})
		if err := p.do(ctx, func(ctx context.Context) error { return p.driver.Create(ctx, id, spec, report) }); err != nil {
			return err
		}
		return cl.mark(ctx, id, stopped)
	})
}

func (b backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	patience, cancel := withPodWait(ctx) // The pod that Schedule got may have gone.
	defer cancel()
	cl, p, err := b.place(patience, id, spec, report)
	if err != nil {
		return nil, err
	}
	defer cl.release()
	if err := errors.Join(cl.noteBoot(ctx, spec.Resources), cl.mark(ctx, id, running)); err != nil {
		return nil, err
	}
	var started vm.Machine
	err = p.do(ctx, func(ctx context.Context) (err error) {
		started, err = p.driver.Start(ctx, id, spec, report)
		return err
	})
	if err == nil {
		b.probes.failed.Delete(b.traits.Name)
		return b.watch(p, started), nil
	}
	if errors.Is(err, vm.ErrCannotBoot) {
		b.probes.failed.Store(b.traits.Name, bootFailure{err, time.Now()})
	}
	if !errors.Is(err, vm.ErrUnreachable) && p.life.Err() == nil {
		if left, _ := cl.settle(context.WithoutCancel(ctx), id); left != nil { // The first error says more.
			left.Release()
		}
	}
	return nil, err
}

func (b backend) Adopt(ctx context.Context, id vm.ID) (vm.Machine, error) {
	cl, err := b.takeHolder(ctx, id)
	if errors.Is(err, errNoMachine) {
		return nil, vm.ErrStopped
	} else if err != nil {
		return nil, err
	}
	defer cl.release()
	return cl.settle(ctx, id)
}

// settle is Adopt. It brings the machine's label up to date, and deletes a pod that has nothing to run.
func (cl *claim) settle(ctx context.Context, id vm.ID) (vm.Machine, error) {
	object := cl.podNamed(cl.object.Name)
	hasPod := object != nil && object.Labels[runsLabel] == string(id)
	now, cause := cl.state(id), errDeleted
	if hasPod {
		found, err := cl.askPod(ctx, id)
		switch {
		case err == nil:
			return found, nil
		case errors.Is(err, vm.ErrStopped):
			now = stopped
		case errors.Is(err, vm.ErrSuspended):
			now = suspended
		case !errors.Is(err, errNoPod):
			return nil, err
		}
		cause = cl.endOf(object)
	}
	if now != running || !errors.Is(cause, vm.ErrEvicted) {
		cause = nil
	}
	// A pod that is ended saves its guest's memory if it has the time. Start boots one that has none.
	if now == running && cl.traits.SavesMemory && cause != nil {
		now = suspended
	} else if now == running {
		now = stopped
	}
	if err := cl.mark(ctx, id, now); err != nil {
		return nil, err
	}
	if hasPod || object != nil && cl.isLeftOver(object) {
		if err := cl.dropPod(ctx); err != nil && cause == nil { // An eviction is told only once, and the next start drops the pod.
			return nil, err
		}
	}
	notRunning := vm.ErrStopped
	if now == suspended {
		notRunning = vm.ErrSuspended
	}
	if cause != nil {
		return nil, evicted{notRunning, cause}
	}
	return nil, notRunning
}

// evicted is an error of Adopt that reads as its cause.
type evicted struct{ state, cause error }

func (e evicted) Error() string   { return e.cause.Error() }
func (e evicted) Unwrap() []error { return []error{e.state, e.cause} }

var errNoPod = errors.New("it has no pod that runs")

func (cl *claim) askPod(ctx context.Context, id vm.ID) (vm.Machine, error) {
	p, err := cl.runningPod(ctx)
	if err != nil {
		return nil, err
	} else if p == nil {
		return nil, errNoPod
	}
	var found vm.Machine
	err = p.do(ctx, func(ctx context.Context) (err error) {
		found, err = p.driver.Adopt(ctx, id)
		return err
	})
	if err == nil {
		return cl.watch(p, found), nil
	} else if p.life.Err() != nil && cl.ctx.Err() == nil {
		return nil, errNoPod
	}
	return nil, err
}

func (s suspender) Suspend(ctx context.Context, id vm.ID) error {
	cl, err := s.takeHolder(ctx, id)
	if err != nil {
		return err
	}
	defer cl.release()
	p, err := cl.runningPod(ctx)
	if err != nil {
		return err
	} else if p == nil {
		return errNoPod
	}
	if err := p.do(ctx, func(ctx context.Context) error { return p.driver.(vm.Suspender).Suspend(ctx, id) }); err != nil {
		return err
	}
	// It no longer runs, so this is no failure. The next Adopt or Start finds the pod.
	if ctx := context.WithoutCancel(ctx); cl.mark(ctx, id, suspended) == nil {
		_ = cl.dropPod(ctx)
	}
	return nil
}

// Copy keeps the copy on the original's claim, until it is started as another sandbox.
func (b backend) Copy(ctx context.Context, from, to vm.ID) (copied vm.Copied, err error) {
	cl, err := b.takeHolder(ctx, from)
	if err != nil {
		return copied, err
	}
	defer cl.release()
	if err := cl.mark(ctx, to, arriving); err != nil {
		return copied, err
	}
	if err := cl.inAnyPod(ctx, func(ctx context.Context, p *pod) (err error) {
		copied, err = p.driver.Copy(ctx, from, to)
		return err
	}); err != nil {
		return copied, err
	}
	if copied.HasMemory {
		return copied, cl.mark(ctx, to, suspended)
	}
	return copied, cl.mark(ctx, to, stopped)
}

// Frees starts no pod, so it knows only of a sandbox that runs.
func (b backend) Frees(ctx context.Context, machines []vm.ID) (frees []int64, err error) {
	if len(machines) == 0 {
		return nil, nil
	}
	holders, err := b.holders(ctx, machines[0])
	if err != nil {
		return nil, err
	}
	for _, holder := range holders {
		if p := b.stream(holder.Name); p != nil {
			err = p.do(ctx, func(ctx context.Context) (err error) {
				frees, err = p.driver.Frees(ctx, machines)
				return err
			})
			return frees, err
		}
	}
	return nil, errors.ErrUnsupported
}

func (b backend) Remove(ctx context.Context, id vm.ID) error {
	holders, err := b.holders(ctx, id)
	for _, holder := range holders {
		err = errors.Join(err, b.removeFrom(ctx, holder.Name, id))
	}
	return err
}

// removeFrom deletes the claim with its last machine. It starts no pod for any other.
func (b backend) removeFrom(ctx context.Context, name string, id vm.ID) error {
	cl, err := b.take(ctx, name)
	if errors.Is(err, errNoMachine) {
		return nil
	} else if err != nil {
		return err
	}
	defer cl.release()
	if wanted := cl.machines(func(s state) bool { return s != garbage }); len(wanted) == 0 || len(wanted) == 1 && wanted[0] == id {
		return cl.delete(ctx)
	}
	// Once the label has changed, nothing else would find the pod.
	if object := b.podNamed(name); object != nil && (object.Labels[runsLabel] == string(id) || cl.isLeftOver(object)) {
		if err := cl.dropPod(ctx); err != nil {
			return err
		}
	}
	if err := cl.mark(ctx, id, garbage); err != nil {
		return problem.New("cannot remove the machine from %s: %w", name, err)
	}
	if p := b.stream(name); p != nil && p.host.Trouble() == nil {
		_ = cl.sweep(ctx, p) // The claim's next pod tries again.
	}
	return nil
}
