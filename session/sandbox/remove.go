package sandbox

import (
	"context"
	"errors"

	"cohort/session/events"
	"cohort/store"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// Remove destroys a sandbox with its snapshots, panes, leases and log. It works
// even if the sandbox's host is gone for good.
func (s *Sandboxes) Remove(ctx context.Context, name string) error {
	sb, err := s.Get(name)
	if err != nil {
		return err
	}
	s.interrupt(name, "removed")
	return sb.operateWithoutHost(ctx, (*Operation).remove)
}

// Discard removes a sandbox that was made for work which is over, unless it has gone already. It works after ctx has ended.
func (s *Sandboxes) Discard(ctx context.Context, sb *Sandbox) error {
	if sb.Phase() == PhaseRemoved {
		return nil
	}
	return s.Remove(context.WithoutCancel(ctx), sb.Name)
}

func (op *Operation) remove() (err error) {
	defer op.announce("remove", "")(&err)
	sb, s := op.Sandbox, op.all
	op.Step("Removing")
	s.Events.DismissWhere(func(n events.Notice) bool { return n.Sandbox == sb.Name })
	if host := sb.backend.Host; host != nil && host.Reach(op.ctx) != nil {
		op.Warn("%s is out of reach, so what %s has there is deleted at the next connection", host.Name(), sb.Name)
	}
	machines := []store.Machine{op.machineWithID(sb.record.Machine)}
	err = s.DB.Update(func(tx *store.Tx) error {
		snapshots, err := store.Snapshots.List(tx, store.SnapshotKey(sb.Name, ""))
		for _, snapshot := range snapshots {
			machines = append(machines, op.machineWithID(snapshot.Machine))
			err = errors.Join(err, op.deleteSnapshot(tx, snapshot))
		}
		return errors.Join(err, discard(tx, machines[0]), op.storePanes(tx, nil), op.rememberName(tx), store.Sandboxes.Delete(tx, sb.Name))
	})
	if err != nil {
		return problem.New("cannot remove %s: %w", sb.Name, err).Hint("Nothing was changed. Check that there is room in %s", s.Home.State)
	}
	fault.Point("remove-committed")
	op.powerOff("it is being removed")
	if sb.record.ThrowAway {
		s.collect(machines...) // A script that has run it may count on finding nothing left.
	} else {
		s.collectBehind(machines...)
	}
	op.forget()
	return nil
}

// forget takes a sandbox that is not stored out of the session.
func (op *Operation) forget() {
	sb, s := op.Sandbox, op.all
	op.enter(life{phase: PhaseRemoved}, "it is not stored")
	if stop := locked(sb, &sb.stopWaiting); stop != nil {
		stop()
	}
	for _, forget := range s.Parts.OnRemove {
		s.Events.Report("", forget(sb))
	}
	s.Events.Mute(sb.Name, false)
	s.Events.Edit(&s.mu, func() { s.drop(sb) })
	s.Projects.UpdateWatch()
}
