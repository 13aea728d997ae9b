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
func Direct(file Pollable) DirectFile {
	raw, err := file.SyscallConn()
	if err != nil {
		return indirect{file} // which fails in the same way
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

func (d direct) TryWrite(p []byte) (n int) {
	_ = d.raw.Write(func(fd uintptr) bool {
		n, _ = rawCall(syscall.SYS_WRITE, fd, p)
		return true
	})
	return n
}

func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (n int, err error) {
	var errno syscall.Errno
	if err := whenReady(func(fd uintptr) bool {
		n, errno = rawCall(call, fd, p)
		return errno != syscall.EAGAIN
	}); err != nil {
		return 0, err
	}
	if errno != 0 {
		return 0, errno
	}
	return n, nil
}

func rawCall(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
