package vmm

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/hostproc"
	"cohort/vm/lazy"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

var (
	kernelPanic = lazy.Compile(`Kernel panic - not syncing: (.{0,100})`)
	// QEMU catches some signals, and then exits as if all were well.
	caughtSignal = lazy.Compile(`terminating on signal (\d+)`)
)

// Cause implements vm.Explained. The guest writes the console, so it can choose among the last causes.
func (m *machine) Cause() error {
	if cause := m.watch.Cause(); cause != nil || m.watch.Life.Err() == nil {
		return cause
	}
	console := hostproc.WholeConsole(m.folder.runDir())
	if found := caughtSignal().FindStringSubmatch(console); found != nil {
		signal, _ := strconv.Atoi(found[1]) // Too many digits are no signal.
		return fmt.Errorf("it got %s on the host", unix.SignalName(unix.Signal(signal)))
	}
	switch found := kernelPanic().FindStringSubmatch(console); {
	case found != nil && strings.Contains(found[1], "memory"):
		return problem.New("its kernel ran out of memory and panicked").Hint("Raise `memory` under [sandbox] in cohort.toml")
	case found != nil:
		return fmt.Errorf("its kernel panicked: %s", safetext.Lines(found[1]))
	case strings.Contains(console, "reboot: "):
		return errors.New("a program in it restarted it or switched it off")
	}
	return nil
}
