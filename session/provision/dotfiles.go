package provision

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"cohort/session/sandbox"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

const (
	// dotfilesFolder, in the config folder, has what each sandbox's home folder gets.
	dotfilesFolder   = "dotfiles"
	maxDotfilesBytes = 32 << 20
)

// copyDotfiles puts the user's chosen files in the guest's home folder. The
// sandbox is of use without them, so a failure is only a warning.
func (p *Provisioner) copyDotfiles(ctx context.Context, op *sandbox.Operation) {
	dir := filepath.Join(p.Home.Config, dotfilesFolder)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return
	}
	var packed bytes.Buffer
	limit := &pipe.Limit{To: &packed, Left: maxDotfilesBytes}
	archive := tar.NewWriter(limit)
	if err := errors.Join(packDotfiles(archive, dir, "."), archive.Close()); limit.Overflowed() {
		op.Warn("Your dotfiles were left out: they hold more than %d MiB\nKeep only settings in %s", maxDotfilesBytes>>20, dir)
		return
	} else if err != nil {
		op.Warn("Your dotfiles were left out: %s\nMend or remove that file", problem.Text(err))
		return
	}
	status, output, err := op.Sandbox.Conn().RunBriefly(ctx, []string{"sh", "-c", "cd && tar -xmf -"}, &packed)
	if err == nil && status != 0 {
		err = errors.New(output.Lines(3))
	}
	if err != nil {
		op.Warn("Your dotfiles could not all be copied in: %s", problem.Text(err))
	}
}

// packDotfiles follows symlinks, which is how the user points at the real files.
// The kernel ends a loop of them.
func packDotfiles(archive *tar.Writer, top, name string) error {
	source := filepath.Join(top, name)
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		entries, err := os.ReadDir(source)
		for _, entry := range entries {
			if err == nil && entry.Name() != ".git" {
				err = packDotfiles(archive, top, path.Join(name, entry.Name()))
			}
		}
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file", source)
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size()}); err != nil {
		return err
	}
	_, err = file.WriteTo(archive)
	return err
}
