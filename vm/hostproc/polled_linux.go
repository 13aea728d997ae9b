package hostproc

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/guest/procfs"
)

// polled is the handle on a kernel without pidfds, such as gVisor's.
type polled struct {
	process Process
	status  unix.WaitStatus // zero unless it was our child
}

func (p Process) openPolled() (handle, error) {
	h := &polled{process: p}
	if h.reap() {
		return nil, os.ErrProcessDone
	}
	return h, nil
}

// reap reports whether every thread of the process has ended, and then collects it if it is our child.
func (h *polled) reap() bool {
	pid := h.process.PID
	now, err := Identify(pid)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
	}
	if now != h.process {
		return true
	}
	if procfs.State(pid) != 'Z' || len(procfs.Threads(pid)) > 1 {
		return false
	}
	_, _ = unix.Wait4(pid, &h.status, unix.WNOHANG, nil) // an adopted one is init's
	return true
}

// wait looks often at first, for a process that has just been killed.
func (h *polled) wait(ctx context.Context) error {
	for pause := time.Millisecond; !h.reap(); pause = min(2*pause, 500*time.Millisecond) {
		if err := vm.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

func (h *polled) kill() error         { return unix.Kill(h.process.PID, unix.SIGKILL) }
func (h *polled) signal() unix.Signal { return signalOf(h.status) }
func (h *polled) Close() error        { return nil }
