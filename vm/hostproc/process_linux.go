package hostproc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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

type pidfd struct{ *os.File }

// open returns os.ErrProcessDone if p has ended.
func (p Process) open() (handle, error) {
	if p.PID <= 0 {
		return nil, os.ErrProcessDone
	}
	fd, err := unix.PidfdOpen(p.PID, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, os.ErrProcessDone // the pid is free, or now a thread's
	} else if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	h := pidfd{os.NewFile(uintptr(fd), "pidfd")}
	now, err := Identify(p.PID)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || err == nil && (now != p || reap(uintptr(fd))) {
		err = os.ErrProcessDone
	}
	if err != nil {
		h.Close()
		return nil, err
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

func (h pidfd) wait(ctx context.Context) error {
	raw, err := h.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = h.SetDeadline(time.Now()) })() // It fails only once h is closed.
	return raw.Read(reap)
}

func (h pidfd) kill() error { return unix.PidfdSendSignal(int(h.Fd()), unix.SIGKILL, nil, 0) }
