//go:build linux

// Package hostproc follows the host's processes that machines live in. They
// outlive the daemon, so a later daemon must be able to find them again.
//
// Each Watch has one goroutine. A machine's console is kept by a process of its
// own, the drain, in files of bounded size.
package hostproc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// Process identifies one process for all time. A pid alone is soon another's.
type Process struct {
	BootID string `json:"boot_id"`
	PID    int    `json:"pid"`
	Start  uint64 `json:"start"` // in clock ticks since the host booted
}

// Identify returns the process that has pid now.
func Identify(pid int) (Process, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Process{}, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Process{}, err
	}
	// The second field is the process's own choice of name, in parentheses.
	const startField = 22 - 3
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startField {
		return Process{}, fmt.Errorf("/proc/%d/stat is too short", pid)
	}
	start, err := strconv.ParseUint(fields[startField], 10, 64)
	return Process{BootID: strings.TrimSpace(string(bootID)), PID: pid, Start: start}, err
}

// Handle is a pidfd.
type Handle struct{ *os.File }

// Open returns a handle on p, or os.ErrProcessDone if p has ended.
func (p Process) Open() (Handle, error) {
	if p.PID <= 0 {
		return Handle{}, os.ErrProcessDone
	}
	fd, err := unix.PidfdOpen(p.PID, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return Handle{}, os.ErrProcessDone // the pid is free, or now a thread's
	} else if err != nil {
		return Handle{}, os.NewSyscallError("pidfd_open", err)
	}
	h := Handle{os.NewFile(uintptr(fd), "pidfd")}
	now, err := Identify(p.PID)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || err == nil && (now != p || reap(uintptr(fd))) {
		err = os.ErrProcessDone
	}
	if err != nil {
		h.Close()
		return Handle{}, err
	}
	return h, nil
}

// reap reports whether every thread of a pidfd's process has ended, and then
// collects it if it is our child.
func reap(pidfd uintptr) bool {
	ready := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	n, err := unix.Poll(ready, 0)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll(ready, 0)
	}
	if n <= 0 {
		return false
	}
	_ = unix.Waitid(unix.P_PIDFD, int(pidfd), nil, unix.WEXITED|unix.WNOHANG, nil) // an adopted one is init's
	return true
}

// Wait returns nil once the process has ended, and an error if h is closed or
// its deadline passes first.
func (h Handle) Wait() error {
	raw, err := h.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(reap)
}

// WaitFor gives p some time to end by itself, and reports whether it has.
func (p Process) WaitFor(timeout time.Duration) bool {
	h, err := p.Open()
	if err != nil {
		return errors.Is(err, os.ErrProcessDone)
	}
	defer h.Close()
	return h.SetDeadline(time.Now().Add(timeout)) == nil && h.Wait() == nil
}

// Kill ends p and waits until it is gone.
func (p Process) Kill() error {
	h, err := p.Open()
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	} else if err != nil {
		return err
	}
	defer h.Close()
	if err := unix.PidfdSendSignal(int(h.Fd()), unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("cannot kill process %d: %w", p.PID, err)
	}
	if !p.WaitFor(2 * time.Minute) {
		return problem.New("process %d was killed and has not ended", p.PID).Hint("It may be waiting for the host's disk; try again later")
	}
	return nil
}
