package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cohort/vm"
	"cohort/vm/problem"
)

// A state is what a claim's label says of one of its machines.
type state string

const (
	arriving  state = "arriving" // It is being made, or a crash has cut that short.
	stopped   state = "stopped"
	suspended state = "suspended"
	running   state = "running" // If it has no pod, the cluster has ended that.
	garbage   state = "garbage" // The claim's next pod deletes it.
)

// These annotations hold the most that any of a claim's machines has booted with. Saved memory keeps its size.
const cpusNote, memoryNote = "cohort/cpus", "cohort/memory"

// A claim is a sandbox's volume claim, which one call has to itself until it calls release.
type claim struct {
	backend
	object *core.PersistentVolumeClaim
}

func stateIn(object *core.PersistentVolumeClaim, id vm.ID) state {
	return state(object.Labels[machinePrefix+string(id)])
}

func (s state) isWhole() bool { return s == stopped || s == suspended || s == running }

// isGone holds for a claim that is being deleted, once it has no pod. Until then the user can still get their work out.
func (c *Cluster) isGone(object core.PersistentVolumeClaim) bool {
	return object.DeletionTimestamp != nil && c.podNamed(object.Name) == nil
}

// findClaims lists those of the owner's claims that have the labels.
func (b backend) findClaims(ctx context.Context, labels string) ([]core.PersistentVolumeClaim, error) {
	a, err := b.reach(ctx)
	if err != nil {
		return nil, err
	}
	var list core.PersistentVolumeClaimList
	err = a.list(ctx, claims, fmt.Sprintf("%s,%s=%s,%s", b.owned(), backendLabel, b.traits.Name, labels), &list)
	return slices.DeleteFunc(list.Items, b.isGone), err
}

// holders lists the claims that have a machine, or a part of it. There are two while it moves.
func (b backend) holders(ctx context.Context, id vm.ID) ([]core.PersistentVolumeClaim, error) {
	return b.findClaims(ctx, fmt.Sprintf("%s%s in (%s,%s,%s,%s)", machinePrefix, id, arriving, stopped, suspended, running))
}

var errNoMachine = problem.New("the cluster has no machine for it").Hint("Its volume claim was deleted, or the context names another cluster now")

// takeHolder returns the claim that has the whole machine, or errNoMachine.
func (b backend) takeHolder(ctx context.Context, id vm.ID) (*claim, error) {
	holders, err := b.holders(ctx, id)
	if err != nil {
		return nil, err
	}
	// Of two whole ones, neither has run since the move.
	for _, holder := range holders {
		if stateIn(&holder, id).isWhole() {
			return b.take(ctx, holder.Name)
		}
	}
	return nil, errNoMachine
}

// take waits for its turn at a claim, and reads it again. It returns errNoMachine if that has gone.
func (b backend) take(ctx context.Context, name string) (*claim, error) {
	cl, err := b.reserve(ctx, name)
	if err != nil {
		return nil, err
	}
	err = b.current().get(ctx, claims, name, cl.object)
	if apierrors.IsNotFound(err) || err == nil && (b.isGone(*cl.object) || !b.owns(cl.object)) {
		err = errNoMachine
	}
	if err != nil {
		cl.release()
		return nil, err
	}
	return cl, nil
}

func (b backend) reserve(ctx context.Context, name string) (*claim, error) {
	cl := &claim{b, new(core.PersistentVolumeClaim)}
	cl.object.Name = name
	return cl, b.await(ctx, func() bool {
		free := !b.busy[name]
		b.busy[name] = true
		return free
	})
}

func (cl *claim) release() { cl.edit(func() { delete(cl.busy, cl.object.Name) }) }

