//go:build linux

package confine

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// ownerCalls change whose a file or a process is.
var ownerCalls = []uint32{
	unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS, unix.SYS_SETUID, unix.SYS_SETGID,
	unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID,
}

// RootAlone is Workload's filter for a namespace whose only user is root, and needs no Landlock.
// Changes of owner and of user succeed and do nothing, as package managers and tar give up otherwise.
func RootAlone() error {
	const success = unix.SECCOMP_RET_ERRNO // with an errno of 0
	var first []unix.SockFilter
	for _, call := range slices.Concat(ownerCalls, ownerCallsOnArch) {
		first = append(first, skipIfEqual(call, 0, 1), ret(success))
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	return installFilter(workloadFilter(slices.Concat(first, allow(unix.SYS_CHROOT), allow(unix.SYS_SYSLOG))))
}
