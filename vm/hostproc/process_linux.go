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
	"unsafe"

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

type pidfd struct {
	*os.File
	status *unix.WaitStatus // nil unless it was our child
}

// open returns os.ErrProcessDone if p has ended.
func (p Process) open() (handle, error) {
	if p.PID <= 0 {
		return nil, os.ErrProcessDone
	}
	fd, err := unix.PidfdOpen(p.PID, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, os.ErrProcessDone // the pid is free, or now a thread's
	} else if errors.Is(err, unix.ENOSYS) {
		return p.openPolled()
	} else if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	h := &pidfd{File: os.NewFile(uintptr(fd), "pidfd")}
	now, err := Identify(p.PID)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || err == nil && (now != p || h.reap(uintptr(fd))) {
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
func (h *pidfd) reap(pidfd uintptr) bool {
	ready := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	n, err := unix.Poll(ready, 0)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll(ready, 0)
	}
	if n <= 0 {
		return false
	}
	const killed, dumped, statusAt = 2, 3, 6 // CLD_KILLED, CLD_DUMPED, and si_status in words
	var info unix.Siginfo
	if unix.Waitid(unix.P_PIDFD, int(pidfd), &info, unix.WEXITED|unix.WNOHANG, nil) == nil { // an adopted one is init's
		h.status = new(unix.WaitStatus((*[statusAt + 1]int32)(unsafe.Pointer(&info))[statusAt]))
		if info.Code != killed && info.Code != dumped {
			*h.status <<= 8
		}
	}
	return true
}

func (h *pidfd) wait(ctx context.Context) error {
	raw, err := h.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = h.SetDeadline(time.Now()) })() // It fails only once h is closed.
	return raw.Read(h.reap)
}

func (h *pidfd) kill() error { return unix.PidfdSendSignal(int(h.Fd()), unix.SIGKILL, nil, 0) }

func (h *pidfd) signal() unix.Signal {
	if h.status == nil {
		// Since Linux 6.15 it can be known of another's child, once its parent has collected it.
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(h.Fd())}}, 20) // for POLLHUP
		if unix.IoctlPidfdInfo(int(h.Fd()), &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
			return 0
		}
		h.status = new(unix.WaitStatus(info.Exit_code))
	}
	return signalOf(*h.status)
}

// killedForMemory reports whether the kernel's log says that the OOM killer chose p.
// Many hosts let only root read it.
func (p Process) killedForMemory() (killed, known bool) {
	const readAll, ticksPerSecond = 3, 100
	log := make([]byte, 64<<10) // its end
	n, err := unix.Klogctl(readAll, log)
	if err != nil {
		return false, false
	}
	for line := range strings.Lines(string(log[:n])) {
		var at float64 // An older line is about another process with that id.
		_, stamp, _ := strings.Cut(line, "[")
		_, unstamped := fmt.Sscanf(stamp, "%f]", &at)
		if strings.Contains(line, fmt.Sprintf("Killed process %d (", p.PID)) && (unstamped != nil || at > awakeAt(p.Start/ticksPerSecond)-1) {
			return true, true
		}
	}
	return false, true
}

// awakeAt returns a lower bound of what the log's clock, which stops in a sleep, showed so many seconds after the boot.
func awakeAt(seconds uint64) float64 {
	var total, awake unix.Timespec
	_, _ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &total), unix.ClockGettime(unix.CLOCK_MONOTONIC, &awake) // Both exist.
	return float64(seconds) - float64(total.Sec-awake.Sec)
}
