//go:build linux

package vmm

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

	"cohort/vm/vmm/confine"
)

// Jail is the one folder that a VMM sees, made afresh for each run. Once the VMM
// has started, anything in it may be a trap, so only these methods touch it.
type Jail struct {
	Dir  string // its last element is "root", as Firecracker's jailer wants
	User confine.User
}

// OutDir is the folder in a Jail where Lend puts files.
const OutDir = "out"

// pin opens name without following a symlink. The result's path, from fdPath,
// cannot be redirected and is short enough for a socket's address.
func (j Jail) pin(name string, kind fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(j.Dir, name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != kind {
		f.Close()
		return nil, fmt.Errorf("the VMM has replaced %s", f.Name())
	}
	return f, nil
}

func fdPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// Dial connects to a socket in the jail, and waits for it to appear if it must.
func (j Jail) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	for {
		conn, err := j.dialOnce(ctx, name)
		early := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EAGAIN)
		if !early {
			return conn, err
		}
		if err := Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (j Jail) dialOnce(ctx context.Context, name string) (*net.UnixConn, error) {
	socket, err := j.pin(name, fs.ModeSocket)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: fdPath(socket)})
}

// Listen makes a listening socket to hand to the VMM.
func (j Jail) Listen(name string) (*os.File, error) {
	dir, err := j.pin(".", fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: fdPath(dir) + "/" + name})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// Lend creates the named files in dir, and lets the VMM write them in OutDir
// for as long as write runs.
func (j Jail) Lend(dir string, names []string, write func() error) error {
	out, err := j.pin(OutDir, fs.ModeDir)
	if err != nil {
		return err
	}
	defer out.Close()
	for _, name := range names {
		path, lent := filepath.Join(dir, name), filepath.Join(fdPath(out), name)
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
		if err := errors.Join(j.User.Give(path), os.Link(path, lent)); err != nil {
			return err
		}
		defer os.Remove(lent)
	}
	return write()
}

// dropMemory unlinks any saved memory in one of the jail's folders.
func (j Jail) dropMemory(folder string) {
	dir, err := j.pin(folder, fs.ModeDir)
	if err != nil {
		return // it all goes when the VMM ends
	}
	defer dir.Close()
	os.Remove(filepath.Join(fdPath(dir), StateFile))
	os.Remove(filepath.Join(fdPath(dir), RAMFile))
}

// Sleep waits for d, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
