package sshserver

import (
	"fmt"
	"io/fs"
	"os"
)

// PrintsOnTerminal reports whether a process's standard output may be a terminal.
// Ask before ssh has signed in, after which it moves that to another descriptor.
func PrintsOnTerminal(pid int) bool {
	info, err := os.Stat(fmt.Sprintf("/proc/%d/fd/1", pid))
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}
