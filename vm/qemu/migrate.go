package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

// A guest is saved and loaded by QEMU's migration, through a pipe. So QEMU never
// holds the file, and a full disk is our own error and cannot end the guest.

const pollInterval = 2 * time.Millisecond

func (*driver) Pause(ctx context.Context, jail vmm.Jail) error {
	return withMonitor(ctx, jail, monitorSocket, func(m *monitor) error {
		if err := m.call("stop", nil, nil); err != nil {
			return err
		}
		status, err := m.status()
		if status == stalled || status == "running" { // it was stalled, and ResumeAfterDiskFull has let it try again
			return problem.New("it is waiting for the host's disk: %w", unix.ENOSPC).Hint("Free some space on the host")
		}
		return err
	})
}

func (*driver) Resume(ctx context.Context, jail vmm.Jail) error {
	return withMonitor(ctx, jail, monitorSocket, func(m *monitor) error {
		// A save that was cut short would pause the guest again as it ended.
		if err := m.call("migrate_cancel", nil, nil); err != nil {
			return err
		}
		if _, err := m.awaitMigration(ctx); err != nil {
			return err
		}
		if status, err := m.status(); err != nil || status == stalled || status == "running" {
			return err
		}
		return m.call("cont", nil, nil)
	})
}

func (*driver) Save(ctx context.Context, jail vmm.Jail, _ int64, dir string) error {
	return save(ctx, jail, dir, nil)
}

const (
	// A live save pauses the guest once the rest would take shortDowntime, in milliseconds.
	// After livePasses over its memory, it does so however much is left.
	shortDowntime, anyDowntime = 50, 2_000_000
	livePasses                 = 4
)

func (*driver) SaveLive(ctx context.Context, jail vmm.Jail, split vmm.Split, dir string) (paused time.Time, err error) {
	err = save(ctx, jail, dir, func(m *monitor) error {
		for state := (migration{}); state.Status != "pre-switchover"; {
			if state.RAM.Passes > livePasses {
				if err := m.call("migrate-set-parameters", object{"downtime-limit": anyDowntime}, nil); err != nil {
					return err
				}
			}
			asked := time.Now()
			guest, err := m.status()
			if guest == "running" || paused.IsZero() {
				paused = asked
			}
			if err := errors.Join(err, vm.Sleep(ctx, pollInterval), m.call("query-migrate", nil, &state)); err != nil {
				return err
			} else if state.isOver() {
				return state.failure()
			}
		}
		if err := m.split(split); err != nil {
			return err
		}
		fault.Point("vmm.copy.paused")
		return m.call("migrate-continue", object{"state": "pre-switchover"}, nil)
	})
	return paused, err
}

// save writes the guest into dir. Given steer, QEMU pauses it for the last part and waits for steer to let it finish.
func save(ctx context.Context, jail vmm.Jail, dir string, steer func(*monitor) error) (err error) {
	file, err := os.OpenFile(filepath.Join(dir, vmm.StateFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return withMonitor(ctx, jail, monitorSocket, func(m *monitor) error {
		if err := errors.Join(
			m.call("migrate-set-parameters", object{"max-bandwidth": 1 << 40, "downtime-limit": shortDowntime}, nil),
			m.call("migrate-set-capabilities", object{"capabilities": []object{{"capability": "pause-before-switchover", "state": steer != nil}}}, nil),
		); err != nil {
			return err
		}
		r, w, err := newPipe()
		if err != nil {
			return err
		}
		if err := m.transfer(ctx, "migrate", w, r, func() error {
			// Closing the pipe ends the migration, and with it whichever of the two is still at work.
			pumped := make(chan error)
			go func() { err := pump(file, r); r.Close(); pumped <- err }()
			var steerErr error
			if steer != nil {
				if steerErr = steer(m); steerErr != nil {
					r.Close()
				}
			}
			if err := <-pumped; !errors.Is(err, os.ErrClosed) {
				return cmp.Or(err, steerErr)
			}
			return cmp.Or(steerErr, os.ErrClosed)
		}); err != nil {
			return err
		}
		return m.finishMigration(ctx)
	})
}

func (*driver) Load(ctx context.Context, spec vmm.Spec) error {
	if spec.Memory == "" {
		return withMonitor(ctx, spec.Jail, monitorSocket, func(*monitor) error { return nil })
	}
	file, err := os.Open(filepath.Join(spec.Memory, vmm.StateFile))
	if err != nil {
		return err
	}
	defer file.Close()
	err = withMonitor(ctx, spec.Jail, monitorSocket, func(m *monitor) error {
		r, w, err := newPipe()
		if err != nil {
			return err
		}
		err = m.transfer(ctx, "migrate-incoming", r, w, func() error { return pump(w, file) })
		if err != nil && !errors.Is(err, unix.EPIPE) { // QEMU need not read the trailer
			return err
		}
		return m.finishMigration(ctx)
	})
	// QEMU exits when it refuses a stream. One that we could not read proves nothing.
	var failed *os.PathError
	unread := errors.As(err, &failed) && failed.Path == file.Name()
	if err != nil && !unread && strings.Contains(spec.Console(), "load of migration failed") {
		return vmm.ErrRejected
	}
	return err
}

// transfer starts a migration on QEMU's end of a pipe, runs move, and closes both ends.
func (m *monitor) transfer(ctx context.Context, command string, theirs, ours *os.File, move func() error) error {
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	if err := errors.Join(m.sendFile("state", theirs), theirs.Close()); err != nil {
		return err
	}
	if err := m.call(command, object{"uri": "fd:state"}, nil); err != nil {
		return err
	}
	return move()
}

const pipeBytes = 1 << 20

func newPipe() (r, w *os.File, err error) {
	if r, w, err = os.Pipe(); err != nil {
		return nil, nil, err
	}
	hostfs.GrowPipe(r, pipeBytes)
	return r, w, nil
}

// pump is io.Copy with a buffer as large as the pipe, which an os.File would not use.
func pump(w io.Writer, r io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, make([]byte, pipeBytes))
	return err
}

type migration struct {
	Status string `json:"status"`
	Error  string `json:"error-desc"`
	RAM    struct {
		Passes int `json:"dirty-sync-count"`
	} `json:"ram"`
}

func (m migration) isOver() bool {
	return slices.Contains([]string{"", "none", "completed", "failed", "cancelled"}, m.Status)
}

func (m migration) failure() error {
	return fmt.Errorf("QEMU's migration ended as %q: %q", m.Status, m.Error)
}

// awaitMigration returns once no migration is under way.
func (m *monitor) awaitMigration(ctx context.Context) (migration, error) {
	for {
		var state migration
		guest, err := m.status()
		if err := errors.Join(err, m.call("query-migrate", nil, &state)); err != nil {
			return state, err
		}
		if state.isOver() && guest != "inmigrate" && guest != "finish-migrate" {
			return state, nil
		}
		if err := vm.Sleep(ctx, pollInterval); err != nil {
			return state, err
		}
	}
}

func (m *monitor) finishMigration(ctx context.Context) error {
	state, err := m.awaitMigration(ctx)
	if err == nil && state.Status != "completed" {
		return state.failure()
	}
	return err
}
