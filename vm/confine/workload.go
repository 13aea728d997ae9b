//go:build linux

package confine

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// workloadCalls are what ordinary programs need beyond a VMM's. They are safe only
// in namespaces of their own. Still missing are mounts, namespaces, keys, BPF,
// perf, io_uring, userfaultfd and all that administers a machine.
var workloadCalls = []uint32{
	// Files.
	unix.SYS_IOCTL, unix.SYS_FCNTL, unix.SYS_FLOCK, unix.SYS_OPENAT2, unix.SYS_FCHDIR, unix.SYS_TRUNCATE,
	unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_SYMLINKAT,
	unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
	unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_FGETXATTR, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR,
	unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_FLISTXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
	unix.SYS_SENDFILE, unix.SYS_SPLICE, unix.SYS_TEE, unix.SYS_COPY_FILE_RANGE, unix.SYS_READAHEAD,
	unix.SYS_SYNC, unix.SYS_SYNCFS, unix.SYS_SYNC_FILE_RANGE,
	unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH, unix.SYS_INOTIFY_RM_WATCH,
	// Sockets.
	unix.SYS_SOCKETPAIR, unix.SYS_BIND, unix.SYS_CONNECT, unix.SYS_SENDMMSG, unix.SYS_RECVMMSG, unix.SYS_SETHOSTNAME,
	// Memory, and what processes share.
	unix.SYS_MLOCK, unix.SYS_MLOCK2, unix.SYS_MUNLOCK, unix.SYS_MLOCKALL, unix.SYS_MUNLOCKALL,
	unix.SYS_PKEY_ALLOC, unix.SYS_PKEY_FREE, unix.SYS_PKEY_MPROTECT,
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMDT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	// Signals and timers.
	unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGSUSPEND, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
	unix.SYS_GETITIMER, unix.SYS_SETITIMER, unix.SYS_TIMES,
	unix.SYS_TIMER_CREATE, unix.SYS_TIMER_SETTIME, unix.SYS_TIMER_GETTIME, unix.SYS_TIMER_GETOVERRUN, unix.SYS_TIMER_DELETE,
	// Processes, and debugging them.
	unix.SYS_EXECVEAT, unix.SYS_WAITID, unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_PRLIMIT64,
	unix.SYS_GETPGID, unix.SYS_SETPGID, unix.SYS_GETSID, unix.SYS_GETGROUPS, unix.SYS_CAPGET, unix.SYS_CAPSET,
	unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID, unix.SYS_SETFSUID, unix.SYS_SETFSGID,
	unix.SYS_GETPRIORITY, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_GET, unix.SYS_IOPRIO_SET, unix.SYS_SCHED_SETAFFINITY,
	unix.SYS_SCHED_GETPARAM, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_GETSCHEDULER, unix.SYS_SCHED_SETSCHEDULER,
	unix.SYS_SCHED_GET_PRIORITY_MIN, unix.SYS_SCHED_GET_PRIORITY_MAX, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV,
	unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE, unix.SYS_LANDLOCK_RESTRICT_SELF,
}

// Workload confines the calling thread, and the program that it goes on to exec,
// as a whole sandbox of programs. The caller has given it namespaces and a root of
// its own, which hide the host. This keeps them so, and bars writes outside writable.
func Workload(writable []string) error {
	abi, err := landlockABI()
	if err != nil {
		return err
	}
	rules, err := emptyRuleset(abi)
	if err != nil {
		return err
	}
	defer rules.close()
	const devices = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
	err = errors.Join(rules.allow(mayRun, "/"), rules.allow(rules.handled&^devices, writable...),
		os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
	if err != nil {
		return fmt.Errorf("cannot confine the sandbox: %w", err)
	}
	return errors.Join(rules.enforce(), installFilter(workloadFilter(nil)))
}

// workloadFilter looks at the rules in first before its own.
func workloadFilter(first []unix.SockFilter) []unix.SockFilter {
	p := []unix.SockFilter{load(offsetArch), skipIfEqual(auditArch, 1, 0), ret(unix.SECCOMP_RET_KILL_PROCESS), load(offsetCall)}
	p = append(p, first...)
	for _, call := range slices.Concat(allowed, allowedOnArch, workloadCalls, workloadCallsOnArch) {
		p = append(p, allow(call)...)
	}
	return slices.Concat(p,
		allow(unix.SYS_CLONE, argLacks(0, unix.CLONE_NEWUSER)),
		// A network namespace does not hold every family: vsock, for one, reaches past it.
		allow(unix.SYS_SOCKET, argIsOneOf(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)),
		[]unix.SockFilter{refuse},
	)
}

func argIsOneOf(n uint32, values ...uint32) check {
	c := check{load(offsetArgs + 8*n)}
	for i, value := range values {
		c = append(c, skipIfEqual(value, uint8(len(values)-i), 0))
	}
	return append(c, refuse)
}
