package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cohort/session/workspace/ledger"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// An instant is a machine and the screens that go with it. The screens may be
// a little older than the machine, whose PTYs then hold the rest.
type instant struct {
	store.Disk
	panes []savedPane
	label string // of the snapshot that it is, if any
}

// present returns the sandbox as it is now, ready to be copied.
func (op *operation) present() (instant, error) {
	if op.sb.record.Machine == "" {
		return instant{}, problem.New("%s has never run, so there is nothing to copy", op.sb.name).Hint("`cohort resume %s` starts it", op.sb.name)
	}
	if err := op.checkRoom(); err != nil {
		return instant{}, err
	}
	op.flushDisk()
	op.mu.Lock()
	panes := op.panesOf(op.sb)
	op.mu.Unlock()
	saved, err := saveAll(panes)
	return instant{Disk: op.sb.record.Disk, panes: saved}, err
}

// past returns the sandbox as a snapshot has it.
func (op *operation) past(label string) (then instant, err error) {
	err = op.db.View(func(tx *store.Tx) error {
		snapshot, err := findSnapshot(tx, op.sb, label)
		then.Disk, then.label = snapshot.Disk, label
		for _, p := range snapshot.Panes {
			then.panes = append(then.panes, savedPane{p, store.SnapshotScreens.Get(tx, screenKey(snapshot, p))})
		}
		return err
	})
	return then, err
}

func findSnapshot(tx *store.Tx, sb *sandbox, label string) (store.Snapshot, error) {
	snapshot, found, err := store.Snapshots.Get(tx, store.SnapshotKey(sb.name, label))
	if !found {
		err = problem.New("%s has no snapshot %q", sb.name, label).Hint("`cohort snapshots %s` lists them", sb.name)
	}
	return snapshot, err
}

func screenKey(snapshot store.Snapshot, p store.Pane) string {
	return fmt.Sprintf("%s/%d", snapshot.Machine, p.ID)
}

// withCopy copies an instant's machine and hands the copy to use, which must
// keep it in a transaction. Otherwise the copy is deleted.
func (op *operation) withCopy(of instant, use func(instant, vm.Copied) error) error {
	copier, ok := op.sb.backend.Driver.(vm.Copier)
	if !ok {
		return fmt.Errorf("the %s back end cannot copy a sandbox", op.sb.backend.Name)
	}
	machine, err := op.newMachine(op.sb.backend)
	if err != nil {
		return problem.New("cannot copy %s: %w", op.sb.name, err).Hint("Check that there is room in %s", op.home.State)
	}
	defer op.collect(machine)
	if err := ledger.Copy(op.ledger(of.Machine), op.ledger(machine.ID)); err != nil {
		return fmt.Errorf("cannot copy %s: %w", op.sb.name, err)
	}
	copied, err := copier.Copy(op.ctx, of.Machine, machine.ID)
	switch {
	case errors.Is(err, vm.ErrDamaged) && of.label != "":
		return problem.New("cannot use the snapshot %s: %w", of.label, err).Hint("Nothing was changed. `cohort snapshots %s --rm %s` deletes it", op.sb.name, of.label)
	case errors.Is(err, vm.ErrDamaged):
		return problem.New("cannot copy %s: %w", op.sb.name, err).Hint("Or start one of its snapshots beside it: cohort fork %s --from LABEL", op.sb.name)
	case err != nil: // What was copied is still there, so a disk that it has filled shows.
		return errors.Join(fmt.Errorf("cannot copy %s: %w", op.sb.name, err), op.checkRoom())
	}
	fault.Point("copy-made")
	of.Machine = machine.ID
	return use(of, copied)
}

// Snapshot saves a sandbox's disk, memory and screens. An empty label is made up.
func (m *Manager) Snapshot(ctx context.Context, name, label string) (snapshot Snapshot, err error) {
	err = m.operate(ctx, name, func(op *operation) (err error) {
		if label == "" {
			label, err = op.freeLabel(time.Now().Format("0102-150405"))
		} else {
			err = op.checkLabel(label)
		}
		if err == nil {
			op.beginRecording()
			snapshot, err = op.snapshot(label)
		}
		return err
	})
	return snapshot, err
}

func (op *operation) checkLabel(label string) error {
	if err := checkName("snapshot", label); err != nil {
		return err
	}
	free, err := op.freeLabel(label)
	if err == nil && free != label {
		return problem.New("%s already has a snapshot %q", op.sb.name, label).Hint("Choose another label, such as %s", free)
	}
	return err
}

func (op *operation) freeLabel(label string) (string, error) {
	snapshots, err := op.Snapshots(op.sb.name)
	return firstFree(label, func(label string) bool {
		return slices.ContainsFunc(snapshots, func(s Snapshot) bool { return s.Label == label })
	}), err
}

func (op *operation) snapshot(label string) (Snapshot, error) {
	op.step("Taking the snapshot %s", label)
	now, err := op.present()
	if err != nil {
		return Snapshot{}, err
	}
	record := store.Snapshot{Label: label, Time: time.Now()}
	err = op.withCopy(now, func(clone instant, copied vm.Copied) error {
		record.Disk, record.Bytes, record.HasMemory, record.Pause = clone.Disk, copied.Bytes, copied.HasMemory, copied.Pause
		return op.commit(op.sb.record, func(tx *store.Tx) (err error) {
			for _, p := range clone.panes {
				record.Panes = append(record.Panes, p.Pane)
				err = errors.Join(err, store.SnapshotScreens.Put(tx, screenKey(record, p.Pane), p.screen))
			}
			return errors.Join(err, store.Snapshots.Put(tx, store.SnapshotKey(op.sb.name, label), record), keep(tx, clone.Machine))
		})
	})
	fault.Point("snapshot-committed")
	if err == nil {
		op.noteSnapshot(record)
	}
	return describeSnapshot(record), err
}

func describeSnapshot(s store.Snapshot) Snapshot {
	return Snapshot{Label: s.Label, Time: s.Time, Bytes: s.Bytes, HasMemory: s.HasMemory, Pause: s.Pause}
}

// Snapshots lists a sandbox's snapshots, oldest first.
func (m *Manager) Snapshots(name string) (snapshots []Snapshot, err error) {
	if _, err := m.sandbox(name); err != nil {
		return nil, err
	}
	err = m.db.View(func(tx *store.Tx) error {
		records, err := store.Snapshots.List(tx, store.SnapshotKey(name, ""))
		for _, record := range records {
			snapshots = append(snapshots, describeSnapshot(record))
		}
		return err
	})
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return snapshots, err
}

// DeleteSnapshot frees a snapshot's space. What was restored or forked from it stays.
func (m *Manager) DeleteSnapshot(ctx context.Context, name, label string) error {
	return m.operate(ctx, name, func(op *operation) error {
		var snapshot store.Snapshot
		err := m.db.Update(func(tx *store.Tx) (err error) {
			if snapshot, err = findSnapshot(tx, op.sb, label); err != nil {
				return err
			}
			return deleteSnapshot(tx, op.sb, snapshot)
		})
		m.collect(op.sb.own(snapshot.Machine))
		op.endIdleRecording()
		return err
	})
}

func deleteSnapshot(tx *store.Tx, sb *sandbox, snapshot store.Snapshot) (err error) {
	for _, p := range snapshot.Panes {
		err = errors.Join(err, store.SnapshotScreens.Delete(tx, screenKey(snapshot, p)))
	}
	return errors.Join(err, store.Snapshots.Delete(tx, store.SnapshotKey(sb.name, snapshot.Label)), discard(tx, sb.own(snapshot.Machine)))
}
