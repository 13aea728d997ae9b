package guest

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cohort/vm/guest/reserve"
)

var modified = time.Date(2020, 2, 3, 4, 5, 6, 789, time.UTC)

// An entry's content is its target if it is a link.
type entry struct {
	kind    byte
	name    string
	mode    int64
	content string
}

func file(name, content string) entry   { return entry{tar.TypeReg, name, 0o644, content} }
func folder(name string) entry          { return entry{tar.TypeDir, name, 0o755, ""} }
func symlink(name, target string) entry { return entry{tar.TypeSymlink, name, 0o777, target} }

func archiveOf(entries ...entry) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		h := &tar.Header{Typeflag: e.kind, Name: e.name, Mode: e.mode, ModTime: modified, Uid: 4321, Format: tar.FormatPAX}
		if e.kind == tar.TypeReg {
			h.Size = int64(len(e.content))
		} else {
			h.Linkname = e.content
		}
		_ = w.WriteHeader(h)
		_, _ = io.WriteString(w, e.content[:h.Size])
	}
	w.Close()
	return b.Bytes()
}

func (s *sandbox) unpack(t *testing.T, dir string, entries ...entry) error {
	return s.Unpack(within(t), dir, bytes.NewReader(archiveOf(entries...)))
}

// expectPacked compares a path's archive with want, all from the time modified.
func (s *sandbox) expectPacked(t *testing.T, path string, want ...entry) {
	t.Helper()
	packed := s.Pack(within(t), path)
	defer packed.Close()
	var got []entry
	for r := tar.NewReader(packed); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(r)
		must(t, err)
		got = append(got, entry{h.Typeflag, h.Name, h.Mode, h.Linkname + string(content)})
		if !h.ModTime.Equal(modified) || h.Uid != os.Getuid() {
			t.Errorf("%s is from %v and belongs to %d", h.Name, h.ModTime, h.Uid)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("packed %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestFilesComeBackAsTheyWent(t *testing.T) {
	s := newSandbox(t)
	entries := []entry{
		folder("p/"),
		file("p/big", strings.Repeat("0123456789", 200_000)),
		symlink("p/dangling", "../../nowhere"),
		file("p/empty", ""),
		{tar.TypeDir, "p/locked/", 0o500, ""},
		{tar.TypeReg, "p/locked/run", 0o4755, "#!/bin/sh"},
		file("p/naïve \xff\n"+strings.Repeat("n", 200), "x"),
	}
	t.Cleanup(func() { _ = os.Chmod(filepath.Join(s.workspace, "new/deep/p/locked"), 0o700) })
	must(t, s.unpack(t, "new/deep", entries...))
	s.expectPacked(t, "new/deep/p/", entries...)
	s.expectPacked(t, filepath.Join(s.workspace, "new/deep/p/empty"), file("empty", ""))
}

func TestUnpackOverWhatIsThere(t *testing.T) {
	s := newSandbox(t)
	must(t, s.unpack(t, "p", file("a", "old"), folder("b"), file("c", ""), symlink("d", "a"), file("implied/kept", "kept"), file("same", "old")))
	for range 2 {
		must(t, s.unpack(t, "", folder("./"), folder("p"), symlink("p/a", "b"), file("p/b", "new"), folder("p/c"), file("p/d", "new"),
			folder("p/implied"), entry{tar.TypeLink, "p/same", 0, "p/b"}))
	}
	s.expectPacked(t, "p", folder("p/"), symlink("p/a", "b"), file("p/b", "new"), folder("p/c/"), file("p/d", "new"),
		folder("p/implied/"), file("p/implied/kept", "kept"), file("p/same", "new"))
	if err := s.unpack(t, "p", file("implied", "")); err == nil || !s.exists("p/implied/kept") {
		t.Errorf("a file in place of a full folder gives %v", err)
	}
}

func TestUnpackStaysInItsFolder(t *testing.T) {
	s := newSandbox(t)
	s.touch(t, "outside")
	for name, entries := range map[string][]entry{
		"dots":      {file("../escaped", "x")},
		"absolute":  {file(filepath.Join(s.workspace, "escaped"), "x")},
		"symlink":   {symlink("up", ".."), file("up/escaped", "x")},
		"hard link": {{tar.TypeLink, "stolen", 0, "../outside"}},
		"device":    {{tar.TypeChar, "null", 0o666, ""}},
	} {
		if err := s.unpack(t, "in", entries...); err == nil || s.exists("escaped") {
			t.Errorf("%s: Unpack gives %v", name, err)
		}
	}
}

func TestATruncatedArchiveIsAnErrorAndSpoilsNoFile(t *testing.T) {
	s := newSandbox(t)
	must(t, s.unpack(t, "p", file("a", "old")))
	replacement := strings.Repeat("new", 300)
	whole := archiveOf(file("a", replacement))
	for size := 0; size < len(whole); size += 256 {
		if err := s.Unpack(within(t), "p", bytes.NewReader(whole[:size])); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("%d of %d bytes give %v", size, len(whole), err)
		}
		names, _ := filepath.Glob(filepath.Join(s.workspace, "p/*"))
		if content, _ := os.ReadFile(filepath.Join(s.workspace, "p/a")); len(names) != 1 || string(content) != "old" && string(content) != replacement {
			t.Errorf("%d bytes leave %q, and %q in the file", size, names, content)
		}
	}
}

func TestPackReportsAMissingPath(t *testing.T) {
	packed := newSandbox(t).Pack(within(t), "absent")
	defer packed.Close()
	if _, err := io.ReadAll(packed); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "absent") {
		t.Errorf("Read gives %v", err)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(archiveOf(folder("d"), file("d/a", "x"), symlink("up", ".."), file("up/b", "y")))
	f.Add(archiveOf(symlink("d", ".."), folder("d"), entry{tar.TypeLink, "d/l", 0, "../../x"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		top := t.TempDir()
		s := &Services{config: Config{Disk: &reserve.Disk{}, UID: os.Getuid(), Workspace: top}}
		s.systemEnv.Store(new([]string))
		_ = s.Unpack("in", bytes.NewReader(archive))
		if made, err := os.ReadDir(top); err != nil || len(made) != 1 {
			t.Errorf("beside the folder: %v, %v", made, err)
		}
	})
}
