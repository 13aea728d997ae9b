package buildstep

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Python's compiled files hold that second, and are of no use with another.
func TestAFileKeepsTheSecondOfItsTime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "module.py")
	err := errors.Join(os.WriteFile(path, nil, 0o644), os.Chtimes(path, time.Time{}, time.Unix(1000, 9e8)))
	info, statErr := os.Lstat(path)
	if err := errors.Join(err, statErr); err != nil {
		t.Fatal(err)
	}
	var layer bytes.Buffer
	if err := newArchive(&layer).add("module.py", path, info); err != nil {
		t.Fatal(err)
	}
	if h, err := tar.NewReader(&layer).Next(); err != nil || h.ModTime.Unix() != 1000 {
		t.Errorf("got %+v and %v", h, err)
	}
}
