package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// Restore takes a sandbox back to a snapshot and starts it. What it replaces
// becomes a snapshot too, whose label it returns.
func (m *Manager) Restore(ctx context.Context, name, label string) (undo string, err error) {
	err = m.operate(ctx, name, func(op *operation) error {
		then, err := op.past(label)
		if err != nil || fault.Weak("restore") {
			return err
		}
		op.step("Restoring %s", label)
		op.warnIfDiskAlone()
		op.carrySignIn(ctx, op.sb)
		defer func() { op.sb.signIn.carried = nil }()
		return op.withCopy(then, func(clone instant, _ vm.Copied) (err error) {
			undo, err = op.replace(clone, label, "before-restore")
			return err
		})
	})
	return undo, err
}

// Reset gives a sandbox a new disk with a fresh copy of its project. What it
// replaces becomes a snapshot, whose label it returns.
func (m *Manager) Reset(ctx context.Context, name string) (undo string, err error) {
	m.interrupt(name, "reset")
	err = m.operate(ctx, name, func(op *operation) (err error) {
		var fresh instant
		m.mu.Lock()
		for _, p := range m.panesOf(op.sb) {
			if len(p.command) == 0 {
				blank := store.Pane{ID: int(p.id), Sandbox: name}
				if p.describe().Agent != "" {
					blank.Agent = &store.AgentRun{}
				}
				fresh.panes = append(fresh.panes, savedPane{Pane: blank})
			}
		}
		m.mu.Unlock()
		old := op.sb.record.Machine
		if undo, err = op.replace(fresh, "", "before-reset"); op.sb.record.Machine != old {
			err = errors.Join(err, op.leases.ForgetSignIn(name)) // It went with the disk.
		}
		return err
	})
	return undo, err
}

// replace saves the present as a snapshot, and starts the sandbox from next,
// which is a copy of the snapshot with the label, or fresh.
func (op *operation) replace(next instant, label, undoLabel string) (undo string, err error) {
	sb := op.sb
	wasRunning := sb.machine != nil
	if undo, err = op.retire(undoLabel); err == nil {
		err = op.become(next)
	}
	if err != nil {
		if wasRunning {
			err = errors.Join(err, op.start(op.ctx))
		}
		return "", err
	}
	op.noteRestore(label)
	if err := op.start(op.ctx); err != nil && undo != "" {
		return undo, problem.New("%w", err).Hint("To go back: cohort restore %s %s", sb.name, undo)
	} else if err != nil {
		return "", err
	}
	return undo, nil
}

// retire halts the sandbox and then saves it, so that the snapshot misses nothing.
func (op *operation) retire(label string) (string, error) {
	if op.sb.record.Machine == "" {
		return "", nil
	}
	halt := op.stop
	if _, ok := op.sb.backend.Driver.(vm.Suspender); ok {
		halt = op.suspend
	}
	label, err := op.freeLabel(label)
	if err == nil {
		err = halt()
	}
	if err == nil {
		_, err = op.snapshot(label)
	}
	return label, err
}

// become gives a sandbox that is not running another machine and other panes,
// in one transaction.
func (op *operation) become(next instant) error {
	sb := op.sb
	old := sb.own(sb.record.Machine)
	record := sb.record
	record.Disk, record.Wanted = next.Disk, true
	if err := op.commitPanes(record, next.panes, func(tx *store.Tx) error {
		return errors.Join(discard(tx, old), keep(tx, next.Machine))
	}); err != nil {
		return err
	}
	fault.Point("machine-replaced")
	op.collect(old)
	return op.observe()
}

// commitPanes is commit with a new set of panes for the sandbox.
func (op *operation) commitPanes(record store.Sandbox, panes []savedPane, also func(*store.Tx) error) error {
	op.saving.Lock() // Else the old screens could be saved over the new ones.
	defer op.saving.Unlock()
	if err := op.commit(record, also, func(tx *store.Tx) error { return replacePanes(tx, belongsTo(op.sb), panes) }); err != nil {
		return err
	}
	op.mu.Lock()
	old := op.panesOf(op.sb)
	op.mu.Unlock()
	op.installPanes(op.sb, panes)
	op.edit(func() {
		for _, p := range old {
			op.dropPane(p)
		}
	})
	return nil
}

// Fork makes an independent copy of a sandbox, or of its snapshot from, and
// starts it. An empty newName is made up. It returns the fork's name.
func (m *Manager) Fork(ctx context.Context, name, newName, from string) (string, error) {
	parent, err := m.sandbox(name)
	if err != nil {
		return "", err
	}
	fork, err := m.addFork(ctx, parent, newName)
	if err != nil {
		return "", err
	}
	return fork.sb.name, fork.runInTurn(func(fork *operation) error {
		fork.step("Forking %s", name)
		if err := m.operate(ctx, name, func(op *operation) error { return op.copyInto(fork, from) }); err != nil {
			if fork.sb.record.Machine == "" {
				fork.forget()
			}
			return err
		}
		fork.warnIfDiskAlone()
		return fork.start(m.ctx)
	})
}

func (m *Manager) addFork(ctx context.Context, parent *sandbox, name string) (*operation, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	record := parent.record
	record.Name = cmp.Or(name, firstFree(nameAfter(parent.name), m.nameTaken))
	record.Created, record.Disk, record.ThrowAway = time.Now(), store.Disk{}, false
	record.Forked, record.Forwarded, record.Prepared = true, nil, ""
	return m.addSandbox(ctx, newSandbox(record, parent.project, parent.backend))
}

// handDown comes before the fork exists, so that what is denied to op's sandbox is never open to it.
func (op *operation) handDown(fork *operation) error {
	op.mu.Lock()
	cutOff := op.sb.cutOff
	op.mu.Unlock()
	return errors.Join(op.leases.Fork(op.sb.name, fork.sb.name), op.CutOff(fork.sb.name, cutOff))
}

// copyInto gives the fork a copy of op's sandbox.
func (op *operation) copyInto(fork *operation, from string) error {
	origin := op.present
	if from != "" {
		origin = func() (instant, error) { return op.past(from) }
	}
	original, err := origin()
	if err != nil {
		return err
	}
	op.mu.Lock()
	if staged := fork.sb.staging; staged != nil && !staged.Panes {
		original.panes = nil
	}
	err = op.roomForPanes(len(original.panes))
	original.panes = slices.Clone(original.panes)
	for i := range original.panes {
		original.panes[i].ID, original.panes[i].Sandbox = int(op.nextPaneID()), fork.sb.name
	}
	op.mu.Unlock()
	if err != nil {
		return err
	}
	return op.withCopy(original, func(clone instant, _ vm.Copied) error {
		if err := op.handDown(fork); err != nil {
			return err
		}
		fault.Point("fork-leased")
		return fork.become(clone)
	})
}
