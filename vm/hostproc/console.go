package hostproc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	consoleFile  = "console"
	consoleBytes = 32 << 10 // in each of two files
	consoleLines = 25
)

// drainScript copies its input to a file, which it sets aside each time that it
// is full. If the disk fails it goes on reading, so the machine never waits.
const drainScript = `
while dd bs=1 count="$2" >"$1" && [ "$(wc -c <"$1")" -eq "$2" ]; do
	mv -f "$1" "$1.old"
done
exec cat >/dev/null`

// StartDrain starts the process that keeps a machine's latest output in dir. It is a
// shell and not a goroutine because it must outlive this process. It holds lock
// open, and ends when the returned pipe's last writer has.
func StartDrain(dir string, lock *os.File) (Process, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return Process{}, nil, err
	}
	defer r.Close()
	cmd := exec.Command("/bin/sh", "-c", drainScript, "cohort-console", consoleFile, strconv.Itoa(consoleBytes))
	cmd.Dir, cmd.Stdin, cmd.ExtraFiles = dir, r, []*os.File{lock}
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		w.Close()
		return Process{}, nil, fmt.Errorf("cannot start the console's log: %w", err)
	}
	drain, err := Identify(cmd.Process.Pid)
	if err != nil {
		w.Close()
		_ = cmd.Wait() // only to collect it
		return Process{}, nil, err
	}
	return drain, w, cmd.Process.Release()
}

// ReadConsole returns the last lines that the drain has put in dir.
func ReadConsole(dir string) string {
	lines := strings.Split(strings.TrimSpace(WholeConsole(dir)), "\n")
	return strings.Join(lines[max(0, len(lines)-consoleLines):], "\n")
}

// WholeConsole returns all that is kept of the console in dir.
func WholeConsole(dir string) string {
	// A file that is missing has no lines.
	older, _ := os.ReadFile(filepath.Join(dir, consoleFile+".old"))
	newer, _ := os.ReadFile(filepath.Join(dir, consoleFile))
	return strings.ReplaceAll(string(older)+string(newer), "\r", "")
}
