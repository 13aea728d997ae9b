//go:build linux

package guard

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"cohort/vm/guest/procfs"
)

// debugsItsParent has a child trace its busy parent, and set that going again at each stop.
const debugsItsParent = `
import ctypes, os, signal
libc, parent = ctypes.CDLL(None), os.getpid()
libc.prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY
for _ in range(100):  # These are held first, which gives the debugger time.
    if os.fork() == 0:
        signal.pause()
if os.fork() == 0:
    print(libc.ptrace(0x4206, parent, 0, 0), parent, flush=True)  # PTRACE_SEIZE
    while True:
        libc.ptrace(7, parent, 0, 0)  # PTRACE_CONT
while True:
    pass
`

func TestAFreezeHoldsAProgramThatItsChildDebugs(t *testing.T) {
	cmd := exec.Command("sh", "-c", `python3 -c "$0"; true`, debugsItsParent)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() }()
	var failed, parent int
	if _, err := fmt.Fscan(bufio.NewReader(output), &failed, &parent); err != nil || failed != 0 {
		t.Fatalf("it does not trace: %d, %v", failed, err)
	}
	z := &Freezer{First: cmd.Process.Pid}
	if err := z.Hold(); err != nil {
		t.Fatal(err)
	}
	defer z.thaw()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if state := procfs.State(parent); state == 't' {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the parent's state stays %c", state)
		}
	}
}
