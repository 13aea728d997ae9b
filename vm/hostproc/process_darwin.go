package hostproc

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
)

// Identify returns the process that has pid now.
func Identify(pid int) (Process, error) {
	p, _, err := lookUp(pid)
	return p, err
}

// lookUp returns os.ErrProcessDone if no process has pid.
func lookUp(pid int) (p Process, zombie bool, err error) {
	const stateZombie = 5 // SZOMB
	bootID, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return p, false, os.NewSyscallError("sysctl", err)
	}
	found, err := unix.SysctlKinfoProcSlice("kern.proc.pid", pid)
	if err != nil {
		return p, false, os.NewSyscallError("sysctl", err)
	} else if len(found) == 0 {
		return p, false, os.ErrProcessDone
	}
	proc := found[0].Proc
	return Process{BootID: bootID, PID: pid, Start: uint64(proc.P_starttime.Nano())}, proc.P_stat == stateZombie, nil
}

// polled is a handle that asks again and again, since macOS has no pidfd.
type polled struct {
	Process
	status unix.WaitStatus // 0 unless it was our child
}

// open returns os.ErrProcessDone if p has ended.
func (p Process) open() (handle, error) {
	if p.PID <= 0 {
		return nil, os.ErrProcessDone
	}
	now, zombie, err := lookUp(p.PID)
	switch {
	case err != nil:
		return nil, err
	case now != p:
		return nil, os.ErrProcessDone
	case zombie:
		_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // an adopted one is launchd's
		return nil, os.ErrProcessDone
	}
	return &polled{Process: p}, nil
}

func (h *polled) wait(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if now, zombie, _ := lookUp(h.PID); zombie && now == h.Process {
			_, _ = unix.Wait4(h.PID, &h.status, unix.WNOHANG, nil) // an adopted one is launchd's
		}
		if _, err := h.open(); errors.Is(err, os.ErrProcessDone) {
			return nil
		}
		if err := vm.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (h *polled) kill() error         { return unix.Kill(h.PID, unix.SIGKILL) }
func (h *polled) signal() unix.Signal { return signalOf(h.status) }
func (*polled) Close() error          { return nil }

// killedForMemory cannot tell: macOS keeps that in a log that only its own tools read.
func (Process) killedForMemory() (killed, known bool) { return false, false }
