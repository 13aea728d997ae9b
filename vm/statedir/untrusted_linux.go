package statedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
)

// Untrusted is a folder that a running machine can write, so any name in it may
// have become a symlink.
type Untrusted string

// Pin opens name without following a symlink. The result's path, from PinnedPath,
// cannot be redirected and is short enough for a socket's address.
func (d Untrusted) Pin(name string, kind fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(string(d), name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != kind {
		f.Close()
		return nil, fmt.Errorf("the machine has replaced %s", f.Name())
	}
	return f, nil
}

// PinnedPath returns a path to the file that Pin opened.
func PinnedPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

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
	return new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: PinnedPath(socket)})
}

// Listen makes a listening socket to hand to the machine.
func (d Untrusted) Listen(name string) (*os.File, error) {
	dir, err := d.Pin(".", fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: PinnedPath(dir) + "/" + name})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}
