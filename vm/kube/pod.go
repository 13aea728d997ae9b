package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cohort/vm"
	"cohort/vm/kube/inpod"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

const (
	// execWait is how long a pod that runs may take to answer.
	execWait = 45 * time.Second
	// goneWait is how long a call waits to see what it has deleted go.
	goneWait = 20 * time.Second
	// quietWait is how long a pod may take to start before the cluster is asked why.
	quietWait = 3 * time.Second
)

// withPodWait bounds a wait for a pod that the user may have no way to call off.
func withPodWait(ctx context.Context) (context.Context, context.CancelFunc) {
	const podWait = 10 * time.Minute
	return context.WithTimeoutCause(ctx, podWait, fmt.Errorf("no pod has started in %v", podWait))
}

// A pod is one that runs, with the stream to it.
type pod struct {
	*core.Pod
	host   *remote.Host
	driver driver
	life   context.Context // ends with the pod, and says why
	end    context.CancelCauseFunc

	// Whoever has its claim may change these.
	chores  int  // how many it has done
	checked bool // its isolation
}

// driver is all that the back end in any pod can do.
type driver interface {
	vm.Backend
	vm.Copier
	vm.Importer
	vm.Sharer
}

func (p *pod) runs() vm.ID { return vm.ID(p.Labels[runsLabel]) }

// do makes a call, which ends if the pod does.
func (p *pod) do(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(context.Cause(p.life)) })()
	err := call(ctx)
	if err != nil && p.life.Err() != nil {
		return context.Cause(p.life)
	}
	return err
}

// runningPod returns the claim's pod if that runs and answers, and nil if there is no such pod.
func (cl *claim) runningPod(ctx context.Context) (*pod, error) {
	p := cl.stream(cl.object.Name)
	if p == nil {
		return nil, nil
	}
	patience, cancel := context.WithTimeout(ctx, execWait)
	defer cancel()
	switch err := p.do(patience, p.host.KeepDialing); {
	case err == nil:
		return p, nil
	case p.life.Err() != nil && cl.ctx.Err() == nil:
		return nil, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, problem.New("%w", errors.Join(p.host.Trouble(), vm.ErrUnreachable)).Hint("`cohort doctor --host %s` checks the right to exec, and the nodes", cl.Cluster.Name())
}

// stream returns the pod with the name, if it runs. It does not connect.
func (b backend) stream(name string) *pod {
	b.mu.Lock()
	defer b.mu.Unlock()
	object := b.pods[name]
	if b.streams[name] != nil || object == nil || !isRunning(object) {
		return b.streams[name]
	}
	p := &pod{Pod: object}
	p.life, p.end = context.WithCancelCause(b.ctx)
	p.host = remote.NewHost(p.life, remote.Options{
		Name: b.Cluster.Name(), Images: b.options.Images,
		Exec: func(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
			if err := b.KeepDialing(ctx); err != nil { // The watch tries for all the pods.
				return err
			}
			return b.current().exec(ctx, name, inpod.Command("serve", b.traits.Name), stdin, stdout, stderr)
		},
	})
	p.driver = p.host.Backend(b.traits).(driver)
	b.streams[name] = p
	b.background(func() {
		<-p.life.Done()
		p.host.Close()
	})
	return p
}

// startPod gives the claim a new pod, and waits until that answers. After an error it has none.
func (cl *claim) startPod(ctx context.Context, plan podPlan, report vm.Progress) (p *pod, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, cl.dropPod(context.WithoutCancel(ctx)))
		}
	}()
	// Two pods must never have one disk. The name that they share sees to that, even on a node that is cut off.
	if err := cl.dropPod(ctx); err != nil {
		return nil, err
	}
	wait := waiting{report: report}
	if cl.podNamed(cl.object.Name) != nil {
		wait.say("its last pod has yet to end")
	}
	if err := cl.await(ctx, func() bool { return cl.pods[cl.object.Name] == nil }); err != nil {
		return nil, wait.explain(err)
	}
	report(vm.Step{Text: "Starting a pod"})
	if err := cl.createPatiently(ctx, policies, newPolicy(cl.object), new(networking.NetworkPolicy), report); err != nil {
		return nil, err
	}
	made := new(core.Pod)
	if err := cl.createPatiently(ctx, pods, cl.newPod(cl.object, plan), made, report); err != nil {
		return nil, err
	}
	if err := cl.awaitRunning(ctx, made, report); err != nil {
		// The watch may not have shown it yet.
		return nil, errors.Join(err, cl.current().delete(context.WithoutCancel(ctx), pods, made))
	}
	if p, err = cl.runningPod(ctx); err != nil {
		return nil, err
	} else if p == nil {
		return nil, cl.endOf(made)
	}
	return p, cl.sweep(ctx, p)
}

// awaitRunning reports the cluster's reasons for as long as a pod waits.
func (c *Cluster) awaitRunning(ctx context.Context, made *core.Pod, report vm.Progress) error {
	wait, latest := waiting{report: report}, made
	for pause := quietWait; !isRunning(latest); {
		if err := whyEnded(latest); err != nil {
			return err
		}
		known := c.podNamed(made.Name)
		if known != nil && known.UID == made.UID && known != latest {
			latest = known
			continue
		}
		wait.say(whyWaits(latest))
		quiet, cancel := context.WithTimeout(ctx, pause)
		err := c.await(quiet, func() bool { return c.pods[made.Name] != known })
		cancel()
		switch {
		case ctx.Err() != nil || c.ctx.Err() != nil:
			return wait.explain(errors.Join(context.Cause(ctx), context.Cause(c.ctx)))
		case err == nil:
		case known == nil && apierrors.IsNotFound(c.current().get(ctx, pods, made.Name, nil)):
			return errDeleted
		case whyWaits(latest) != "":
			wait.warn(obstacleIn(whyWaits(latest)), whyWaits(latest))
		default:
			pause = min(2*pause, maxPause)
			if event := c.current().latestEvent(ctx, latest); event.Type == core.EventTypeWarning {
				wait.warn(vm.OtherObstacle, event.Message)
			} else {
				wait.say(event.Message)
			}
		}
	}
	return nil
}

// endOf says why a pod does not run.
func (c *Cluster) endOf(object *core.Pod) error {
	if now := c.podNamed(object.Name); now != nil && now.UID == object.UID && whyEnded(now) != nil {
		return whyEnded(now)
	}
	return errDeleted
}

// sweep deletes the machines that were removed while the claim had no pod.
func (cl *claim) sweep(ctx context.Context, p *pod) error {
	for _, id := range cl.machines(func(s state) bool { return s == garbage }) {
		if err := p.do(ctx, func(ctx context.Context) error { return p.driver.Remove(ctx, id) }); err != nil {
			return fmt.Errorf("cannot delete the unused machine %s: %w", id, err)
		}
		if err := cl.mark(ctx, id, ""); err != nil {
			return err
		}
	}
	return nil
}

var errSwitchedOff = errors.New("it was switched off")

// dropPod deletes the claim's pod, if it has one, and gives that a moment to go.
func (cl *claim) dropPod(ctx context.Context) error {
	object := cl.podNamed(cl.object.Name)
	if object == nil || object.DeletionTimestamp != nil {
		return nil
	}
	cl.edit(func() { cl.noteEnd(object, errSwitchedOff) })
	if err := cl.current().delete(ctx, pods, object); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, goneWait)
	defer cancel()
	_ = cl.await(ctx, func() bool { return cl.pods[object.Name] == nil }) // The next pod waits for it.
	return nil
}