// takeHome returns the claim of the sandbox that a machine is for, and makes it if there is none.
func (b backend) takeHome(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (*claim, error) {
	homes, err := b.findClaims(ctx, sandboxLabel+"="+sandboxOf(id, spec))
	if err != nil {
		return nil, err
	}
	// An earlier sandbox of the same name may have left one, for a snapshot that is another's.
	at := slices.IndexFunc(homes, func(o core.PersistentVolumeClaim) bool { return stateIn(&o, id) != "" })
	if at < 0 {
		at = slices.IndexFunc(homes, func(o core.PersistentVolumeClaim) bool {
			return hasTimer(&o) == spec.ThrowAway && o.DeletionTimestamp == nil
		})
	}
	if at >= 0 {
		cl, err := b.take(ctx, homes[at].Name)
		if err == nil {
			cl.grow(ctx, spec.Resources, report)
		}
		if !errors.Is(err, errNoMachine) {
			return cl, err
		}
	}
	cl, err := b.reserve(ctx, fmt.Sprintf("cohort-%s-%s", sandboxOf(id, spec), vm.NewID()[:8]))
	if err != nil {
		return nil, err
	}
	if err := cl.create(ctx, id, spec, report); err != nil {
		cl.release()
		return nil, err
	}
	return cl, nil
}

func (cl *claim) create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (err error) {
	wanted := cl.newClaim(cl.object.Name, id, spec)
	if spec.ThrowAway {
		if err := cl.startTimer(ctx, wanted, report); err != nil {
			return err
		}
	}
	if err := cl.createPatiently(ctx, claims, wanted, cl.object, report); err != nil {
		return errors.Join(err, cl.deleteTimer(context.WithoutCancel(ctx), wanted))
	}
	return nil
}

func (cl *claim) state(id vm.ID) state { return stateIn(cl.object, id) }

// machines lists those whose state fits.
func (cl *claim) machines(fits func(state) bool) (ids []vm.ID) {
	for key, value := range cl.object.Labels {
		if id, isMachine := strings.CutPrefix(key, machinePrefix); isMachine && fits(state(value)) {
			ids = append(ids, vm.ID(id))
		}
	}
	return ids
}

// mark records a machine's state. With none, the claim forgets the machine.
func (cl *claim) mark(ctx context.Context, id vm.ID, s state) error {
	var value any
	if s == cl.state(id) {
		return nil
	} else if s != "" {
		value = s
	}
	return cl.patch(ctx, fields{"labels": fields{machinePrefix + string(id): value}}, nil)
}

func (cl *claim) patch(ctx context.Context, metadata, spec fields) error {
	patched := new(core.PersistentVolumeClaim)
	err := cl.current().patch(ctx, claims, cl.object, metadata, spec, patched)
	if err == nil {
		cl.object = patched
	}
	return err
}

// largestBoot is at least the size.
func largestBoot(object *core.PersistentVolumeClaim, size vm.Resources) vm.Resources {
	cpus, _ := strconv.Atoi(object.Annotations[cpusNote]) // A new claim has none.
	memory, _ := strconv.ParseInt(object.Annotations[memoryNote], 10, 64)
	size.CPUs, size.MemoryBytes = max(size.CPUs, cpus), max(size.MemoryBytes, memory)
	return size
}

func (cl *claim) noteBoot(ctx context.Context, size vm.Resources) error {
	if size = largestBoot(cl.object, size); largestBoot(cl.object, vm.Resources{DiskBytes: size.DiskBytes}) == size {
		return nil
	}
	return cl.patch(ctx, fields{"annotations": fields{cpusNote: fmt.Sprint(size.CPUs), memoryNote: fmt.Sprint(size.MemoryBytes)}}, nil)
}

// grow asks for the room that the sandbox's settings now need. Not every storage class gives it.
func (cl *claim) grow(ctx context.Context, size vm.Resources, report vm.Progress) {
	has, wanted := cl.object.Spec.Resources.Requests.Storage(), cl.claimSize(size)
	if has.Cmp(wanted) >= 0 {
		return
	}
	if err := cl.patch(ctx, fields{}, fields{"resources": fields{"requests": fields{"storage": wanted.String()}}}); err != nil {
		report(vm.Step{Warning: true, Routine: true, Text: fmt.Sprintf("Its volume stays at %s, and the sandbox is paused if that fills: %v", has, err)})
	}
}

// delete leaves nothing of the sandbox in the cluster.
func (cl *claim) delete(ctx context.Context) error {
	if err := cl.dropPod(ctx); err != nil {
		return err
	}
	// The claim is what the next daemon would find, so it goes last. A timer takes the claim with it.
	var policy networking.NetworkPolicy
	err := cl.current().get(ctx, policies, cl.object.Name, &policy)
	if apierrors.IsNotFound(err) {
		err = nil
	} else if err == nil && cl.owns(&policy) && cl.podNamed(cl.object.Name) == nil { // Else the cluster deletes it, after the claim.
		err = cl.current().delete(ctx, policies, &policy)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(cl.deleteTimer(ctx, cl.object), cl.current().delete(ctx, claims, cl.object)); err != nil {
		return err
	}
	// The claim counts against a quota until the cluster has let go of it.
	ctx, cancel := context.WithTimeout(ctx, goneWait)
	defer cancel()
	for cl.current().get(ctx, claims, cl.object.Name, nil) == nil {
		_ = vm.Sleep(ctx, minPause/2) // The next request sees its error.
	}
	return nil
}
