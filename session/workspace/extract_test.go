package workspace

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm/hostfs"
)

var roomy = Limit{Bytes: 1 << 20, Entries: 1000}

// member is a tar entry. text is a file's content or a link's target.
type member struct {
	kind       byte
	name, text string
}

func file(name, content string) member   { return member{tar.TypeReg, name, content} }
func symlink(name, target string) member { return member{tar.TypeSymlink, name, target} }
func folder(name string) member          { return member{kind: tar.TypeDir, name: name} }

// tarOf gives every member all permissions, and the setuid and setgid bits.
func tarOf(t *testing.T, members ...member) *bytes.Buffer {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, m := range members {
		header := &tar.Header{Typeflag: m.kind, Name: m.name, Mode: 0o6777}
		content := ""
		if m.kind == tar.TypeReg {
			header.Size, content = int64(len(m.text)), m.text
		} else {
			header.Linkname = m.text
		}
		must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, w.Close())
	return &archive
}

func TestExtractBringsFilesOut(t *testing.T) {
	dest := t.TempDir()
	report, err := Extract(dest, ".", tarOf(t, folder("./"), folder("./empty/"), file("./dist/bin/tool", "run"), file(".gitignore", ""),
		file("bin/head", "\x7fELF"), symlink("dist/latest", "../dist/bin/tool")), roomy)
	must(t, err)
	wantNotes(t, report)
	wantOutput(t, dest, "test -d empty; test -x dist/latest; cat dist/latest; find . ! -type l -perm /7022", "run")
	if report.Files != 4 || report.Bytes != 7 {
		t.Errorf("reported %d files of %d bytes", report.Files, report.Bytes)
	}
}

func TestExtractWritesOnlyWhatWasAskedFor(t *testing.T) {
	project := t.TempDir()
	report, err := Extract(project, "web/dist/", tarOf(t, folder("dist/"), file("dist/app.js", "x"), symlink("dist/src", "../src"),
		file("Makefile", "x"), file("dist2/f", "x"), file("dist/../../.envrc", "x")), roomy)
	must(t, err)
	wantFiles(t, project, "web/dist/app.js", "web/dist/src")
	wantNotes(t, report, Note{Path: "Makefile", Kind: Unsafe}, Note{Path: "dist2/f", Kind: Unsafe}, Note{Path: "dist/../../.envrc", Kind: Unsafe})

	for _, kept := range []string{".git/hooks", "sub/COHORT.toml", "../beside", "/absolute"} {
		_, err := Extract(project, kept, tarOf(t, file("hooks/f", "x")), roomy)
		wantError(t, err, "may not write")
	}
}

func TestExtractRefuses(t *testing.T) {
	for m, want := range map[member]Kind{
		file(".git/hooks/pre-commit", "x"):      Protected,
		file("a/b/.GiT", "gitdir: x"):           Protected,
		file("a/../.git/config", "x"):           Protected,
		file(".g\u200cit/config", "x"):          Protected,
		file(".git. /config", "x"):              Protected,
		file("GIT~1/config", "x"):               Protected,
		file("sub/Cohort.TOML", "x"):            Protected,
		file("bare/HEAD", "ref: refs/heads/x"):  Protected,
		symlink("bare/HEAD", "refs/heads/x"):    Protected,
		folder("cohort.toml"):                   Protected,
		symlink("cohort.toml", "other"):         Protected,
		symlink("hooks", ".git/hooks"):          Protected,
		file("../outside", "x"):                 Unsafe,
		file("/absolute", "x"):                  Unsafe,
		file(".", "x"):                          Unsafe,
		file("title\x1b]0;x\a", "x"):            Unsafe,
		file(strings.Repeat("n", 300), "x"):     Unsafe,
		file(strings.Repeat("d/", 200)+"f", ""): Unsafe,
		symlink("a/link", "../../outside"):      Unsafe,
		symlink("link", "/nowhere"):             Unsafe,
		symlink("link", "here/.."):              Unsafe,
		{tar.TypeLink, "hard", "after"}:         Unsafe,
		{tar.TypeChar, "device", ""}:            Unsafe,
		{tar.TypeFifo, "pipe", ""}:              Special,
	} {
		parent := t.TempDir()
		must(t, os.Mkdir(filepath.Join(parent, "dest"), 0o755))
		report, err := Extract(filepath.Join(parent, "dest"), ".", tarOf(t, m, file("after", "x")), roomy)
		must(t, err)
		if len(report.Notes) != 1 || report.Notes[0].Kind != want {
			t.Errorf("%q: notes %v, want one of kind %d", m.name, report.Notes, want)
		}
		wantOutput(t, parent, "find . -mindepth 2", "./dest/after\n")
		wantOutput(t, parent, "ls -A", "dest\n")
	}
}

