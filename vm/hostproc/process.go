// Package hostproc follows the host's processes that machines live in. They
// outlive the daemon, so a later daemon must be able to find them again.
//
// Each Watch has one goroutine. A machine's console is kept by a process of its
// own, the drain, in files of bounded size.
package hostproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// Process identifies one process for all time. A pid alone is soon another's.
type Process struct {
	BootID string `json:"boot_id"`
	PID    int    `json:"pid"`
	Start  uint64 `json:"start"` // in the system's own unit
}

// A handle stands for one process that was running when it was opened.
type handle interface {
	// wait returns nil once the process has ended, and collects it if it is our child.
	wait(ctx context.Context) error
	kill() error
	// signal returns, after wait, the one that ended the process, or 0 if none did or that is not known.
	signal() unix.Signal
	Close() error
}

// WaitFor gives p some time to end by itself, and reports whether it has.
func (p Process) WaitFor(timeout time.Duration) bool {
	h, err := p.open()
	if err != nil {
		return errors.Is(err, os.ErrProcessDone)
	}
	defer h.Close()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return h.wait(ctx) == nil
}

// Kill ends p and waits until it is gone.
func (p Process) Kill() error {
	h, err := p.open()
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	} else if err != nil {
		return err
	}
	defer h.Close()
	if err := h.kill(); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("cannot kill process %d: %w", p.PID, err)
	}
	if !p.WaitFor(2 * time.Minute) {
		return problem.New("process %d was killed and has not ended", p.PID).Hint("It may be waiting for the host's disk; try again later")
	}
	return nil
}
