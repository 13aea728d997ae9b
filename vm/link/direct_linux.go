package link

import (
	"io"
	"syscall"
	"unsafe"
)

// Direct reads and writes file without announcing each call to Go's scheduler. An
// announced call wakes the runtime's monitor thread, which then polls every 20 µs
// and takes a fifth of all that a flood costs.
//
// A call that blocked would stop the whole process, so file must be non-blocking,
// and no other process may be able to change that.
func Direct(file Pollable) io.ReadWriteCloser {
	raw, err := file.SyscallConn()
	if err != nil {
		return file // which fails in the same way
	}
	return direct{file, raw}
}

type direct struct {
	io.Closer
	raw syscall.RawConn
}

func (d direct) Read(p []byte) (int, error) {
	n, err := transfer(d.raw.Read, syscall.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (d direct) Write(p []byte) (done int, err error) {
	for n := 0; done < len(p) && err == nil; done += n {
		n, err = transfer(d.raw.Write, syscall.SYS_WRITE, p[done:])
	}
	return done, err
}

func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	if err := whenReady(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		return errno != syscall.EAGAIN
	}); err != nil {
		return 0, err
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
