package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestReplaceIsWholeOrNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "file")
	want := func(content string, mode fs.FileMode) {
		t.Helper()
		data, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		if err := errors.Join(readErr, statErr); err != nil {
			t.Fatal(err)
		}
		if all := Children(filepath.Dir(path)); string(data) != content || info.Mode() != mode || len(all) != 1 {
			t.Errorf("got %q with mode %v, among %q", data, info.Mode(), all)
		}
	}
	write := func(content string, result error) error {
		return Replace(path, 0o755, func(f *os.File) error {
			if filepath.Dir(f.Name()) != filepath.Dir(path) {
				t.Errorf("the draft is %s", f.Name())
			}
			_, err := f.WriteString(content)
			return errors.Join(err, result)
		})
	}
	if err := write("first", nil); err != nil {
		t.Fatal(err)
	}
	if err := write("half", fs.ErrClosed); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("got %v", err)
	}
	want("first", 0o755)
	for content, write := range map[string]func(string, []byte) error{"synced": WritePrivate, "unsynced": WriteUnsynced} {
		if err := errors.Join(os.Chmod(path, 0o644), write(path, []byte(content))); err != nil {
			t.Fatal(err)
		}
		want(content, 0o600)
	}
}

func TestRemoveTakesDrafts(t *testing.T) {
	dir := t.TempDir()
	path, other := filepath.Join(dir, "log"), filepath.Join(dir, ".logbook1")
	var draft string
	err := Replace(path, 0o600, func(f *os.File) error { draft = f.Name(); return nil })
	if err := errors.Join(err, os.WriteFile(draft, nil, 0o600), os.WriteFile(other, nil, 0o600), Remove(path)); err != nil {
		t.Fatal(err)
	}
	if left := Children(dir); !slices.Equal(left, []string{other}) {
		t.Errorf("left are %q", left)
	}
}

func TestWithin(t *testing.T) {
	for path, want := range map[string]bool{"/usr": true, "/usr/bin": true, "/usr2": false, "/": false, "/usr/../etc": false, "usr": false} {
		if Within("/usr", path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}
