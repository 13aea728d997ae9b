package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// Snapshot describes a sandbox's disk, memory and screens at one instant.
type Snapshot struct {
	Label     string        `json:"label"`
	Time      time.Time     `json:"time"`
	Bytes     int64         `json:"bytes"`
	HasMemory bool          `json:"memory"`
	Pause     time.Duration `json:"pause_ns"`
	// Automatic marks one that is pruned.
	Automatic bool `json:"automatic"`
	// Frees is what deleting it would give back, if that is known. Bytes is what taking it cost.
	Frees *int64 `json:"frees,omitempty"`
}

// FreesText is Frees as people read it.
func (s Snapshot) FreesText() string {
	if s.Frees == nil {
		return "?"
	}
	return humanize.IBytes(uint64(*s.Frees))
}

func describeSnapshot(s store.Snapshot) Snapshot {
	return Snapshot{Label: s.Label, Time: s.Time, Bytes: s.Bytes, HasMemory: s.HasMemory, Pause: s.Pause, Automatic: s.Automatic}
}

// An instant is a machine and the screens that go with it. The screens may be
// a little older than the machine, whose PTYs then hold the rest.
type instant struct {
	store.Disk
	panes []store.SavedPane
	label string // of the snapshot that it is, if any
}

// present returns the sandbox as it is now, ready to be copied.
func (op *Operation) present() (instant, error) {
	sb := op.Sandbox
	if sb.record.Machine == "" {
		return instant{}, problem.New("%s has never run, so there is nothing to copy", sb.Name).Hint("`cohort resume %s` starts it", sb.Name)
	}
	if err := op.checkRoom(); err != nil {
		return instant{}, err
	}
	op.prepareToSave()
	panes, err := op.all.Parts.Screens.Copy(sb)
	return instant{Disk: sb.record.Disk, panes: panes}, err
}

// past returns the sandbox as a snapshot has it.
func (op *Operation) past(label string) (then instant, err error) {
	err = op.all.DB.View(func(tx *store.Tx) error {
		snapshot, err := op.findSnapshot(tx, label)
		then.Disk, then.label = snapshot.Disk, label
		for _, p := range snapshot.Panes {
			then.panes = append(then.panes, store.SavedPane{Pane: p, Screen: store.SnapshotScreens.Get(tx, screenKey(snapshot, p))})
		}
		return err
	})
	return then, err
}

// CheckSnapshot fails unless the sandbox has a snapshot with the label.
func (op *Operation) CheckSnapshot(label string) error {
	_, err := op.past(label)
	return err
}

func (op *Operation) findSnapshot(tx *store.Tx, label string) (store.Snapshot, error) {
	snapshot, found, err := store.Snapshots.Get(tx, store.SnapshotKey(op.Sandbox.Name, label))
	if !found {
		err = problem.New("%s has no snapshot %q", op.Sandbox.Name, label).Hint("`cohort snapshots %s` lists them", op.Sandbox.Name)
	}
	return snapshot, err
}

func screenKey(snapshot store.Snapshot, p store.Pane) string {
	return fmt.Sprintf("%s/%d", snapshot.Machine, p.ID)
}

// CanCopy reports whether the sandbox's back end has snapshots and forks.
func (op *Operation) CanCopy() bool {
	_, ok := op.Sandbox.backend.Driver.(vm.Copier)
	return ok
}

// withCopy copies an instant's machine and hands the copy to use, which must
// keep it in a transaction. Otherwise the copy is deleted.
func (op *Operation) withCopy(of instant, use func(instant, vm.Copied) error) error {
	sb := op.Sandbox
	copier, ok := sb.backend.Driver.(vm.Copier)
	if !ok {
		return fmt.Errorf("the %s back end cannot copy a sandbox", sb.backend.Name)
	}
	machine, err := op.reserveMachine()
	if err != nil {
		return problem.New("cannot copy %s: %w", sb.Name, err).Hint("Check that there is room in %s", op.all.Home.State)
	}
	defer op.all.collect(machine)
	if err := op.all.Parts.Files.CopyLedger(of.Machine, machine.ID); err != nil {
		return fmt.Errorf("cannot copy %s: %w", sb.Name, err)
	}
	var copied vm.Copied
	copyIt := func(ctx context.Context, _ *Operation) (err error) {
		copied, err = copier.Copy(vm.WithProgress(ctx, op.Progress), of.Machine, machine.ID)
		return err
	}
	// Only a machine that runs is sure of a place to be copied in. A stop or a removal must not queue behind a wait for one.
	if sb.MayWaitForRoom() && (of.label != "" || !sb.phase.Runs()) {
		err = op.Interruptibly(op.ctx, copyIt)
	} else {
		err = copyIt(op.ctx, op)
	}
	if sb.conn != nil {
		sb.conn.checkClock(op.ctx) // It stood still for the copy.
	}
	switch {
	case errors.Is(err, vm.ErrDamaged) && of.label != "":
		return problem.New("cannot use the snapshot %s: %w", of.label, err).Hint("Nothing was changed. `cohort snapshots %s --rm %s` deletes it", sb.Name, of.label)
	case errors.Is(err, vm.ErrDamaged):
		return problem.New("cannot copy %s: %w", sb.Name, err).Hint("Or start one of its snapshots beside it: cohort fork %s --from LABEL", sb.Name)
	case err != nil: // What was copied is still there, so a disk that it has filled shows.
		return errors.Join(fmt.Errorf("cannot copy %s: %w", sb.Name, err), op.checkRoom())
	}
	fault.Point("copy-made")
	of.Machine = machine.ID
	return use(of, copied)
}

