package session

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"cohort/session/workspace"
	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// Copy names a file or a folder on each side.
type Copy struct {
	Sandbox string `json:"sandbox"`
	// Host is absolute. Guest starts at /workspace unless it is.
	Host  string `json:"host"`
	Guest string `json:"guest"`
}

// CopyIn copies from the host to a sandbox, as cp -r would.
func (m *Manager) CopyIn(ctx context.Context, c Copy) error {
	_, conn, err := m.connected(ctx, c.Sandbox)
	if err != nil {
		return err
	}
	dir, name := path.Dir(c.Guest), path.Base(c.Guest)
	if strings.HasSuffix(c.Guest, "/") || isFolder(ctx, conn.link, c.Guest) {
		dir, name = c.Guest, filepath.Base(c.Host)
	}
	pack := func(w io.Writer) error { return workspace.CopyIn(ctx, w, c.Host, name, m.private()) }
	if err := conn.pair.OutsideTurns(ctx, func() error { return unpack(ctx, conn.link, dir, pack) }); err != nil {
		return fmt.Errorf("cannot copy %s: %w", c.Host, err)
	}
	return nil
}

func isFolder(ctx context.Context, guest *link.Client, name string) bool {
	archive := guest.Pack(ctx, name)
	defer archive.Close()
	header, err := tar.NewReader(archive).Next()
	return err == nil && header.Typeflag == tar.TypeDir
}

// unpack has the guest extract the tar that pack writes.
func unpack(ctx context.Context, guest *link.Client, dir string, pack func(io.Writer) error) error {
	return pipe.Run(pack, func(archive io.Reader) error { return guest.Unpack(ctx, dir, archive) })
}

// CopyOut copies from a sandbox to the host, and replaces nothing there.
func (m *Manager) CopyOut(ctx context.Context, c Copy) error {
	_, conn, err := m.connected(ctx, c.Sandbox)
	if err != nil {
		return err
	}
	from := path.Clean(c.Guest)
	if !path.IsAbs(from) {
		from = path.Join("/workspace", from)
	}
	if from == "/" {
		return problem.New("cannot copy the sandbox's whole root").Hint("Name a file or a folder in it")
	}
	archive := conn.link.Pack(ctx, c.Guest)
	defer archive.Close()
	result, err := workspace.CopyOut(c.Host, path.Base(from), archive, keepLimit)
	for _, warning := range result.Warnings() {
		vm.ProgressOf(ctx)(vm.Step{Text: warning, Warning: true})
	}
	if err != nil {
		return fmt.Errorf("cannot copy %s: %w", c.Guest, err)
	}
	return nil
}
