package remote

import (
	"context"
	"errors"
	"slices"
	"sync"

	"cohort/vm"
	"cohort/vm/problem"
)

func (x *exchange) answer(call string) (result reply, err error) {
	switch call {
	case callBuild:
		return reply{Text: Digest(x.Binaries)}, nil
	case callRegistries:
		img, err := x.Images.Default(x.ctx, x.report)
		return reply{Registries: img.Registries}, err
	case callFindImage:
		result.Text, _ = x.Images.Find(x.Name)
		return result, nil
	case callPutImage:
		result.Text, err = x.Images.Receive(x.ctx, x.Name, func(dir string) error { return unpack(x.raw, dir) }, x.report)
		return result, err
	case callPutVolume:
		return result, x.volumes.receive(x.Name, x.raw)
	}
	at := slices.IndexFunc(x.Backends, func(b vm.Backend) bool { return b.Name() == x.Backend })
	if at < 0 {
		return result, problem.New("its Cohort has no back end %q", x.Backend).Hint("Install the same version on both machines")
	}
	backend := x.Backends[at]
	switch call {
	case callProbe:
		result.Isolation, err = backend.Probe(vm.WithProgress(x.ctx, x.report))
		return result, err
	case callFrees:
		if sharer, shares := backend.(vm.Sharer); shares {
			result.Frees, err = sharer.Frees(x.ctx, x.Machines)
		}
		return result, err
	case callDial, callAwaitEnd, callConsole, callKill, callShortage, callInstruct:
		machine, err := x.running(backend)
		if err != nil {
			return result, err
		}
		return x.askMachine(call, machine)
	}
	defer x.lockMachine(x.ID)()
	return x.askBackend(call, backend)
}

// askBackend finishes what changes a machine even if the connection breaks, as a
// machine that is half resumed has lost its memory. Only Create and Import hold nothing yet.
func (x *exchange) askBackend(call string, backend vm.Backend) (result reply, err error) {
	ctx := context.WithoutCancel(x.ctx)
	suspender, suspends := backend.(vm.Suspender)
	copier, copies := backend.(vm.Copier)
	importer, imports := backend.(vm.Importer)
	switch {
	case call == callCreate:
		err = backend.Create(x.ctx, x.ID, x.volumes.locate(x.Spec), x.report)
	case call == callUseVolumes:
		result.Lacks, err = x.volumes.use(x.ID, x.Spec.Volumes)
	case call == callStart:
		machine, err := backend.Start(ctx, x.ID, x.volumes.locate(x.Spec), x.report)
		if err != nil {
			return result, err
		}
		x.keepMachine(x.ID, machine)
		result.Isolation = machine.Isolation()
	case call == callAdopt:
		machine, err := x.adopt(backend)
		if err != nil {
			return result, err
		}
		result.Isolation = machine.Isolation()
	case call == callSuspend && suspends:
		err = suspender.Suspend(ctx, x.ID)
	case call == callCopy && copies && x.To != x.ID:
		defer x.lockMachine(x.To)()
		if result.Copied, err = copier.Copy(ctx, x.ID, x.To); err == nil {
			err = x.volumes.inherit(x.ID, x.To)
		}
	case call == callImport && imports:
		err = importer.Import(x.ctx, x.Name, x.ID, x.Spec)
	case call == callRemove:
		if err = backend.Remove(ctx, x.ID); err == nil {
			_, err = x.volumes.use(x.ID, nil)
		}
	default:
		err = problem.New("its Cohort cannot %s a %s machine", call, x.Backend).Hint("Install the same version on both machines")
	}
	return result, err
}

func (x *exchange) askMachine(call string, machine vm.Machine) (result reply, err error) {
	guarded, isGuarded := machine.(vm.Guarded)
	switch call {
	case callShortage, callInstruct:
		if !isGuarded {
			return result, errors.ErrUnsupported
		} else if call == callInstruct {
			return result, guarded.Instruct(x.ctx, x.Order)
		}
		result.Shortage, err = guarded.NextShortage(x.ctx, x.Shortage)
		return result, err
	case callDial:
		x.relay, err = machine.Dial(x.ctx)
		return result, err
	case callKill:
		err = machine.Kill()
	case callAwaitEnd:
		select {
		case <-machine.Done():
		case <-x.ctx.Done():
			return result, x.ctx.Err()
		}
	}
	return reply{Text: machine.Console(), Cause: problem.ToWire(vm.CauseOf(machine))}, err
}

// lockMachine keeps calls about one machine from overlapping, as vm.Backend asks.
func (s *server) lockMachine(id vm.ID) (done func()) {
	s.mu.Lock()
	if s.machineLocks[id] == nil {
		s.machineLocks[id] = new(sync.Mutex)
	}
	lock := s.machineLocks[id]
	s.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

// running returns the machine. One that is kept needs no lock, since a link is dialled again during a copy.
func (x *exchange) running(backend vm.Backend) (vm.Machine, error) {
	if machine := x.keptMachine(); machine != nil {
		return machine, nil
	}
	defer x.lockMachine(x.ID)()
	return x.adopt(backend)
}

func (x *exchange) keptMachine() vm.Machine {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.machines[x.ID]
}

// adopt always asks the back end, as a machine that is held may have just ended.
func (x *exchange) adopt(backend vm.Backend) (vm.Machine, error) {
	machine, err := backend.Adopt(context.WithoutCancel(x.ctx), x.ID)
	if err != nil {
		return nil, err
	}
	if kept := x.keptMachine(); kept != nil {
		machine.Release()
		return kept, nil
	}
	x.keepMachine(x.ID, machine)
	return machine, nil
}

// keepMachine keeps a machine until it or the server ends.
func (s *server) keepMachine(id vm.ID, machine vm.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machines[id] = machine
	s.keepers.Go(func() {
		defer machine.Release()
		select {
		case <-machine.Done():
		case <-s.ctx.Done():
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.machines[id] == machine {
			delete(s.machines, id)
		}
	})
}
