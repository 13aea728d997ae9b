package image

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/problem"
)

func TestReceiveChecksEveryByte(t *testing.T) {
	made := t.TempDir()
	var err error
	for _, name := range []string{kernelFile, modulesFile, rootFile} {
		err = errors.Join(err, os.WriteFile(filepath.Join(made, name), []byte("sound"), 0o644))
	}
	err = errors.Join(err, seal(made, manifest{}, rootFile))
	sent, openErr := Open(made)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	cache, silent := NewCache(t.TempDir()), func(vm.Step) {}
	receive := func(root string) (string, error) {
		return cache.Receive(t.Context(), sent.ID, func(dir string) error {
			return errors.Join(os.CopyFS(dir, os.DirFS(made)), os.WriteFile(filepath.Join(dir, rootFile), []byte(root), 0o644))
		}, silent)
	}
	if _, err := receive("wrong"); err == nil || !strings.Contains(problem.Text(err), "checksum") {
		t.Errorf("a changed root: %v", err)
	}
	if _, found := cache.Find(sent.ID); found {
		t.Error("the changed image was kept")
	}
	ref, err := receive("sound")
	if img, getErr := cache.Get(t.Context(), ref, silent); errors.Join(err, getErr) != nil || img.ID != sent.ID {
		t.Errorf("got %q: %v", img.ID, errors.Join(err, getErr))
	}
}
