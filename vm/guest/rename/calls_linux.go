package rename

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ownCall, as the sixth argument that no rename has, lets this package's own calls through.
const ownCall = 0x636f686f

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id        uint64
	thread, _ uint32
	number    int32
	_         uint32
	_         uint64
	arguments [6]uint64
}

type response struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// The numbers of the older calls, where the architecture has them.
var sysRename, sysRenameat = map[string]int32{"amd64": 82, "arm64": -1}[runtime.GOARCH], int32(unix.SYS_RENAMEAT)

// Serve holds the renames of this process and of all that it will start. It needs
// CAP_SYS_ADMIN now, and CAP_SYS_PTRACE for as long as it serves. anchor is a folder
// of the overlay that is never empty.
func Serve(anchor string) error {
	const numberAt, sixthArgumentAt = 0, 56
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	branch := func(value int32, ifEqual, otherwise uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(value), Jt: ifEqual, Jf: otherwise}
	}
	// The runtime's filter has refused other architectures' calls.
	filter := []unix.SockFilter{
		load(numberAt), branch(sysRename, 4, 0), branch(sysRenameat, 3, 0), branch(unix.SYS_RENAMEAT2, 0, 3),
		load(sixthArgumentAt), branch(ownCall, 1, 0),
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	install := func(flags uintptr) (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	// Since Linux 5.19, a signal need not break off a call that has been heard.
	fd, errno := install(flags | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL {
		fd, errno = install(flags)
	}
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	// Since Linux 6.6, this hands the CPU straight from the caller to the listener and back.
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go listener(fd).serve(&overlay{anchor: anchor})
	return nil
}

type listener uintptr

func (l listener) ioctl(request uintptr, argument unsafe.Pointer) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(argument))
	return errno == 0
}

// letGo fails only for a call that a signal has broken off.
func (l listener) letGo(n *notification) {
	l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
}

func (l listener) serve(o *overlay) {
	for {
		n := new(notification)
		if !l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)) {
			continue
		}
		from, to, exchanges := n.operands()
		source := n.path(from)
		if !exchanges && !isFolder(unix.AT_FDCWD, source) {
			l.letGo(n)
			continue
		}
		go func() {
			defer l.letGo(n)
			// After a failure the caller gets the kernel's own answer.
			target := n.path(to)
			if _ = o.makeMovable(source, target, n.user()); exchanges {
				_ = o.makeMovable(target, source, n.user())
			}
		}()
	}
}

// An operand is a descriptor, and the address of a path that starts there.
type operand struct {
	dir     int32
	address uint64
}

func (n *notification) operands() (from, to operand, exchanges bool) {
	a := n.arguments
	if n.number == sysRename {
		return operand{unix.AT_FDCWD, a[0]}, operand{unix.AT_FDCWD, a[1]}, false
	}
	return operand{int32(a[0]), a[1]}, operand{int32(a[2]), a[3]}, n.number == unix.SYS_RENAMEAT2 && a[4]&unix.RENAME_EXCHANGE != 0
}

// path names an operand for this process. It is "" for what no rename would take.
func (n *notification) path(o operand) string {
	var text [unix.PathMax]byte
	// A read that reaches an unmapped page may fail whole, so the next page is asked for apart.
	first := min(len(text), os.Getpagesize()-int(o.address%uint64(os.Getpagesize())))
	size, _ := unix.ProcessVMReadv(int(n.thread), []unix.Iovec{{Base: &text[0], Len: uint64(len(text))}},
		[]unix.RemoteIovec{{Base: uintptr(o.address), Len: first}, {Base: uintptr(o.address) + uintptr(first), Len: len(text) - first}}, 0)
	before, _, whole := bytes.Cut(text[:max(size, 0)], []byte{0})
	name := strings.TrimRight(string(before), "/")
	if !whole || slices.Contains([]string{".", ".."}, path.Base(name)) {
		return ""
	}
	start := fmt.Sprint("fd/", o.dir)
	if name[0] == '/' {
		start = "root"
	} else if o.dir == unix.AT_FDCWD {
		start = "cwd"
	}
	return fmt.Sprintf("/proc/%d/%s/%s", n.thread, start, name)
}

// user is the caller's effective id, or nobody's if it has gone.
func (n *notification) user() uint32 {
	var process unix.Stat_t
	if err := unix.Stat(fmt.Sprint("/proc/", n.thread), &process); err != nil {
		return ^uint32(0)
	}
	return process.Uid
}

func isFolder(dir int, name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// move is a rename that is not held.
func move(fromDir int, from string, toDir int, to string, flags uintptr) error {
	fromText, fromErr := unix.BytePtrFromString(from)
	toText, toErr := unix.BytePtrFromString(to)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	_, _, errno := unix.Syscall6(unix.SYS_RENAMEAT2, uintptr(fromDir), uintptr(unsafe.Pointer(fromText)), uintptr(toDir), uintptr(unsafe.Pointer(toText)), flags, ownCall)
	if errno != 0 {
		return errno
	}
	return nil
}
