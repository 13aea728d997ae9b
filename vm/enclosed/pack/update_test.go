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

func TestStampsOfAnotherNumberingAreIgnored(t *testing.T) {
	src := Source{Tree: t.TempDir(), Still: true, Numbering: "first"}
	must(t, errors.Join(os.Mkdir(src.Tree+"/in", 0o755), os.WriteFile(src.Tree+"/in/file", []byte("right"), 0o644)))
	var first Snapshot
	for stamped := false; !stamped; { // A file gets no stamp in the clock's tick of its making.
		var err error
		first, err = take(t, Snapshot(t.TempDir()), src)
		must(t, err)
		root, err := first.read()
		must(t, err)
		stamped = root.find("in").find("file").stamp != stamp{}
	}
	src.Numbering = "second"
	same, err := take(t, first, src)
	must(t, err)
	if _, err := os.Stat(same.pack(first.own())); err != nil {
		t.Errorf("equal content is not shared: %v", err)
	}

	// Now the file's stamp is that of one with other content.
	must(t, os.WriteFile(first.pack(first.own()), []byte("other"), 0o600))
	for numbering, want := range map[string]string{"first": "other", "second": "right"} {
		src.Numbering = numbering
		s, err := take(t, first, src)
		must(t, err)
		if got, err := os.ReadFile(extract(t, s) + "/in/file"); string(got) != want {
			t.Errorf("in the %s numbering it has %q: %v", numbering, got, err)
		}
	}
}
