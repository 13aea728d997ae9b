//go:build linux

package pack

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func take(t *testing.T, earlier Snapshot, src Source) (Snapshot, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s := Snapshot(t.TempDir())
	must(t, s.Begin(earlier))
	if err := s.Update(ctx, src); err != nil {
		return s, err
	}
	return s, s.Finish()
}

func extract(t *testing.T, s Snapshot) string {
	dir := t.TempDir()
	must(t, s.Extract(t.Context(), dir+"/tree", dir+"/scratch", false))
	return dir + "/tree"
}

func TestHolesAreNotRead(t *testing.T) {
	const size, middle = 1 << 40, 1<<39 + 12345
	src := Source{Tree: t.TempDir(), Still: true}
	f, err := os.Create(src.Tree + "/sparse")
	must(t, err)
	defer f.Close()
	must(t, errors.Join(f.Truncate(size), os.WriteFile(src.Tree+"/before", []byte("odd"), 0o644), os.WriteFile(src.Tree+"/then", []byte("more"), 0o644)))
	s, err := take(t, Snapshot(t.TempDir()), src)
	must(t, err)

	// The next one must find data where the pack has a hole.
	_, err = f.WriteAt([]byte("data"), middle)
	must(t, err)
	s, err = take(t, s, src)
	must(t, err)
	copied, err := os.Open(extract(t, s) + "/sparse")
	must(t, err)
	defer copied.Close()
	got := make([]byte, 6)
	_, err = copied.ReadAt(got, middle-1)
	info, statErr := copied.Stat()
	if must(t, errors.Join(err, statErr)); string(got) != "\x00data\x00" || info.Size() != size || s.Space() > 1<<20 {
		t.Errorf("the copy has %q in %d bytes, and the snapshot takes %d", got, info.Size(), s.Space())
	}
}

func TestFilesTooLongForAPackAreNamed(t *testing.T) {
	src := Source{Tree: t.TempDir(), Still: true}
	must(t, os.Mkdir(src.Tree+"/in", 0o755))
	for _, name := range []string{"/in/a", "/in/b"} {
		must(t, errors.Join(os.WriteFile(src.Tree+name, nil, 0o644), os.Truncate(src.Tree+name, 10<<40)))
	}
	if _, err := take(t, Snapshot(t.TempDir()), src); err == nil || !strings.Contains(err.Error(), `"/in/b": it is a sparse file`) {
		t.Errorf("got: %v", err)
	}
}

// takeStamped waits until the files have stamps, which they do not get in the clock's tick of their making.
func takeStamped(t *testing.T, src Source) (Snapshot, *entry) {
	for {
		s, err := take(t, Snapshot(t.TempDir()), src)
		must(t, err)
		root, err := s.read()
		must(t, err)
		stamped := true
		root.each(func(e *entry) { stamped = stamped && e.stamp != stamp{} })
		if stamped {
			return s, root
		}
	}
}

func TestEqualContentIsSharedWhenReadAgain(t *testing.T) {
	src := Source{Tree: t.TempDir(), Still: true, Numbering: "first"}
	must(t, os.WriteFile(src.Tree+"/file", []byte("right"), 0o644))
	first, root := takeStamped(t, src)
	root.forgetStamps()
	must(t, first.write(root))
	src.Numbering = "second"
	same, err := take(t, first, src)
	must(t, err)
	if _, err := os.Stat(same.pack(first.own())); err != nil {
		t.Errorf("equal content is not shared: %v", err)
	}
}

// Each case spoils a snapshot's content, so that the next one shows whether it has read the file.
func TestWhichFilesAreReadAgain(t *testing.T) {
	twin := func(stamped bool) func(_ *Source, root, file *entry) {
		return func(src *Source, root, file *entry) {
			other := *file
			other.name, other.stamp.inode = "twin", file.stamp.inode+1
			if !stamped {
				other.stamp = stamp{}
			}
			src.Numbering, root.entries = "second", append(root.entries, &other)
		}
	}
	for name, c := range map[string]struct {
		change func(src *Source, root, file *entry)
		read   bool
	}{
		"nothing has changed":           {func(*Source, *entry, *entry) {}, false},
		"another inode":                 {func(_ *Source, _, file *entry) { file.stamp.inode++ }, true},
		"all inodes have new numbers":   {func(src *Source, _, file *entry) { src.Numbering, file.stamp.inode = "second", 1 }, false},
		"new numbers and another ctime": {func(src *Source, _, file *entry) { src.Numbering, file.stamp.changed = "second", 1 }, true},
		"new numbers in another tree":   {func(src *Source, root, _ *entry) { src.Numbering, root.target = "second", "/other" }, true},
		"new numbers and a twin":        {twin(true), true},
		"a twin that had no stamp":      {twin(false), true},
	} {
		t.Run(name, func(t *testing.T) {
			src := Source{Tree: t.TempDir(), Still: true, Numbering: "first"}
			must(t, os.WriteFile(src.Tree+"/file", []byte("right"), 0o644))
			first, root := takeStamped(t, src)
			c.change(&src, root, root.find("file"))
			must(t, errors.Join(first.write(root), os.WriteFile(first.pack(first.own()), []byte("other"), 0o600)))
			next, err := take(t, first, src)
			must(t, err)
			if got, err := os.ReadFile(extract(t, next) + "/file"); string(got) != map[bool]string{true: "right", false: "other"}[c.read] {
				t.Errorf("it has %q: %v", got, err)
			}
		})
	}
}
