package changes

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
	"cohort/vm/problem"
)

// copyOutLimit bounds what a guest can put on the host for one path.
var copyOutLimit = workspace.Limit{Bytes: 4 << 30, Entries: 200_000}

// Copy names a file or a folder on each side.
type Copy struct {
	Sandbox string `json:"sandbox"`
	// Host is absolute. Guest starts at /workspace unless it is.
	Host  string `json:"host"`
	Guest string `json:"guest"`
}

// CopyIn copies from the host to a sandbox, as cp -r would.
func (w *Workspaces) CopyIn(ctx context.Context, c Copy) error {
	defer w.Sandboxes.Use(c.Sandbox)()
	conn, err := w.Sandboxes.Connected(ctx, c.Sandbox)
	if err != nil {
		return err
	}
	dir, name := path.Dir(c.Guest), path.Base(c.Guest)
	if strings.HasSuffix(c.Guest, "/") || isFolder(ctx, conn.Link, c.Guest) {
		dir, name = c.Guest, filepath.Base(c.Host)
	}
	var result workspace.Report
	pack := func(to io.Writer) (err error) {
		result, err = workspace.CopyIn(ctx, to, c.Host, name, w.Private())
		return err
	}
	err = w.Pair(conn).OutsideTurns(ctx, func() error { return conn.Unpack(ctx, dir, pack) })
	return reportCopy(ctx, "copy "+c.Host, result.Warnings(), err)
}

func isFolder(ctx context.Context, guest *link.Client, name string) bool {
	archive := guest.Pack(ctx, name)
	defer archive.Close()
	header, err := tar.NewReader(archive).Next()
	return err == nil && header.Typeflag == tar.TypeDir
}

// CopyOut copies from a sandbox to the host, and replaces nothing there.
func (w *Workspaces) CopyOut(ctx context.Context, c Copy) error {
	defer w.Sandboxes.Use(c.Sandbox)()
	conn, err := w.Sandboxes.Connected(ctx, c.Sandbox)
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
	archive := conn.Link.Pack(ctx, c.Guest)
	defer archive.Close()
	result, err := workspace.CopyOut(c.Host, path.Base(from), archive, copyOutLimit)
	return reportCopyOut(ctx, "copy "+c.Guest, result, err)
}

// Keep copies a path from /workspace to the same place in the project.
func (w *Workspaces) Keep(ctx context.Context, name, kept string) error {
	defer w.Sandboxes.Use(name)()
	conn, err := w.Sandboxes.Connected(ctx, name)
	if err != nil {
		return err
	}
	archive := conn.Link.Pack(ctx, kept)
	defer archive.Close()
	result, err := workspace.Extract(conn.Sandbox.Project.Dir, kept, archive, copyOutLimit)
	return reportCopyOut(ctx, "keep "+kept, result, err)
}

// reportCopyOut makes an error of a path that was left out whole. An old guest says nothing of a device.
func reportCopyOut(ctx context.Context, what string, result workspace.Report, err error) error {
	switch {
	case err != nil || result.Files+result.Folders > 0:
		return reportCopy(ctx, what, result.Warnings(), err)
	case len(result.Notes) == 0 || result.Notes[0].Kind == workspace.Special:
		return problem.New("cannot %s: it is a socket, a pipe or a device", what).Hint(workspace.StreamHint)
	}
	return reportCopy(ctx, what, result.Warnings(), problem.New("it was refused").Hint("If it is a link, name what it leads to"))
}

func reportCopy(ctx context.Context, what string, warnings []string, err error) error {
	for _, warning := range warnings {
		vm.ProgressOf(ctx)(vm.Step{Text: warning, Warning: true})
	}
	if err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}
