package guest

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A master is the guest's end of a PTY. Go's poller would wake a thread for each 4 KiB
// of a flood, even while the reader is busy. So the poller has only two epoll files
// that stand for the master, each of which is silent unless somebody waits on it.
type master struct {
	*os.File           // non-blocking, and unknown to the poller
	readable, writable watch
}

// A watch is an epoll file that holds one descriptor.
type watch struct {
	epoll *os.File
	raw   syscall.RawConn
	on    bool
}

// newMaster takes over file, which the poller must not have.
func newMaster(file *os.File) (*master, error) {
	m, fd := &master{File: file}, int(file.Fd())
	if err := errors.Join(unix.SetNonblock(fd, true), eraseWholeCharacters(fd), m.readable.open(fd), m.writable.open(fd)); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

func (w *watch) open(fd int) error {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	failure := errors.Join(unix.SetNonblock(epoll, true), unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{}))
	w.epoll = os.NewFile(uintptr(epoll), "epoll")
	w.raw, err = w.epoll.SyscallConn()
	return errors.Join(failure, err)
}

// Close unblocks reads and writes.
func (m *master) Close() error {
	return errors.Join(m.readable.epoll.Close(), m.writable.epoll.Close(), m.File.Close())
}

func (m *master) SetReadDeadline(t time.Time) error { return m.readable.epoll.SetReadDeadline(t) }

// SyscallConn is the only way to read or write that waits.
func (m *master) SyscallConn() (syscall.RawConn, error) {
	raw, err := m.File.SyscallConn()
	return rawMaster{raw, m}, err
}

type rawMaster struct {
	syscall.RawConn
	m *master
}

func (r rawMaster) Read(try func(fd uintptr) bool) error {
	return r.repeat(try, &r.m.readable, unix.EPOLLIN)
}

func (r rawMaster) Write(try func(fd uintptr) bool) error {
	return r.repeat(try, &r.m.writable, unix.EPOLLOUT)
}

// repeat calls try until it is done, and waits for the events in between.
func (r rawMaster) repeat(try func(fd uintptr) bool, w *watch, events uint32) (err error) {
	ended := w.raw.Read(func(epoll uintptr) (done bool) {
		err = r.Control(func(fd uintptr) {
			if done = try(fd); !done && !w.on {
				w.set(epoll, fd, events)
				done = try(fd) // Linux may announce nothing that came before.
			}
			if done && w.on {
				w.set(epoll, fd, 0)
			}
		})
		return done || err != nil
	})
	return cmp.Or(ended, err)
}

func (w *watch) set(epoll, fd uintptr, events uint32) {
	w.on = events != 0
	_ = unix.EpollCtl(int(epoll), unix.EPOLL_CTL_MOD, int(fd), &unix.EpollEvent{Events: events}) // It takes no memory, and both are open.
}
