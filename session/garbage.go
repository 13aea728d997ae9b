package session

import (
	"context"
	"errors"

	"cohort/session/workspace/ledger"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A machine is garbage from before its first file exists until the transaction
// that gives it an owner, and again from the transaction that takes its owner
// away. So a crash at any step leaves nothing that the next daemon cannot name.

// newMachine reserves an id, as garbage.
func (m *Manager) newMachine(backend backends.Backend) (store.Machine, error) {
	machine := store.Machine{Backend: backend.Name, ID: vm.NewID(), Host: backend.HostName()}
	err := m.db.Update(func(tx *store.Tx) error { return discard(tx, machine) })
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
func (m *Manager) collect(machines ...store.Machine) {
	for _, machine := range machines {
		if err := m.collectOne(machine); errors.Is(err, vm.ErrUnreachable) {
			m.collectLater(machine)
		} else if err != nil {
			m.Events.Report("", problem.New("cannot delete the unused machine %s: %w", machine.ID, err).Hint("The next daemon will try again"))
		}
	}
}

func (m *Manager) collectOne(machine store.Machine) error {
	var isGarbage bool
	err := m.db.View(func(tx *store.Tx) (err error) {
		_, isGarbage, err = store.Garbage.Get(tx, string(machine.ID))
		return err
	})
	if !isGarbage {
		return err
	}
	backend, backendErr := m.Hosts.Backend(machine.Host, machine.Backend)
	if err := errors.Join(err, backendErr); err != nil {
		return err
	}
	if host := backend.Host; host != nil && host.Trouble() != nil {
		return vm.ErrUnreachable // Nobody should wait for one more attempt.
	}
	if err := errors.Join(backend.Driver.Remove(context.WithoutCancel(m.ctx), machine.ID), ledger.Remove(m.ledger(machine.ID))); err != nil {
		return err
	}
	fault.Point("machine-removed")
	return m.db.Update(func(tx *store.Tx) error { return keep(tx, machine.ID) })
}
