//go:build linux

// Package untrusted has the folders that a sandbox's users fill. What they have
// written belongs to them and may be any trap. So it is only read or removed by
// helpers, which have no right on the host either.
//
// The package holds no state. In a helper, one goroutine watches for the caller's end.
package untrusted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"cohort/vm/jail/tree"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// MakeFolder makes a folder that a sandbox's root can fill. The caller could not
// give it away, so it is open to all, and a folder above must keep others out.
func MakeFolder(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o777)
}

// ReplaceEmpty puts one folder from MakeFolder in the place of another, which os.Rename refuses.
func ReplaceEmpty(full, empty string) error {
	if err := unix.Rename(full, empty); err != nil {
		return &os.LinkError{Op: "rename", Old: full, New: empty, Err: err}
	}
	return nil
}

// Run runs a task that calls Enter. Its error is safe to show.
func Run[A any](ctx context.Context, task userns.Task[A], ids userns.IDs, argument A) ([]byte, error) {
	return RunWith(ctx, task, ids, argument, nil)
}

// RunWith is Run for a task that gets extra as userns.ExtraFD.
func RunWith[A any](ctx context.Context, task userns.Task[A], ids userns.IDs, argument A, extra *os.File) ([]byte, error) {
	lifeline, alive, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer lifeline.Close()
	defer alive.Close()
	out, err := task.Run(ctx, userns.Command{IDs: ids, Stdin: lifeline, Extra: extra}, argument)
	if err != nil && ctx.Err() == nil {
		err = errors.New(safetext.Lines(problem.Text(err)))
	}
	return out, err
}

// Enter opens folders as the caller, and then makes the helper the sandbox's root.
func Enter(h userns.Helper, paths ...string) (open []*os.File, err error) {
	for _, path := range paths {
		dir, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		open = append(open, dir)
	}
	go func() {
		// If the caller dies, the next one takes over and must find nothing still at work.
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	return open, h.SwitchUser()
}

var emptyTask = userns.Define("remove", func(h userns.Helper, path string) error {
	open, err := Enter(h, path)
	if err != nil {
		return err
	}
	return tree.Empty(open[0])
})

// Empty removes all that is in a folder from MakeFolder.
func Empty(ctx context.Context, ids userns.IDs, path string) error {
	// No helper is needed for what the caller owns, and root's way is as safe.
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
		err = tree.Empty(dir)
	}
	if errors.Is(err, fs.ErrPermission) { // A guest can shut the folder itself too.
		_, err = Run(ctx, emptyTask, ids, path)
	}
	return err
}

// Remove removes a folder from MakeFolder, if it is there.
func Remove(ctx context.Context, ids userns.IDs, dir string) error {
	err := Empty(ctx, ids, dir)
	if err == nil {
		err = os.Remove(dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove %s: %s", dir, safetext.Lines(err.Error()))
	}
	return nil
}

type measurement struct {
	Path  string
	Least int64
}

var measureTask = userns.Define("measure", func(h userns.Helper, m measurement) error {
	open, err := Enter(h, m.Path)
	if err != nil {
		return err
	}
	space, err := tree.Measure(context.Background(), open[0], m.Least)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(space))
})

// Measure is tree.Measure of a folder from MakeFolder.
func Measure(ctx context.Context, ids userns.IDs, path string, least int64) (space int64, err error) {
	// As for removing, no helper is needed for what the caller may read.
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
		space, err = tree.Measure(ctx, dir, least)
	}
	if errors.Is(err, fs.ErrPermission) {
		var out []byte
		if out, err = Run(ctx, measureTask, ids, measurement{path, least}); err == nil {
			err = json.Unmarshal(out, &space)
		}
	}
	return space, err
}

// SyncAll makes all files on dir's file system survive a power cut. A tree has too
// many to sync one by one.
func SyncAll(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}
