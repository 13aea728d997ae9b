//go:build linux

package enclosed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	it "cohort/vm/image/imagetest"
	"cohort/vm/problem"
	"cohort/vm/statedir"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) {
	if program, ok := guestPrograms[os.Args[len(os.Args)-1]]; ok {
		fmt.Println(program())
		return
	}
	// A guard is waited for as long as its machine runs, and some outlast a step.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"), goleak.Cleanup(func(status int) {
		os.RemoveAll(made.dir)
		os.Exit(status)
	}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(problem.Text(err), part) {
		t.Fatalf("want an error with %q, got: %v", part, err)
	}
}

func ignore(vm.Step) {}

// backend gives every machine the pod's image.
type backend struct{ *Backend }

func (b backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	spec.Image = os.Getenv(imageEnv)
	return b.Backend.Create(ctx, id, spec, report)
}

func openBackend() backend {
	return backend{NewGVisor(statedir.Options{Dir: "/disk/state", Images: image.NewCache("/cache"), Guest: "/cohort/cohort-guest"})}
}

// onLinux is Kata's way on the test's own kernel.
func (b backend) onLinux() backend {
	b.runtime = kata
	b.runtime.tier, b.runtime.encloses = vm.TierContainer, func() bool { return true }
	return b
}

// files is what every pod has in its image.
type files struct {
	dir, programs, images string
	small, full           string // references
}

var (
	making sync.Once
	made   files
)

func podFiles(t *testing.T) files {
	making.Do(func() {
		var err error
		made.dir, err = os.MkdirTemp("", "cohort-pod-")
		must(t, err)
		made.programs, made.images = made.dir+"/programs", made.dir+"/images"
		self, err := os.Executable()
		must(t, errors.Join(err, os.Mkdir(made.programs, 0o755), os.Mkdir(made.images, 0o755)))
		guest, err := vmtest.BuildGuest(t.TempDir())
		must(t, err)
		for from, to := range map[string]string{self: made.programs + "/test", guest: made.programs + "/cohort-guest"} {
			must(t, errors.Join(hostfs.CloneFile(t.Context(), from, to), os.Chmod(to, 0o755)))
		}
		cache, err := vmtest.CacheDir()
		must(t, err)
		full, err := image.NewCache(cache).Default(t.Context(), ignore)
		must(t, err)
		_, err = full.Link(filepath.Join(made.images, filepath.Base(full.Dir))) // for its kernel, which every image has
		must(t, err)
		it.Save(t, made.dir+"/small.tar", smallImage(t, self))
		small, err := image.NewCache(made.dir).Get(t.Context(), made.dir+"/small.tar", ignore)
		must(t, errors.Join(err, os.Chmod(small.Dir, 0o755), os.Chmod(filepath.Join(made.images, filepath.Base(full.Dir)), 0o755)))
		made.small, made.full = small.Ref(), full.Ref()
	})
	if made.small == "" {
		t.Fatal("the pods' image could not be made")
	}
	return made
}

// smallImage is busybox, with the few of the host's programs that the suite needs, and the libraries of this one.
func smallImage(t *testing.T, self string) v1.Image {
	paths := []string{"/usr/bin/bash", "/usr/bin/ps"}
	for _, program := range append(slices.Clone(paths), self) {
		libraries, _ := exec.Command("ldd", program).Output() // A static one has none.
		for word := range strings.FieldsSeq(string(libraries)) {
			if filepath.IsAbs(word) && !slices.Contains(paths, word) {
				paths = append(paths, word)
			}
		}
	}
	entries := slices.DeleteFunc(it.Busybox(t), func(e it.Entry) bool { return e.Name == "bin/ps" || e.Name == "bin/sh" })
	for _, path := range append(paths, "/bin/sh") { // Busybox's own would prefer its own ps.
		content, err := os.ReadFile(path)
		must(t, err)
		entries = append(entries, it.File(path[1:], string(content)))
	}
	return it.Image(t, v1.Config{}, it.Tar(t, append(entries,
		it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\n"), it.Dir("root"), it.File("workspace/of-the-image", ""), it.File("data/one", "linked"), it.Link("data/two", "data/one"),
	)...))
}