func TestExtractKeepsBothVersions(t *testing.T) {
	dest := t.TempDir()
	sh(t, dest, `printf mine >differs; printf same >same; printf mine >dir; mkdir file real; ln -s real link; ln -s same alias`)
	members := []member{file("differs", "ours"), file("same", "same"), file("dir/f", "x"), file("file", "x"), file("link/f", "x"), file("alias", "x")}
	for range 2 { // the second time adds nothing
		report, err := Extract(dest, ".", tarOf(t, members...), roomy)
		must(t, err)
		wantFiles(t, dest, "alias", "alias.sandbox", "differs", "differs.sandbox", "dir", "dir.sandbox/f", "file.sandbox", "link", "link.sandbox/f", "same")
		if len(report.Notes) != 5 || !strings.Contains(report.Warnings()[0], `"differs" as "differs.sandbox"`) {
			t.Errorf("warnings: %q", report.Warnings())
		}
	}
	_, err := Extract(dest, ".", tarOf(t, file("differs", "next")), roomy)
	must(t, err)
	wantOutput(t, dest, "cat differs differs.sandbox differs.sandbox-2 same", "mineoursnextsame")
}

func TestExtractIsBounded(t *testing.T) {
	for name, members := range map[string][]member{
		"bytes":           {file("a", "123456"), file("b", "123456")},
		"refused bytes":   {file(".git/a", "123456"), file(".git/b", "123456")},
		"entries":         {folder("a"), folder("a"), folder("a"), folder("a")},
		"implied folders": {file("a/b/c/d/e", "")},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Extract(t.TempDir(), ".", tarOf(t, members...), Limit{Bytes: 10, Entries: 3})
			wantError(t, err, "limit of 10 B in 3 files")
		})
	}
}

func TestCutOffTarLeavesNoPartialFile(t *testing.T) {
	dest := t.TempDir()
	archive := tarOf(t, file("whole", "x"), file("cut", strings.Repeat("x", 5000)))
	_, err := Extract(dest, ".", io.LimitReader(archive, 3000), roomy)
	wantError(t, err, `"cut"`, "unexpected EOF")
	wantFiles(t, dest, "whole")
}

// Whatever links and names a tar combines, the host's files stay as they were
// and no new link leads outside.
func TestExtractHoldsAgainstRandomTars(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"a", "b", "..", ".", "mine", "out", "hooks", ".git"}
	name := func() string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = parts[random.IntN(len(parts))]
		}
		return strings.Join(picked, "/")
	}
	const guarded = "cat dest/mine; readlink dest/out dest/hooks; find . ! -path './dest/*'; find dest/.git"
	for range 40 {
		parent, err := filepath.EvalSymlinks(t.TempDir())
		must(t, err)
		dest := filepath.Join(parent, "dest")
		before := sh(t, parent, "mkdir -p a dest/.git/hooks; echo mine >dest/mine; ln -s .. dest/out; ln -s .git/hooks dest/hooks; "+guarded)
		var members []member
		for range 60 {
			members = append(members, []member{file(name(), name()), folder(name()), symlink(name(), name())}[random.IntN(3)])
		}
		_, err = Extract(dest, ".", tarOf(t, members...), roomy)
		must(t, err)
		wantOutput(t, parent, guarded, before)
		must(t, filepath.WalkDir(dest, func(path string, _ fs.DirEntry, err error) error {
			if target, err := filepath.EvalSymlinks(path); err == nil && !hostfs.Within(dest, target) && path != dest+"/out" {
				link, _ := os.Readlink(path)
				t.Errorf("%s -> %s leads to %s", path, link, target)
			}
			return err
		}))
	}
}
