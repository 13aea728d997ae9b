package kube

import (
	"context"
	"errors"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cohort/vm"
)

// A throw-away claim and its pods belong to a timer, which is a Job that runs no pod. Its owner
// keeps moving its deadline. Once that has passed, the cluster's own controllers delete it all.

// ownersOf tells an object's timer, if it has one, from the owners that a webhook has given it.
func ownersOf(object meta.Object) (timer, others []meta.OwnerReference) {
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == "Job" && owner.Name == object.GetName() {
			timer = append(timer, owner)
		} else {
			others = append(others, owner)
		}
	}
	return timer, others
}

func hasTimer(claim *core.PersistentVolumeClaim) bool {
	timer, _ := ownersOf(claim)
	return timer != nil
}

// withoutTimer is the patch that frees an object of its timer.
func withoutTimer(object meta.Object) fields {
	_, others := ownersOf(object)
	return fields{"ownerReferences": others}
}

// startTimer makes the timer for a claim that is about to be made.
func (b backend) startTimer(ctx context.Context, claim *core.PersistentVolumeClaim, report vm.Progress) error {
	installed, err := b.installed()
	if err != nil {
		return err
	}
	// A Job must have a pod to show, and policies judge that too.
	never := b.newPod(claim, podPlan{image: installed.Repository, size: choreSize})
	lasts, timer := b.options.Settings().abandonAfter(), new(batch.Job)
	if err := b.createPatiently(ctx, jobs, &batch.Job{ObjectMeta: partOf(claim), Spec: batch.JobSpec{
		Parallelism: new(int32(0)), Completions: new(int32(1)), ActiveDeadlineSeconds: new(int64(lasts.Seconds())), TTLSecondsAfterFinished: new(int32(0)),
		Template: core.PodTemplateSpec{Spec: never.Spec},
	}}, timer, report); err != nil {
		return err
	}
	claim.OwnerReferences = []meta.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: timer.Name, UID: timer.UID}}
	b.edit(func() {
		winding, stop := context.WithCancel(b.ctx)
		b.timers[timer.Name] = stop
		b.background(func() { b.keepWinding(winding, timer, lasts) })
	})
	return nil
}

func (c *Cluster) keepWinding(ctx context.Context, timer *batch.Job, lasts time.Duration) {
	began := time.Now().Round(0) // The deadline also nears while this machine sleeps.
	for vm.Sleep(ctx, min(lasts/4, time.Minute)) == nil {
		deadline := fields{"activeDeadlineSeconds": int64((time.Since(began) + lasts).Seconds())}
		if err := c.current().patch(ctx, jobs, timer, fields{}, deadline, nil); apierrors.IsNotFound(err) {
			return
		}
	}
}

func (c *Cluster) deleteTimer(ctx context.Context, claim *core.PersistentVolumeClaim) error {
	timer, _ := ownersOf(claim)
	if timer == nil {
		return nil
	}
	c.edit(func() {
		if stop := c.timers[claim.Name]; stop != nil {
			stop()
			delete(c.timers, claim.Name)
		}
	})
	return c.current().delete(ctx, jobs, &meta.ObjectMeta{Name: timer[0].Name, UID: timer[0].UID})
}

// Keep implements vm.Expirer.
func (b backend) Keep(ctx context.Context, id vm.ID) error {
	cl, err := b.takeHolder(ctx, id)
	if err != nil {
		return err
	}
	defer cl.release()
	before := cl.object
	if !hasTimer(before) {
		return nil
	}
	if pod := b.podNamed(before.Name); pod != nil {
		if err := b.current().patch(ctx, pods, pod, withoutTimer(pod), nil, nil); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := cl.patch(ctx, withoutTimer(before), nil); err != nil {
		return err
	}
	if err := b.deleteTimer(ctx, before); !errors.Is(err, vm.ErrUnreachable) { // Then it runs out, and takes nothing with it.
		return err
	}
	return nil
}
