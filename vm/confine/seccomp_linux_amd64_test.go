package confine

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// onARM64 has the call that a C library makes there, in place of one that only x86-64 has.
var onARM64 = map[uint32]uint32{
	unix.SYS_OPEN: unix.SYS_OPENAT, unix.SYS_STAT: unix.SYS_NEWFSTATAT, unix.SYS_LSTAT: unix.SYS_NEWFSTATAT,
	unix.SYS_ACCESS: unix.SYS_FACCESSAT, unix.SYS_READLINK: unix.SYS_READLINKAT, unix.SYS_PIPE: unix.SYS_PIPE2,
	unix.SYS_DUP2: unix.SYS_DUP3, unix.SYS_POLL: unix.SYS_PPOLL, unix.SYS_SELECT: unix.SYS_PSELECT6,
	unix.SYS_EPOLL_WAIT: unix.SYS_EPOLL_PWAIT, unix.SYS_TIME: unix.SYS_CLOCK_GETTIME, unix.SYS_GETPGRP: unix.SYS_GETPGID,
	unix.SYS_ARCH_PRCTL: unix.SYS_PRCTL,

	unix.SYS_FORK: unix.SYS_CLONE, unix.SYS_VFORK: unix.SYS_CLONE, unix.SYS_CREAT: unix.SYS_OPENAT,
	unix.SYS_MKDIR: unix.SYS_MKDIRAT, unix.SYS_RMDIR: unix.SYS_UNLINKAT, unix.SYS_MKNOD: unix.SYS_MKNODAT,
	unix.SYS_UNLINK: unix.SYS_UNLINKAT, unix.SYS_RENAME: unix.SYS_RENAMEAT, unix.SYS_LINK: unix.SYS_LINKAT,
	unix.SYS_SYMLINK: unix.SYS_SYMLINKAT, unix.SYS_CHMOD: unix.SYS_FCHMODAT, unix.SYS_CHOWN: unix.SYS_FCHOWNAT,
	unix.SYS_LCHOWN: unix.SYS_FCHOWNAT, unix.SYS_UTIME: unix.SYS_UTIMENSAT, unix.SYS_UTIMES: unix.SYS_UTIMENSAT,
	unix.SYS_GETDENTS: unix.SYS_GETDENTS64, unix.SYS_ALARM: unix.SYS_SETITIMER, unix.SYS_PAUSE: unix.SYS_PPOLL,
	unix.SYS_EPOLL_CREATE: unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD: unix.SYS_EVENTFD2, unix.SYS_SIGNALFD: unix.SYS_SIGNALFD4,
	unix.SYS_INOTIFY_INIT: unix.SYS_INOTIFY_INIT1,
}

// permits runs a filter as the kernel would, on a call whose arguments are all 0.
func permits(program []unix.SockFilter, call uint32) bool {
	var value uint32
	for i := 0; ; i++ {
		switch step := program[i]; {
		case step == ret(step.K):
			return step.K == unix.SECCOMP_RET_ALLOW
		case step == load(step.K):
			value = map[uint32]uint32{offsetCall: call, offsetArch: auditArch}[step.K]
		case step.Code == skipIfEqual(0, 0, 0).Code && value == step.K:
			i += int(step.Jt)
		default:
			i += int(step.Jf)
		}
	}
}

func TestWhatX86MayDoARM64MayDoToo(t *testing.T) {
	for name, c := range map[string]struct {
		program []unix.SockFilter
		calls   []uint32
	}{
		"a VMM":      {filter(false, anyPID), allowedOnArch},
		"a workload": {workloadFilter(nil), slices.Concat(allowedOnArch, workloadCallsOnArch)},
	} {
		for _, call := range c.calls {
			if instead, known := onARM64[call]; !known || !permits(c.program, instead) {
				t.Errorf("%s may make call %d, but not what stands for it on arm64 (%d)", name, call, instead)
			}
		}
		if permits(c.program, unix.SYS_MOUNT) {
			t.Errorf("%s may mount", name)
		}
	}
}
