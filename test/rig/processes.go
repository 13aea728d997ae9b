package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// DaemonPID returns the running daemon's process id.
func (u *User) DaemonPID() int {
	u.T.Helper()
	var status struct{ PID int }
	u.JSON(&status, "daemon", "status")
	return status.PID
}

// VMs returns the ids of the VMMs that hold a file of this user's home open.
func (u *User) VMs() []int {
	var pids []int
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		name, _ := os.ReadFile(process + "/comm")
		isVMM := strings.HasPrefix(string(name), "qemu") || strings.HasPrefix(string(name), "firecracker")
		if isVMM && u.holdsFiles(process) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (u *User) holdsFiles(process string) bool {
	files, _ := filepath.Glob(process + "/fd/*")
	return slices.ContainsFunc(files, func(file string) bool {
		target, _ := os.Readlink(file)
		return strings.HasPrefix(target, u.Home+"/")
	})
}

// Kill ends processes as a crash would, and waits until they are gone.
func (u *User) Kill(pids ...int) {
	u.T.Helper()
	for _, pid := range pids {
		Must(u.T, syscall.Kill(pid, syscall.SIGKILL))
	}
	for _, pid := range pids {
		Eventually(u.T, func() error {
			// A zombie has no files, and its parent may never reap it.
			if files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/fd/*", pid)); len(files) > 0 {
				return fmt.Errorf("process %d lives on", pid)
			}
			return nil
		})
	}
}
