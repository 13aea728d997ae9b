package hostfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
)

// Untrusted is a folder that a running machine can write, so any name in it may
// have become a symlink.
type Untrusted string

// Pin is the function Pin for a name that must be of one kind.
func (d Untrusted) Pin(name string, kind fs.FileMode) (Pinned, error) {
	path := filepath.Join(string(d), name)
	pinned, err := Pin(path)
	if err == nil && pinned.Type != kind {
		return Pinned{}, errors.Join(fmt.Errorf("the machine has replaced %s", path), pinned.Close())
	}
	return pinned, err
}

// Dial connects to a socket in the folder, and waits for it to appear if it must.
func (d Untrusted) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	for {
		conn, err := d.dialOnce(ctx, name)
		early := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EAGAIN)
		if !early {
			return conn, err
		}
		if err := vm.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (d Untrusted) dialOnce(ctx context.Context, name string) (*net.UnixConn, error) {
	socket, err := d.Pin(name, fs.ModeSocket)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: socket.Path})
}

// Listen makes a listening socket to hand to the machine.
func (d Untrusted) Listen(name string) (*os.File, error) {
	dir, err := d.Pin(".", fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: dir.Path + "/" + name})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}
