package pipe

import (
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// Socket returns the ends of a unix socket: one for this process, and one to hand to another.
func Socket() (near *net.UnixConn, far *os.File, err error) {
	syscall.ForkLock.RLock() // macOS cannot open them with close-on-exec.
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	if syscall.ForkLock.RUnlock(); err != nil {
		return nil, nil, err
	}
	far = os.NewFile(uintptr(fds[1]), "socket")
	if near, err = TakeSocket(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		far.Close()
	}
	return near, far, err
}

// TakeSocket makes a connection of the far end of a Socket, and closes the file.
func TakeSocket(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// A Duplex is a connection whose directions end apart.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join relays between a and b until both directions have ended or one has failed, and closes both.
// It is for ends that cannot tell a failure from an end, as ssh's channels cannot. For TCP there is link.Splice.
func Join(a, b Duplex) error {
	closeBoth := func() { a.Close(); b.Close() }
	defer closeBoth()
	var directions errgroup.Group
	for _, ends := range [][2]Duplex{{a, b}, {b, a}} {
		directions.Go(func() error {
			_, err := io.Copy(ends[0], ends[1])
			if err != nil {
				closeBoth()
			}
			_ = ends[0].CloseWrite() // A peer that has gone needs no end.
			return err
		})
	}
	return directions.Wait()
}
