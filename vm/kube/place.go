package kube

import (
	"context"
	"errors"
	"fmt"

	core "k8s.io/api/core/v1"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/kube/inpod"
	"cohort/vm/problem"
)

// Schedule implements vm.Scheduler.
func (b backend) Schedule(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	cl, _, err := b.place(ctx, id, spec, report)
	if err == nil {
		cl.release()
	}
	return err
}

// inNewPod does work in the first pod of a machine that does not exist yet.
func (b backend) inNewPod(ctx context.Context, id vm.ID, spec vm.Spec, guest *image.Image, report vm.Progress, work func(*claim, *pod) error) error {
	plan, err := b.planFor(ctx, id, spec, guest, report)
	if err != nil {
		return err
	}
	cl, err := b.takeHome(ctx, id, spec, report)
	if err != nil {
		return err
	}
	defer cl.release()
	if err := cl.mark(ctx, id, arriving); err != nil {
		return err
	}
	p, err := cl.startSandboxPod(ctx, plan, report)
	if err != nil {
		return err
	}
	return work(cl, p)
}

// place returns the claim of the machine's sandbox, with the machine on it and a pod for it.
func (b backend) place(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (_ *claim, _ *pod, err error) {
	home, err := b.bringHome(ctx, id, spec, report)
	if err != nil {
		return nil, nil, err
	}
	cl, err := b.take(ctx, home)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			cl.release()
		}
	}()
	p, err := cl.runningPod(ctx)
	if err != nil || p != nil && p.runs() == id && p.checked {
		return cl, p, err
	}
	if cl.grow(ctx, spec.Resources, report); cl.state(id) == suspended {
		spec.Resources = largestBoot(cl.object, spec.Resources)
	}
	plan, err := b.planFor(ctx, id, spec, nil, report) // The claim has the guest's image.
	if err != nil {
		return nil, nil, err
	}
	p, err = cl.startSandboxPod(ctx, plan, report)
	return cl, p, err
}

// bringHome moves a fork from its original's claim to its own, and returns the name of that.
func (b backend) bringHome(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (home string, err error) {
	holders, err := b.holders(ctx, id)
	if err != nil {
		return "", err
	}
	var source *core.PersistentVolumeClaim
	for i, holder := range holders {
		if !stateIn(&holder, id).isWhole() {
			continue
		} else if holder.Labels[sandboxLabel] == sandboxOf(id, spec) {
			home = holder.Name
		} else {
			source = &holders[i]
		}
	}
	switch {
	case source == nil && home == "":
		return "", errNoMachine
	case source == nil:
		return home, nil
	case home == "":
		if home, err = b.copyHome(ctx, source, id, spec, report); err != nil {
			return "", err
		}
	}
	// This comes before it runs, so that of two whole ones neither is ever behind.
	return home, b.removeFrom(ctx, source.Name, id)
}

// copyHome uses a pod that mounts both claims, so that no disk crosses the exec stream, and the fork's own pod never sees another's.
func (b backend) copyHome(ctx context.Context, source *core.PersistentVolumeClaim, id vm.ID, spec vm.Spec, report vm.Progress) (home string, err error) {
	cl, err := b.takeHome(ctx, id, spec, report)
	if err != nil {
		return "", err
	}
	defer cl.release()
	if err := errors.Join(cl.mark(ctx, id, arriving), cl.noteBoot(ctx, largestBoot(source, vm.Resources{}))); err != nil {
		return "", err
	}
	p, err := cl.startChore(ctx, source.Name, report)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, cl.dropPod(context.WithoutCancel(ctx))) }()
	report(vm.Step{Text: "Copying its disk"})
	if err := p.do(ctx, func(ctx context.Context) error {
		if err := p.driver.Remove(ctx, id); err != nil { // An earlier try may have left a part.
			return err
		}
		return p.driver.Import(ctx, inpod.Machines(inpod.Source, b.traits.Name), id, spec)
	}); err != nil {
		return "", fmt.Errorf("cannot copy its disk: %w", err)
	}
	return cl.object.Name, cl.mark(ctx, id, stateIn(source, id))
}

// guestImage returns the image to put in a new sandbox's pod, if any, and what the pod calls it.
func (c *Cluster) guestImage(ctx context.Context, ref string, report vm.Progress) (*image.Image, string, error) {
	installed, err := c.installed()
	if err != nil {
		return nil, "", err
	}
	if canMake(installed.Arch) {
		img, err := c.options.Images.Get(ctx, ref, report)
		return &img, img.Ref(), err
	}
	if ref != "" || !installed.HasDefault { // A pod has no network to pull one with.
		return nil, "", problem.New("only linux-%s can make this sandbox's image for %s", installed.Arch, c.Name()).
			Hint("Run Cohort on such a machine, or leave `image` out and install a release's pod image: cohort host install %s --image FILE", c.Name())
	}
	return nil, "", nil
}

// planFor puts the guest's image and the agent in the pod's own image, which nodes cache.
func (b backend) planFor(ctx context.Context, id vm.ID, spec vm.Spec, guest *image.Image, report vm.Progress) (plan podPlan, err error) {
	plan.runs, plan.size = id, spec.Resources
	if plan.footing, err = b.footing(ctx); err != nil {
		return plan, err
	}
	var folders []string
	for _, volume := range spec.Volumes {
		if volume.Public {
			folders = append(folders, volume.Dir)
		}
	}
	plan.image, err = b.images.Image(ctx, guest, folders, report)
	return plan, err
}

// startSandboxPod returns a pod for the plan's machine, which an earlier try may have started. It refuses one that gives less isolation than Probe has said.
func (cl *claim) startSandboxPod(ctx context.Context, plan podPlan, report vm.Progress) (*pod, error) {
	p, err := cl.runningPod(ctx)
	if err == nil && (p == nil || p.runs() != plan.runs) {
		p, err = cl.startPod(ctx, plan, report)
	}
	if err != nil {
		return nil, err
	}
	err = p.do(ctx, func(ctx context.Context) error {
		found, err := p.driver.Probe(vm.WithProgress(ctx, report))
		if errors.Is(err, vm.ErrCannotBoot) { // Start tests it again.
			err = nil
		}
		if err == nil && (found.Tier < plan.isolation.Tier || found.Emulated && !plan.isolation.Emulated) {
			err = problem.New("its pod gives %s, and not %s, although the node %s offers %s", found, plan.isolation, p.Spec.NodeName, plan.kvm).
				Hint("The device plugin must give /dev/kvm to a user who is not root. `kvm = %q` under %s in your config.toml emulates instead", NoKVM, cl.section())
		}
		return err
	})
	if p.checked = err == nil; err != nil {
		return nil, errors.Join(err, cl.dropPod(context.WithoutCancel(ctx)))
	}
	return p, nil
}
