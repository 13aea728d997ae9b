package guest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm/link/files"
)

func TestANewWorkspaceIsFilledAndNoEditIsMissed(t *testing.T) {
	s := newSandbox(t)
	entries := []entry{
		folder("p/"),
		file("p/big", strings.Repeat("x", smallFile)),
		file("p/empty", ""),
		symlink("p/link", "empty"),
		{tar.TypeDir, "p/locked/", 0o500, ""},
		{tar.TypeReg, "p/locked/run", 0o777, "#!/bin/sh"},
		folder("p/many/"),
	}
	for i := range 2*batchFiles + 1 {
		entries = append(entries, file(fmt.Sprintf("p/many/%03d", i), fmt.Sprint("file ", i)))
	}
	t.Cleanup(func() { _ = os.Chmod(filepath.Join(s.workspace, "p/locked"), 0o700) })
	must(t, s.unpack(t, ".", append(entries, file(".git/HEAD", "ref"), file("last", "old"))...))

	// At once, and with the same size and time.
	last := filepath.Join(s.workspace, "last")
	must(t, os.WriteFile(last, []byte("new"), 0o644))
	must(t, os.Chtimes(last, modified, modified))

	var sent files.Listing
	sent.Set("last", files.VersionOf(files.Plain, []byte("old")))
	for _, e := range entries {
		switch e.kind {
		case tar.TypeSymlink:
			sent.Set(e.name, files.VersionOf(files.Symlink, []byte(e.content)))
		case tar.TypeReg:
			sent.Set(e.name, files.VersionOf(files.KindOf(os.FileMode(e.mode)), []byte(e.content)))
		}
	}
	remote := files.NewRemote(s.Files)
	remote.Filled(&sent)
	must(t, remote.Scan(within(t), false, nil))
	sent.Set("last", files.VersionOf(files.Plain, []byte("new")))
	if !maps.Equal(maps.Collect(remote.Files.Under(".")), maps.Collect(sent.Under("."))) {
		t.Errorf("the scan finds %d files, and last is %v", remote.Files.Len(), remote.Files.Get("last"))
	}
	s.expectPacked(t, "p", entries...)
}

func TestAFillThatFailsSaysWhy(t *testing.T) {
	tooLong := strings.Repeat("n", 300)
	for want, archive := range map[string][]byte{
		tooLong + ": file name too long": archiveOf(file(tooLong, "x"), file("d/fine", "x")),
		"leads out of the folder":        archiveOf(file("a", "x"), file("../escaped", "x")),
		"escapes":                        archiveOf(symlink("up", ".."), file("up/escaped", "x")),
		"cut short":                      archiveOf(file("a", "x"), file("b", strings.Repeat("x", 4000)))[:5000],
	} {
		s := newSandbox(t)
		if err := s.Unpack(within(t), ".", bytes.NewReader(archive)); err == nil || !strings.Contains(err.Error(), want) || s.exists("../escaped") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
