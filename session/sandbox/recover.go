package sandbox

import (
	"errors"

	"cohort/store"
)

// Load reads the stored sandboxes. They count as stopped until Adopt.
func (s *Sandboxes) Load() error {
	s.byName = map[string]*Sandbox{}
	var records []store.Sandbox
	if err := s.DB.View(func(tx *store.Tx) (err error) {
		records, err = store.Sandboxes.List(tx, "")
		return err
	}); err != nil {
		return err
	}
	for _, record := range records {
		backend, backendErr := s.Hosts.Backend(record.Host, record.Backend)
		p, err := s.Projects.Stored(record.Project)
		if err := errors.Join(backendErr, err); err != nil {
			return err
		}
		s.insert(s.newSandbox(Draft{Record: record, Project: p, Backend: backend}))
	}
	return nil
}

// CollectGarbage deletes the machines that the last daemon left half made or half deleted.
func (s *Sandboxes) CollectGarbage() error {
	var garbage []store.Machine
	err := s.DB.View(func(tx *store.Tx) (err error) {
		garbage, err = store.Garbage.List(tx, "")
		return err
	})
	for _, machine := range garbage {
		if machine.Host == "" {
			s.collect(machine)
		} else {
			s.Work.Go(func() { s.collect(machine) })
		}
	}
	return err
}

// Adopt finds out which sandboxes run, and goes on to catch up with them in the background.
func (s *Sandboxes) Adopt() {
	for _, sb := range s.All() {
		s.Events.Report(sb.Name, sb.operateWithoutHost(s.Work.Context(), (*Operation).adopt))
	}
}

// adopt never waits for another host.
func (op *Operation) adopt() error {
	sb := op.Sandbox
	// The command that a throw-away sandbox was made for has ended with the last daemon.
	switch elsewhere := sb.record.Host != ""; {
	case sb.record.ThrowAway && elsewhere:
		sb.inBackground(func(op *Operation) { op.report(op.remove()) })
		return nil
	case sb.record.ThrowAway:
		return op.remove()
	case elsewhere && sb.record.Machine != "":
		op.enter(life{phase: PhaseUnknown}, "its host has yet to be asked")
		op.rejoinLater()
		return nil
	}
	if err := op.askBackend(); err != nil {
		return err
	}
	if !sb.phase.Runs() {
		return op.all.Parts.Access.Lapse(sb)
	}
	sb.Wake()
	return nil
}

// Release lets go of the machines, which run on. Call it once Work has been closed.
func (s *Sandboxes) Release() {
	for _, sb := range s.Where(func(sb *Sandbox) bool { return sb.Phase().Runs() }) {
		(&Operation{Sandbox: sb, all: s}).Disconnect(errClosed.Error())
		sb.machine.Release()
	}
}
