package kube

import (
	"context"
	"fmt"
	"time"

	core "k8s.io/api/core/v1"

	"cohort/vm"
)

const (
	// choreWait bounds the wait for a pod that the user has no way to call off.
	choreWait = 10 * time.Minute
	// choreLingers lets one pod make all the forks of a sandbox that is stopped.
	choreLingers = 3 * time.Second
)

// startChore starts a small pod that runs no guest. It still has the back end's runtime, as it reads a guest's files.
func (cl *claim) startChore(ctx context.Context, source string, report vm.Progress) (*pod, error) {
	plan, err := cl.planFor(ctx, "", vm.Spec{Resources: choreSize}, nil, report)
	if err != nil {
		return nil, err
	}
	plan.source = source // It asks for KVM too, or its new volume might be made where no node has that.
	return cl.startPod(ctx, plan, report)
}

// inAnyPod does work in the claim's pod, or in one that is started for it.
func (cl *claim) inAnyPod(ctx context.Context, work func(context.Context, *pod) error) error {
	p, err := cl.runningPod(ctx)
	if err == nil && p == nil {
		patience, cancel := context.WithTimeoutCause(ctx, choreWait, fmt.Errorf("no pod has started in %v", choreWait))
		defer cancel()
		p, err = cl.startChore(patience, "", vm.ProgressOf(ctx))
	}
	if err != nil {
		return err
	}
	if p.runs() == "" {
		p.chores++
		defer cl.edit(func() {
			done := p.chores
			cl.background(func() { cl.dropIfIdle(p, done) })
		})
	}
	return p.do(ctx, func(ctx context.Context) error { return work(ctx, p) })
}

// dropIfIdle deletes a chore's pod that gets no other. If it fails, the pod ends by itself.
func (b backend) dropIfIdle(p *pod, chores int) {
	if vm.Sleep(p.life, choreLingers) != nil {
		return
	}
	if cl, err := b.take(p.life, p.Name); err == nil {
		defer cl.release()
		if p.chores == chores && p.life.Err() == nil {
			_ = cl.dropPod(b.ctx)
		}
	}
}

// isLeftOver reports whether the claim's pod is for a chore that an earlier daemon did not finish.
func (cl *claim) isLeftOver(object *core.Pod) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return object.Labels[runsLabel] == "" && cl.streams[object.Name] == nil
}
