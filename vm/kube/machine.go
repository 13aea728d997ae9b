package kube

import (
	"context"
	"errors"
	"io"

	"cohort/vm"
)

// remoteMachine is all that a machine in a pod can do.
type remoteMachine interface {
	vm.Machine
	vm.Guarded
	vm.Explained
}

// machine is one that runs in a pod. It also ends when the pod does, which the pod cannot say itself.
type machine struct {
	remoteMachine
	backend backend
	pod     *pod
	done    chan struct{}
	release context.CancelFunc
}

func (b backend) watch(p *pod, inPod vm.Machine) *machine {
	m := &machine{remoteMachine: inPod.(remoteMachine), backend: b, pod: p, done: make(chan struct{})}
	var watching context.Context
	watching, m.release = context.WithCancel(b.ctx)
	go func() {
		select {
		case <-inPod.Done():
		case <-p.life.Done():
		case <-watching.Done():
		}
		if watching.Err() == nil { // A Cluster that is closed says nothing of its machines.
			close(m.done)
		}
	}()
	return m
}

func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Release() {
	m.release()
	m.remoteMachine.Release()
}

// Cause implements vm.Explained.
func (m *machine) Cause() error {
	if cause := context.Cause(m.pod.life); cause != nil && !errors.Is(cause, errSwitchedOff) && m.backend.ctx.Err() == nil {
		return cause
	}
	return m.remoteMachine.Cause()
}

func (m *machine) Dial(ctx context.Context) (stream io.ReadWriteCloser, err error) {
	err = m.pod.do(ctx, func(ctx context.Context) (err error) {
		stream, err = m.remoteMachine.Dial(ctx)
		return err
	})
	return stream, err
}

// Kill also deletes the pod.
func (m *machine) Kill() error {
	ctx := m.backend.ctx
	if m.pod.life.Err() != nil {
		return nil // The next Adopt says why.
	}
	if err := m.backend.Trouble(); err != nil {
		return err
	}
	if err := m.remoteMachine.Kill(); err != nil && m.pod.life.Err() == nil {
		return err
	}
	cl, err := m.backend.take(ctx, m.pod.Name)
	if errors.Is(err, errNoMachine) {
		return nil
	} else if err != nil {
		return err
	}
	defer cl.release()
	if m.pod.life.Err() != nil {
		return nil
	}
	later, err := cl.settle(ctx, m.pod.runs())
	if err == nil { // It has been started again in the same pod.
		later.Release()
	} else if !errors.Is(err, vm.ErrStopped) && !errors.Is(err, vm.ErrSuspended) {
		return err
	}
	return nil
}
