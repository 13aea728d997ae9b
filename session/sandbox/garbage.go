package sandbox

import (
	"context"
	"errors"
	"time"

	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A machine is garbage from before its first file exists until the transaction
// that gives it an owner, and again from the transaction that takes its owner
// away. So a crash at any step leaves nothing that the next daemon cannot name.

// machineWithID names a machine on the sandbox's back end.
func (op *Operation) machineWithID(id vm.ID) store.Machine {
	return store.Machine{Backend: op.Sandbox.backend.Name, ID: id, Host: op.Sandbox.record.Host}
}

// reserveMachine stores a new id as garbage.
func (op *Operation) reserveMachine() (store.Machine, error) {
	machine := op.machineWithID(vm.NewID())
	err := op.all.DB.Update(func(tx *store.Tx) error { return discard(tx, machine) })
	fault.Point("machine-reserved")
	return machine, err
}

func discard(tx *store.Tx, machine store.Machine) error {
	if machine.ID == "" {
		return nil
	}
	return store.Garbage.Put(tx, string(machine.ID), machine)
}

func keep(tx *store.Tx, id vm.ID) error { return store.Garbage.Delete(tx, string(id)) }

// collect deletes those of the machines that are garbage. Whoever reserves or
// discards a machine calls it afterwards, however things went.
func (s *Sandboxes) collect(machines ...store.Machine) {
	for _, machine := range machines {
		if err := s.collectOne(machine); err != nil {
			s.Events.Report("", problem.New("cannot delete the unused machine %s: %w", machine.ID, err).Hint("The next daemon will try again"))
		}
	}
}

// collectWait is enough to delete a small machine, whose space is then free when the command ends.
const collectWait = 100 * time.Millisecond

// collectBehind is collect that goes on in the background if it takes long.
func (s *Sandboxes) collectBehind(machines ...store.Machine) {
	done := make(chan struct{})
	if !s.Work.Go(func() { defer close(done); s.collect(machines...) }) {
		s.collect(machines...)
		return
	}
	select {
	case <-done:
	case <-time.After(collectWait):
	}
}

func (s *Sandboxes) collectOne(machine store.Machine) error {
	var isGarbage bool
	err := s.DB.View(func(tx *store.Tx) (err error) {
		_, isGarbage, err = store.Garbage.Get(tx, string(machine.ID))
		return err
	})
	if !isGarbage {
		return err
	}
	backend, backendErr := s.Hosts.Backend(machine.Host, machine.Backend)
	if err := errors.Join(err, backendErr); err != nil {
		return err
	}
	err = vm.ErrUnreachable // Nobody should wait for one more attempt to connect.
	if !outOfReach(backend) {
		err = errors.Join(backend.Driver.Remove(context.WithoutCancel(s.Work.Context()), machine.ID), s.Parts.Files.RemoveLedger(machine.ID))
	}
	if errors.Is(err, vm.ErrUnreachable) {
		// It is deleted once its host is reached for some other reason.
		s.Work.Go(func() {
			if backend.Host.WaitConnected(s.Work.Context()) == nil {
				s.collect(machine)
			}
		})
		return nil
	} else if err != nil {
		return err
	}
	fault.Point("machine-removed")
	return s.DB.Update(func(tx *store.Tx) error { return keep(tx, machine.ID) })
}
