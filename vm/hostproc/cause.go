package hostproc

import (
	"fmt"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

const lessMemory = "Close other programs, or lower `memory` under [sandbox] in cohort.toml"

// ErrHostMemory is the Cause of a machine that the host's OOM killer chose.
var ErrHostMemory = problem.New("the host ran out of memory and killed it").Hint(lessMemory)

// Cause says what on the host has ended the process, or is nil if nothing is known to have.
func (w *Watch) Cause() error {
	if w.Life.Err() == nil {
		return nil
	}
	killed, known := w.process.killedForMemory()
	switch {
	case killed:
		return ErrHostMemory
	case w.signal == unix.SIGKILL && !known:
		return problem.New("it got SIGKILL on the host").Hint("If nobody sent that, the host ran out of memory. " + lessMemory)
	case w.signal != 0:
		return fmt.Errorf("it got %s on the host", unix.SignalName(w.signal))
	}
	return nil
}

// signalOf also knows the status with which a container runtime passes a signal on.
func signalOf(status unix.WaitStatus) unix.Signal {
	if status.Signaled() {
		return status.Signal()
	} else if passed := unix.Signal(status.ExitStatus() - 128); unix.SignalName(passed) != "" {
		return passed
	}
	return 0
}
