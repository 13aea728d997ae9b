package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"cohort/vm"
)

const (
	// choreLingers lets one pod make all the forks of a sandbox that is stopped.
	choreLingers = 3 * time.Second
	// choreCPUs is the most that a chore may use. Under gVisor, one that has a single CPU is throttled for a quarter of its time.
	choreCPUs = 4
)

// startChore starts a small pod that runs no guest. It still has the back end's runtime, as it reads a guest's files.
func (cl *claim) startChore(ctx context.Context, source string, report vm.Progress) (*pod, error) {
	size := choreSize
	size.CPUs = min(largestBoot(cl.object, size).CPUs, choreCPUs) // Any quota that has let the sandbox run allows as many.
	plan, err := cl.planFor(ctx, "", vm.Spec{Resources: size}, nil, report)
	if err != nil {
		return nil, err
	}
	plan.source = source // It asks for KVM too, or its new volume might be made where no node has that.
	for {
		cl.edit(func() { plan.node = cl.nodeOf(source) })
		if p, err := cl.startBesideSource(ctx, plan, report); !errors.Is(err, errSourceMoved) {
			return p, err
		}
	}
}

var errSourceMoved = errors.New("the original has moved to another node")

// startBesideSource gives up on a pod that could wait for ever where the source has been.
func (cl *claim) startBesideSource(ctx context.Context, plan podPlan, report vm.Progress) (*pod, error) {
	var watcher sync.WaitGroup
	name := cl.object.Name
	defer watcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher.Go(func() {
		// A source that has only stopped can still be read where it was, and a start that is under way need not be wasted.
		moved := func() bool {
			now, own := cl.nodeOf(plan.source), cl.nodeOf(name)
			return now != plan.node && (own == "" || now != "" && now != own)
		}
		if cl.await(ctx, moved) == nil {
			cancel(errSourceMoved)
		}
	})
	return cl.startPod(ctx, plan, report)
}

// nodeOf is where a claim's pod is, or "". It needs c.mu.
func (c *Cluster) nodeOf(claim string) string {
	if pod := c.pods[claim]; pod != nil {
		return pod.Spec.NodeName
	}
	return ""
}

// inAnyPod does work in the claim's pod, or in one that is started for it.
func (cl *claim) inAnyPod(ctx context.Context, work func(context.Context, *pod) error) error {
	p, err := cl.runningPod(ctx)
	if err == nil && p == nil {
		patience, cancel := withPodWait(ctx)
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