// Snapshot saves a sandbox's disk, memory and screens. An empty label is made up.
func (s *Sandboxes) Snapshot(ctx context.Context, name, label string) (snapshot Snapshot, err error) {
	err = s.Operate(ctx, name, func(op *Operation) (err error) {
		if label == "" {
			label, err = op.FreeLabel(time.Now().Format("0102-150405"))
		} else {
			err = op.checkLabel(label)
		}
		if err == nil {
			s.Parts.History.Begin(op.Sandbox)
			snapshot, err = op.Snapshot(label)
		}
		return err
	})
	return snapshot, err
}

func (op *Operation) checkLabel(label string) error {
	if err := checkName("snapshot", label); err != nil {
		return err
	}
	free, err := op.FreeLabel(label)
	if err == nil && free != label {
		return problem.New("%s already has a snapshot %q", op.Sandbox.Name, label).Hint("Choose another label, such as %s", free)
	}
	return err
}

// FreeLabel returns the label, with a number added if a snapshot has it.
func (op *Operation) FreeLabel(label string) (string, error) {
	snapshots, err := op.all.Snapshots(op.Sandbox.Name)
	return firstFree(label, func(label string) bool {
		return slices.ContainsFunc(snapshots, func(s Snapshot) bool { return s.Label == label })
	}), err
}

// Snapshot saves the sandbox under a label that is free.
func (op *Operation) Snapshot(label string) (Snapshot, error) { return op.SnapshotOf(op, label) }

// SnapshotOf is Snapshot with the state of another sandbox of the project, which has no panes.
func (op *Operation) SnapshotOf(source *Operation, label string) (Snapshot, error) {
	if op.machineWithID("") != source.machineWithID("") {
		return Snapshot{}, fmt.Errorf("%s runs on another back end", source.Sandbox.Name)
	}
	return op.snapshot(source, label, false)
}

// CopyIsSlow reports whether a first copy would duplicate so many files that a user would wait for it.
func (op *Operation) CopyIsSlow(ctx context.Context) bool {
	const much = 64 << 20
	sb := op.Sandbox
	if sb.backend.SavesMemory { // A VM's disk is shared, or copied as one file.
		return false
	} else if sharer, ok := sb.backend.Driver.(vm.Sharer); ok {
		own, err := sharer.Frees(ctx, []vm.ID{sb.record.Machine})
		return err != nil || slices.ContainsFunc(own, func(bytes int64) bool { return bytes > much })
	}
	return true
}

func (op *Operation) snapshot(source *Operation, label string, automatic bool) (_ Snapshot, err error) {
	defer op.announce("snapshot", label)(&err)
	sb := op.Sandbox
	source.Step("Taking the snapshot %s", label)
	now, err := source.present()
	if err != nil {
		return Snapshot{}, err
	}
	record := store.Snapshot{Label: label, Time: time.Now(), Automatic: automatic}
	err = source.withCopy(now, func(clone instant, copied vm.Copied) error {
		record.Disk, record.Bytes, record.HasMemory, record.Pause = clone.Disk, copied.Bytes, copied.HasMemory, copied.Pause
		return op.commit(sb.record, func(tx *store.Tx) (err error) {
			for _, p := range clone.panes {
				record.Panes = append(record.Panes, p.Pane)
				err = errors.Join(err, store.SnapshotScreens.Put(tx, screenKey(record, p.Pane), p.Screen))
			}
			return errors.Join(err, store.Snapshots.Put(tx, store.SnapshotKey(sb.Name, label), record), keep(tx, clone.Machine))
		})
	})
	fault.Point("snapshot-committed")
	if err == nil {
		op.all.Parts.History.SnapshotTaken(sb, record)
		op.all.Parts.Journal.SnapshotTaken(sb.Name, label)
	}
	return describeSnapshot(record), err
}
