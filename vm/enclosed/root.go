//go:build linux

package enclosed

import (
	"cmp"
	"fmt"
	"os"
	goruntime "runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// wholeProc is under /dev, which is in memory and root's. The pod's user could rename a folder in /tmp.
const wholeProc = "/dev/.cohort/proc"

// LeaveRoot does nothing unless this process is root. Then it becomes user, with no capabilities,
// and runs this program again, so it returns only with an error.
//
// Linux gives a sandbox a new /proc only if its pod has one of which no part is hidden. So in
// Kata, and nowhere else, the pod's first process mounts one beforehand, out of user's reach.
func LeaveRoot(user int, first bool) error { return kata.leaveRoot(user, first) }

func (r runtime) leaveRoot(user int, first bool) error {
	if os.Geteuid() != 0 {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if first && r.encloses() {
		if err := mountWholeProc(); err != nil {
			return problem.New("cannot mount a whole /proc: %w", err).Hint("A pod on Kata needs the capability SYS_ADMIN")
		}
	}
	goruntime.LockOSThread() // Capabilities are a thread's.
	if err := switchUser(user); err != nil {
		return problem.New("cannot become user %d: %w", user, err).Hint("A pod that starts as root needs the capabilities SETUID and SETGID")
	}
	// Until an exec its files in /proc stay root's, so it could not map a namespace's user.
	return fmt.Errorf("cannot run %s again: %w", self, syscall.Exec(self, os.Args, os.Environ()))
}

func mountWholeProc() error {
	if err := os.MkdirAll(wholeProc, 0o700); err != nil {
		return err
	}
	return unix.Mount("proc", wholeProc, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

// switchUser keeps the groups that the cluster has added for the pod's volumes.
func switchUser(user int) error {
	groups, err := os.Getgroups()
	if err != nil {
		return err
	}
	var none [2]unix.CapUserData
	return cmp.Or(
		syscall.Setgroups(slices.DeleteFunc(groups, func(group int) bool { return group == 0 })),
		syscall.Setresgid(user, user, user), syscall.Setresuid(user, user, user),
		// A change of user leaves the inheritable set, and the bounding set, which no exec may then draw on.
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}
