package vmm

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"cohort/vm/confine"
	"cohort/vm/hostfs"
)

// Jail is the one folder that a VMM sees, made afresh for each run. Once the VMM
// has started, anything in it may be a trap, so only these methods touch it.
type Jail struct {
	Dir  string // its last element is "root", as Firecracker's jailer wants
	User confine.User
}

// The folders of a Jail. Lend puts files in OutDir.
const (
	OutDir     = "out"
	OverlayDir = "overlays"
)

// InJail is the path in a Jail of one file of the disk's chain.
func InJail(name string) string {
	if name == DiskFile {
		return name
	}
	return filepath.Join(OverlayDir, name)
}

// Dial connects to a socket in the jail, and waits for it to appear if it must.
func (j Jail) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	return hostfs.Untrusted(j.Dir).Dial(ctx, name)
}

// Listen makes a listening socket to hand to the VMM.
func (j Jail) Listen(name string) (*os.File, error) { return hostfs.Untrusted(j.Dir).Listen(name) }

// Lend creates the named files in dir if they are missing, and lets the VMM write them in OutDir
// for as long as write runs.
func (j Jail) Lend(dir string, names []string, write func() error) error {
	out, err := hostfs.Untrusted(j.Dir).Pin(OutDir, fs.ModeDir)
	if err != nil {
		return err
	}
	defer out.Close()
	for _, name := range names {
		path, lent := filepath.Join(dir, name), filepath.Join(out.Path, name)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Close(), j.User.Give(path), os.Link(path, lent)); err != nil {
			return err
		}
		defer os.Remove(lent)
	}
	return write()
}

// link gives a file its name in one of the jail's folders too.
func (j Jail) link(path, folder string) error {
	dir, err := hostfs.Untrusted(j.Dir).Pin(folder, fs.ModeDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.Link(path, filepath.Join(dir.Path, filepath.Base(path)))
}

// unlink removes names from one of the jail's folders. What stays goes when the VMM ends.
func (j Jail) unlink(folder string, names ...string) {
	dir, err := hostfs.Untrusted(j.Dir).Pin(folder, fs.ModeDir)
	if err != nil {
		return
	}
	defer dir.Close()
	for _, name := range names {
		os.Remove(filepath.Join(dir.Path, name))
	}
}

func (j Jail) dropMemory(folder string) { j.unlink(folder, StateFile, RAMFile) }
