package session

import (
	"context"
	"errors"

	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

// A host that does not answer says nothing of its machines. So a sandbox there is
// never taken for stopped: it keeps its machine and its link, which wait for the host,
// or else its state is Unknown until the host has been asked.

// shownState is the sandbox's state for the user, with the reason if it is Unreachable.
// The caller holds m.mu.
func (sb *sandbox) shownState() (state SandboxState, why string) {
	if host := sb.backend.Host; host != nil && (sb.state == Running || sb.state == Unknown) {
		if trouble := host.Trouble(); trouble != nil {
			return Unreachable, problem.Text(trouble)
		}
	}
	return sb.state, ""
}

// reach comes before any work that needs the sandbox's host.
func (op *operation) reach(ctx context.Context) error {
	host := op.sb.backend.Host
	if host == nil {
		return nil
	}
	if host.Trouble() != nil || op.sb.state == Unknown {
		op.step("Reaching %s", host.Name())
	}
	if err := host.Reach(ctx); err != nil || op.sb.state != Unknown {
		return err
	}
	return op.observe()
}

// reachFor is reach for work that takes no turn.
func (m *Manager) reachFor(ctx context.Context, sb *sandbox) error {
	m.mu.Lock()
	host, away := sb.backend.Host, sb.stopWaiting != nil
	m.mu.Unlock()
	if host == nil {
		return nil
	}
	if err := host.Reach(ctx); err != nil || !away {
		return err
	}
	return m.operate(ctx, sb.name, (*operation).rejoin)
}

// loseSight notes that the back end could not say what state the machine is in.
func (op *operation) loseSight(err error) {
	if op.sb.backend.Host != nil {
		op.edit(func() { op.sb.state = Unknown })
		op.rejoinAfter(err)
	}
}

// rejoinAfter takes the sandbox up again once its host is back, if that was the cause of err.
func (op *operation) rejoinAfter(err error) {
	sb := op.sb
	if host := sb.backend.Host; host != nil && (sb.state == Running || sb.state == Unknown) &&
		(errors.Is(err, vm.ErrUnreachable) || host.Trouble() != nil) {
		op.edit(func() { op.awaitHost(sb) })
	}
}

// awaitHost has the sandbox rejoin when its host answers. The caller holds m.mu.
func (m *Manager) awaitHost(sb *sandbox) {
	if sb.stopWaiting != nil {
		return
	}
	ctx, stop := context.WithCancel(m.ctx)
	host := sb.backend.Host
	sb.stopWaiting = stop
	m.spawn(func() {
		defer stop()
		if host.KeepDialing(ctx) != nil {
			return
		}
		m.edit(func() {
			sb.stopWaiting = nil
			m.inBackground(sb, func(op *operation) {
				if err := op.rejoin(); err != nil && sb.state == Unknown {
					m.edit(func() { sb.failure = problem.Text(err) })
				}
			})
		})
	})
}

// rejoin catches up with a machine that runs, and starts none that does not.
func (op *operation) rejoin() error {
	sb := op.sb
	if sb.state == Unknown {
		if err := op.observe(); err != nil {
			return err
		}
		op.edit(func() { sb.failure = "" })
	}
	if sb.machine != nil {
		return op.start(op.ctx)
	}
	op.forgetTypeAhead()
	return op.leases.Lapse(sb.name)
}

// adoptRemote is adopt that waits for nothing.
func (op *operation) adoptRemote() error {
	sb := op.sb
	op.edit(func() {
		switch {
		case sb.record.ThrowAway:
			op.inBackground(sb, func(op *operation) { op.Events.Report(sb.name, op.remove()) })
		case sb.record.Machine != "":
			sb.state = Unknown
			op.awaitHost(sb)
		}
	})
	return op.log.Load(sb.name)
}

// warnIfOutOfReach comes before a removal, which must work even if the host is gone for good.
func (op *operation) warnIfOutOfReach() {
	if host := op.sb.backend.Host; host != nil && host.Reach(op.ctx) != nil {
		op.warn("%s is out of reach, so what %s has there is deleted at the next connection", host.Name(), op.sb.name)
	}
}

// collectLater deletes a machine once its host is reached for some other reason.
func (m *Manager) collectLater(machine store.Machine) {
	m.edit(func() {
		m.spawn(func() {
			if backend, err := m.Hosts.Backend(machine.Host, machine.Backend); err == nil && backend.Host.WaitConnected(m.ctx) == nil {
				m.collect(machine)
			}
		})
	})
}

func errUnsure(sb *sandbox) error {
	return problem.New("%s went out of reach, so %s may still run", sb.record.Host, sb.name).Hint("`cohort ls` shows its state once the connection is back")
}
