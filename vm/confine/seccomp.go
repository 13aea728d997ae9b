//go:build linux

package confine

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allowed are the calls that need no look at their arguments. What is missing
// matters most, as Landlock stops none of it: connect, socketpair (a datagram
// socket can send anywhere), io_uring, chmod, truncate, keyctl and System V IPC.
var allowed = []uint32{
	// Files.
	unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_CLOSE_RANGE, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_PIPE2,
	unix.SYS_READ, unix.SYS_READV, unix.SYS_PREAD64, unix.SYS_PREADV, unix.SYS_PREADV2,
	unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_PWRITEV, unix.SYS_PWRITEV2,
	unix.SYS_LSEEK, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FADVISE64,
	unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FSTATFS, unix.SYS_STATFS, unix.SYS_GETDENTS64,
	unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_READLINKAT, unix.SYS_GETCWD, unix.SYS_CHDIR, unix.SYS_UMASK,
	// Sockets that it was given or has accepted.
	unix.SYS_LISTEN, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_SHUTDOWN,
	unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_SENDTO, unix.SYS_SENDMSG,
	unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT,
	// Memory.
	unix.SYS_BRK, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE,
	unix.SYS_MSYNC, unix.SYS_MINCORE, unix.SYS_MEMFD_CREATE, unix.SYS_MEMBARRIER,
	// Waiting and time.
	unix.SYS_FUTEX, unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_EVENTFD2, unix.SYS_SIGNALFD4,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,
	unix.SYS_TIMERFD_CREATE, unix.SYS_TIMERFD_SETTIME, unix.SYS_TIMERFD_GETTIME,
	unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_GETRES, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_NANOSLEEP, unix.SYS_GETTIMEOFDAY,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_RT_SIGPENDING,
	unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL, unix.SYS_SCHED_YIELD,
	// Itself. The ids can only be given up, as it has no privilege to regain.
	unix.SYS_EXECVE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_WAIT4, unix.SYS_SETSID, unix.SYS_PRCTL, unix.SYS_SECCOMP,
	unix.SYS_SET_TID_ADDRESS, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ, unix.SYS_SETGROUPS, unix.SYS_SETGID, unix.SYS_SETUID,
	unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
	unix.SYS_GETRESUID, unix.SYS_GETRESGID, unix.SYS_GETRLIMIT, unix.SYS_SETRLIMIT, unix.SYS_GETRUSAGE,
	unix.SYS_SCHED_GETAFFINITY, unix.SYS_GETCPU, unix.SYS_GETRANDOM, unix.SYS_SYSINFO, unix.SYS_UNAME,
}

// anyPID leaves it to Landlock to keep signals inside the child.
const anyPID = 0

// The ioctls that aim SIGIO at another process.
const fioSetOwn, siocSetPgrp = 0x8901, unix.SIOCSPGRP

// filter returns a program that fails every other call with ENOSYS, which
// programs take for an old kernel and work around.
func filter(bind bool, pid int) []unix.SockFilter {
	p := []unix.SockFilter{load(offsetArch), skipIfEqual(auditArch, 1, 0), ret(unix.SECCOMP_RET_KILL_PROCESS)}
	p = append(p, load(offsetCall))
	for _, call := range slices.Concat(allowed, allowedOnArch) {
		p = append(p, allow(call)...)
	}
	p = slices.Concat(p,
		allow(unix.SYS_IOCTL, commandIsNot(fioSetOwn), commandIsNot(siocSetPgrp)),
		allow(unix.SYS_FCNTL, commandIsNot(unix.F_SETOWN), commandIsNot(unix.F_SETOWN_EX), commandIsNot(unix.F_SETLEASE)),
		allow(unix.SYS_CLONE, argLacks(0, unix.CLONE_NEWUSER)),
		allow(unix.SYS_PRLIMIT64, argIs(0, 0)),
		allow(unix.SYS_GETPGID, argIs(0, 0)), // getpgrp on arm64, without which bash does not start
	)
	if pid == anyPID {
		p = slices.Concat(p, allow(unix.SYS_TGKILL), allow(unix.SYS_TKILL))
	} else {
		p = append(p, allow(unix.SYS_TGKILL, argIs(0, uint32(pid)))...)
	}
	if bind {
		p = slices.Concat(p,
			allow(unix.SYS_SOCKET, argIs(0, unix.AF_UNIX), argIs(1, unix.SOCK_STREAM|unix.SOCK_CLOEXEC)),
			allow(unix.SYS_BIND),
		)
	}
	return append(p, refuse)
}

func installFilter(program []unix.SockFilter) error {
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&header))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}

// Offsets in the kernel's seccomp_data. An argument's low half comes first.
const offsetCall, offsetArch, offsetArgs = 0, 4, 16

var refuse = ret(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS))

// A check refuses the call or falls through.
type check = []unix.SockFilter

// allow permits call if every check passes. Other calls jump over it.
func allow(call uint32, checks ...check) []unix.SockFilter {
	body := append(slices.Concat(checks...), ret(unix.SECCOMP_RET_ALLOW))
	return append([]unix.SockFilter{skipIfEqual(call, 0, uint8(len(body)))}, body...)
}

func argIs(n, value uint32) check {
	return check{load(offsetArgs + 8*n), skipIfEqual(value, 1, 0), refuse}
}

// commandIsNot looks at the second argument of ioctl or fcntl.
func commandIsNot(value uint32) check {
	return check{load(offsetArgs + 8), skipIfEqual(value, 0, 1), refuse}
}

func argLacks(n, bits uint32) check {
	return check{load(offsetArgs + 8*n), {Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: bits, Jf: 1}, refuse}
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func skipIfEqual(value uint32, then, otherwise uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: then, Jf: otherwise}
}

func ret(verdict uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: verdict}
}
