package sshserver

import (
	"bytes"
	"os/exec"
	"strconv"
)

// PrintsOnTerminal reports whether a process's standard output may be a terminal.
// Ask before ssh has signed in, after which it moves that to another descriptor.
func PrintsOnTerminal(pid int) bool {
	fields, _ := exec.Command("/usr/sbin/lsof", "-a", "-p", strconv.Itoa(pid), "-d", "1", "-F", "t").Output()
	return bytes.Contains(fields, []byte("\ntCHR\n"))
}
