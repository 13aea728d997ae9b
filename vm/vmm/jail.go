package vmm

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"cohort/vm/confine"
	"cohort/vm/statedir"
)

// Jail is the one folder that a VMM sees, made afresh for each run. Once the VMM
// has started, anything in it may be a trap, so only these methods touch it.
type Jail struct {
	Dir  string // its last element is "root", as Firecracker's jailer wants
	User confine.User
}

// OutDir is the folder in a Jail where Lend puts files.
const OutDir = "out"

// Dial connects to a socket in the jail, and waits for it to appear if it must.
func (j Jail) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	return statedir.Untrusted(j.Dir).Dial(ctx, name)
}

// Listen makes a listening socket to hand to the VMM.
func (j Jail) Listen(name string) (*os.File, error) { return statedir.Untrusted(j.Dir).Listen(name) }

// Lend creates the named files in dir, and lets the VMM write them in OutDir
// for as long as write runs.
func (j Jail) Lend(dir string, names []string, write func() error) error {
	out, err := statedir.Untrusted(j.Dir).Pin(OutDir, fs.ModeDir)
	if err != nil {
		return err
	}
	defer out.Close()
	for _, name := range names {
		path, lent := filepath.Join(dir, name), filepath.Join(out.Path, name)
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
	dir, err := statedir.Untrusted(j.Dir).Pin(folder, fs.ModeDir)
	if err != nil {
		return // it all goes when the VMM ends
	}
	defer dir.Close()
	os.Remove(filepath.Join(dir.Path, StateFile))
	os.Remove(filepath.Join(dir.Path, RAMFile))
}
