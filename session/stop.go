package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"cohort/session/events"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/problem"
)

const (
	shutdownWait = 45 * time.Second
	// syncWait is how long a guest may delay its own snapshot by not flushing its disk.
	syncWait = 30 * time.Second
)

// interrupt makes a start that is under way give up, so that its turn ends soon.
func (m *Manager) interrupt(name, why string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sb := m.sandboxes[name]; sb != nil && sb.abort != nil {
		sb.abort(fmt.Errorf("%s was %s while it started", name, why))
	}
}

// Stop shuts a sandbox down. Its disk and its panes stay.
func (m *Manager) Stop(ctx context.Context, name string) error {
	m.interrupt(name, "stopped")
	return m.operate(ctx, name, (*operation).stop)
}

func (op *operation) stop() error {
	sb := op.sb
	op.want(false)
	if sb.state == Suspended {
		// This loads its settings, which a boot needs if the memory proves unusable.
		if err := op.grantNetwork(sb); err != nil {
			return err
		}
		// Its programs may hold what they have not yet written.
		if err := op.launch(sb.record.Machine); err != nil {
			return err
		}
	}
	if sb.machine != nil {
		op.step("Shutting down")
		if err := op.shutDown(); op.ctx.Err() != nil {
			return errClosed
		} else if err != nil {
			op.warn("%s did not shut down cleanly, so it was switched off: %v", sb.name, err)
		}
	}
	if op.powerOff(); sb.state == Unknown {
		return errUnsure(sb)
	}
	op.forgetTypeAhead()
	op.edit(func() { sb.failure, sb.untrusted = "", false })
	return nil
}

func (op *operation) shutDown() error {
	sb := op.sb
	if sb.conn == nil {
		// It runs only to stop, so it gets no network and no lease.
		if err := op.connectThrough(nil, link.Setup{Hostname: sb.name}); err != nil {
			return err
		}
	}
	op.closePanes()
	ctx, cancel := whileRunning(op.ctx, sb.machine, shutdownWait)
	defer cancel()
	if err := sb.conn.link.Shutdown(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	if <-ctx.Done(); !hasEnded(sb.machine) {
		return context.Cause(ctx)
	}
	return nil
}

// powerOff ends the machine at once, if it still runs.
func (op *operation) powerOff() {
	if machine := op.sb.machine; machine != nil {
		op.closePanes()
		err := machine.Kill()
		if op.letGo(Stopped); errors.Is(err, vm.ErrUnreachable) {
			op.loseSight(err)
		} else {
			op.Events.Report(op.sb.name, err)
		}
	}
}

// letGo cleans up after a machine that has ended.
func (op *operation) letGo(state SandboxState) {
	sb := op.sb
	op.disconnect()
	sb.machine.Release()
	op.edit(func() { sb.machine, sb.state = nil, state })
	op.Events.Report(sb.name, op.leases.Lapse(sb.name))
	op.Events.Report(sb.name, op.saveDeck())
}

// Suspend puts a sandbox's memory on disk and ends its VM.
func (m *Manager) Suspend(ctx context.Context, name string) error {
	return m.operate(ctx, name, func(op *operation) error {
		if op.sb.state == Stopped {
			return fmt.Errorf("%s is stopped, so it has nothing to suspend", name)
		}
		if err := op.suspend(); err != nil {
			return err
		}
		op.want(false)
		return nil
	})
}

func (op *operation) suspend() error {
	sb := op.sb
	if sb.machine == nil {
		return nil
	}
	suspender, ok := sb.backend.Driver.(vm.Suspender)
	if !ok {
		return problem.New("the %s back end cannot save memory, so it cannot suspend", sb.backend.Name).Hint("`cohort stop %s` ends its programs and keeps its files", sb.name)
	}
	if err := op.checkRoom(); err != nil {
		return err
	}
	op.step("Suspending")
	op.flushDisk()
	if err := suspender.Suspend(op.ctx, sb.record.Machine); err != nil {
		return fmt.Errorf("cannot suspend %s, which runs on: %w", sb.name, err)
	}
	fault.Point("suspend-saved")
	op.letGo(Suspended)
	return nil
}

// checkRoom comes before flushDisk, which a guest cannot do on a full host.
func (op *operation) checkRoom() error {
	const least = 16 << 20
	var disk unix.Statfs_t
	if err := unix.Statfs(op.home.Machines(""), &disk); err != nil {
		return err
	}
	if disk.Bavail*uint64(disk.Bsize) < least {
		return problem.New("there is no space left in %s", op.home.State).Hint("Nothing was changed. Free some, as with `cohort snapshots NAME --rm LABEL`")
	}
	return nil
}

// flushDisk makes the disk whole by itself, for the day when the memory that
// is saved with it cannot be restored.
func (op *operation) flushDisk() {
	if op.sb.conn == nil {
		return
	}
	ctx, cancel := whileRunning(op.ctx, op.sb.machine, syncWait)
	defer cancel()
	// With its host out of reach, the work that follows fails and says why.
	if err, host := op.sb.conn.link.Sync(ctx), op.sb.backend.Host; err != nil && (host == nil || host.Trouble() == nil) {
		op.warn("%s did not flush its disk, which may lack its latest writes: %v", op.sb.name, err)
	}
}

// Remove destroys a sandbox with its snapshots, panes, leases and log.
func (m *Manager) Remove(ctx context.Context, name string) error {
	m.interrupt(name, "removed")
	return m.operateHere(ctx, name, (*operation).remove)
}

func (op *operation) remove() error {
	sb := op.sb
	op.step("Removing")
	op.Events.DismissWhere(func(n events.Notice) bool { return n.Sandbox == sb.name })
	op.warnIfOutOfReach()
	machines := []store.Machine{sb.own(sb.record.Machine)}
	err := op.db.Update(func(tx *store.Tx) error {
		snapshots, err := store.Snapshots.List(tx, store.SnapshotKey(sb.name, ""))
		for _, snapshot := range snapshots {
			machines = append(machines, sb.own(snapshot.Machine))
			err = errors.Join(err, deleteSnapshot(tx, sb, snapshot))
		}
		return errors.Join(err, discard(tx, machines[0]), replacePanes(tx, belongsTo(sb), nil), store.Sandboxes.Delete(tx, sb.name))
	})
	if err != nil {
		return problem.New("cannot remove %s: %w", sb.name, err).Hint("Nothing was changed. Check that there is room in %s", op.home.State)
	}
	fault.Point("remove-committed")
	op.powerOff()
	op.collect(machines...)
	op.forget()
	return nil
}

func belongsTo(sb *sandbox) func(store.Pane) bool {
	return func(p store.Pane) bool { return p.Sandbox == sb.name }
}

// forget takes a sandbox that is not stored out of the session.
func (op *operation) forget() {
	sb := op.sb
	sb.leasing.Lock()
	defer sb.leasing.Unlock()
	op.Events.Report("", op.forgetName(sb.name))
	op.edit(func() {
		for _, p := range op.panesOf(sb) {
			op.dropPane(p)
		}
		if sb.stopWaiting != nil {
			sb.stopWaiting()
		}
		sb.removed = true
		delete(op.sandboxes, sb.name)
	})
	op.Events.Report("", op.saveDeck())
	op.Events.Report("", op.collectAuthorities())
	op.Events.Mute(sb.name, false)
	op.collectMounts()
	op.watchFiles()
}
