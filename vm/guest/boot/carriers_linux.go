package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/link"
)

// serveSerial serves the link on virtio-serial, one host connection after another.
func serveSerial(server *link.Server) error {
	port, err := openSerial()
	if err != nil {
		return err
	}
	raw, err := port.SyscallConn()
	if err != nil {
		return err
	}
	for {
		// With no host, the port reads as EOF and polls as hung up. Go's poller
		// sleeps through that, as it wakes only for a change.
		err := errors.Join(port.SetDeadline(time.Time{}), raw.Read(func(fd uintptr) bool {
			state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, _ = unix.Poll(state, 0) // after a failure, Serve finds out
			return state[0].Revents != unix.POLLHUP
		}))
		if err != nil {
			return fmt.Errorf("cannot wait for the host: %w", err)
		}
		server.Serve(serialConn{link.Direct(port), port})
	}
}

// serialConn is one connection's use of the port. The port itself stays open, or
// the kernel would drop what the next host has already sent.
type serialConn struct {
	link.DirectFile
	port *os.File
}

func (c serialConn) Close() error { return c.port.SetDeadline(time.Unix(1, 0)) }

// openSerial waits for the port, which the VMM names after the driver has loaded.
func openSerial() (*os.File, error) {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(2 * time.Millisecond) {
		files, _ := filepath.Glob("/sys/class/virtio-ports/*/name") // the pattern is valid
		for _, file := range files {
			if name, err := os.ReadFile(file); err == nil && strings.TrimSpace(string(name)) == link.SerialPort {
				return os.OpenFile("/dev/"+filepath.Base(filepath.Dir(file)), os.O_RDWR, 0)
			}
		}
	}
	return nil, fmt.Errorf("the machine has no virtio-serial port named %s", link.SerialPort)
}

// serveVsock serves the link on each vsock connection from the host.
func serveVsock(server *link.Server) error {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: link.VsockPort}), unix.Listen(listener, 16))
	}
	if err != nil {
		return fmt.Errorf("cannot listen on vsock: %w", err)
	}
	for {
		fd, peer, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			time.Sleep(10 * time.Millisecond) // a reset by a snapshot, or a shortage that will pass
			continue
		}
		// A program in the guest could connect too, and be given root.
		if from, ok := peer.(*unix.SockaddrVM); !ok || from.CID != unix.VMADDR_CID_HOST {
			_ = unix.Close(fd)
			continue
		}
		go server.Serve(os.NewFile(uintptr(fd), "vsock"))
	}
}
