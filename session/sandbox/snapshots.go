package sandbox

import (
	"context"
	"errors"
	"slices"

	"cohort/store"
	"cohort/vm"
)

func (s *Sandboxes) snapshotRecords(name string) (records []store.Snapshot, err error) {
	err = s.DB.View(func(tx *store.Tx) (err error) {
		records, err = store.Snapshots.List(tx, store.SnapshotKey(name, ""))
		return err
	})
	slices.SortFunc(records, func(a, b store.Snapshot) int { return a.Time.Compare(b.Time) })
	return records, err
}

// Snapshots lists a sandbox's snapshots, oldest first.
func (s *Sandboxes) Snapshots(name string) (snapshots []Snapshot, err error) {
	if _, err := s.Get(name); err != nil {
		return nil, err
	}
	records, err := s.snapshotRecords(name)
	for _, record := range records {
		snapshots = append(snapshots, describeSnapshot(record))
	}
	return snapshots, err
}

// MeasureSnapshots is Snapshots with what deleting each would free, unless the sandbox's host cannot say.
func (s *Sandboxes) MeasureSnapshots(ctx context.Context, name string) (snapshots []Snapshot, err error) {
	sb, err := s.Get(name)
	if err != nil {
		return nil, err
	}
	records, err := s.snapshotRecords(name)
	var machines []vm.ID
	var frees []int64
	for _, record := range records {
		snapshots, machines, frees = append(snapshots, describeSnapshot(record)), append(machines, record.Machine), append(frees, record.Bytes)
	}
	backend := locked(sb, &sb.backend)
	if len(records) == 0 || outOfReach(backend) {
		return snapshots, err
	}
	if sharer, shares := backend.Driver.(vm.Sharer); shares {
		if shared, err := sharer.Frees(ctx, machines); !errors.Is(err, errors.ErrUnsupported) {
			frees = shared // There are none after an error, which must not hide the list.
		}
	}
	for i := range min(len(frees), len(snapshots)) {
		snapshots[i].Frees = &frees[i]
	}
	return snapshots, err
}

// DeleteSnapshot frees a snapshot's space. What was restored or forked from it stays.
func (s *Sandboxes) DeleteSnapshot(ctx context.Context, name, label string) error {
	return s.Operate(ctx, name, func(op *Operation) error {
		machine, err := op.dropSnapshot(label)
		s.collect(machine)
		s.Parts.History.SnapshotDeleted(op.Sandbox)
		return err
	})
}

// dropSnapshot returns the snapshot's machine, which is then garbage.
func (op *Operation) dropSnapshot(label string) (store.Machine, error) {
	var snapshot store.Snapshot
	err := op.all.DB.Update(func(tx *store.Tx) (err error) {
		if snapshot, err = op.findSnapshot(tx, label); err != nil {
			return err
		}
		return op.deleteSnapshot(tx, snapshot)
	})
	return op.machineWithID(snapshot.Machine), err
}

func (op *Operation) deleteSnapshot(tx *store.Tx, snapshot store.Snapshot) (err error) {
	for _, p := range snapshot.Panes {
		err = errors.Join(err, store.SnapshotScreens.Delete(tx, screenKey(snapshot, p)))
	}
	return errors.Join(err, store.Snapshots.Delete(tx, store.SnapshotKey(op.Sandbox.Name, snapshot.Label)), discard(tx, op.machineWithID(snapshot.Machine)))
}
