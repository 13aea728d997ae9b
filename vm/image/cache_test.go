package image

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(problem.Text(err), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func quiet(vm.Step) {}

// tiny is a recipe for an image of a few bytes.
type tiny struct {
	builds atomic.Int32
	during func(ctx context.Context, scratch string) error
}

func (*tiny) name() string                { return "tiny" }
func (*tiny) check(context.Context) error { return nil }

func (r *tiny) build(ctx context.Context, scratch, out string, _ vm.Progress) error {
	r.builds.Add(1)
	for _, name := range []string{kernelFile, modulesFile, rootFile} {
		err := create(filepath.Join(out, name), func(f *os.File) error {
			_, err := io.WriteString(f, "the "+name)
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := seal(out, manifest{Registries: Registries{NPM: "https://npm.test/"}}, rootFile); err != nil || r.during == nil {
		return err
	}
	return r.during(ctx, scratch)
}

func wantOnly(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestWaitersSayThatTheyWaitAndShareOneBuild(t *testing.T) {
	const callers = 4
	var waiting, done sync.WaitGroup
	waiting.Add(callers - 1)
	recipe := &tiny{during: func(context.Context, string) error { waiting.Wait(); return nil }}
	dir := t.TempDir()
	for range callers {
		done.Go(func() {
			_, err := newCache(dir, recipe).Default(t.Context(), func(step vm.Step) {
				if strings.HasPrefix(step.Text, "Waiting") {
					waiting.Done()
				}
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if n := recipe.builds.Load(); n != 1 {
		t.Errorf("%d builds", n)
	}
	wantOnly(t, dir, "images", "lock")
}

func TestAWaiterCanGiveUp(t *testing.T) {
	cache := newCache(t.TempDir(), &tiny{})
	lock, err := cache.lock(t.Context(), quiet)
	must(t, err)
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := cache.Default(ctx, func(vm.Step) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAFailedBuildLeavesNothing(t *testing.T) {
	cache := newCache(t.TempDir(), &tiny{during: func(context.Context, string) error { return errors.New("at the last step") }})
	_, err := cache.Default(t.Context(), quiet)
	wantError(t, err, "at the last step")
	wantOnly(t, cache.dir, "images", "lock")
	wantOnly(t, filepath.Join(cache.dir, "images"))
}

type namedTiny struct{ *tiny }

func (namedTiny) name() string   { return "other" }
func (namedTiny) String() string { return "the other base" }

func TestAFailedBuildGoesTheOtherWay(t *testing.T) {
	failing := func(why string) *tiny {
		return &tiny{during: func(context.Context, string) error { return errors.New(why) }}
	}
	var warning string
	cache := newCache(t.TempDir(), failing("no key signs it"), namedTiny{&tiny{}})
	_, err := cache.Default(t.Context(), func(step vm.Step) {
		if step.Warning {
			warning = step.Text
		}
	})
	must(t, err)
	wantOnly(t, cache.images(), "other")
	wantError(t, errors.New(warning), "the other base", "no key signs it")

	_, err = newCache(t.TempDir(), failing("no key"), namedTiny{failing("no network")}).Default(t.Context(), quiet)
	wantError(t, err, "no key", "no network")
}

func TestADamagedImageIsBuiltAgain(t *testing.T) {
	for _, name := range []string{kernelFile, modulesFile, rootFile, manifestFile} {
		cache := newCache(t.TempDir(), &tiny{})
		first, err := cache.Default(t.Context(), quiet)
		must(t, err)
		damaged := filepath.Join(first.Dir, name)
		must(t, errors.Join(os.Chmod(damaged, 0o644), os.Truncate(damaged, 3)))
		_, err = Open(first.Dir)
		wantError(t, err, "damaged", name)
		second, err := cache.Default(t.Context(), quiet)
		must(t, err)
		if second.ID != first.ID {
			t.Errorf("the same content has the IDs %s and %s", first.ID, second.ID)
		}
	}
}

func TestAnImageIsReadOnlyAndReadableByAllWhateverTheUmask(t *testing.T) {
	dir := t.TempDir()
	defer syscall.Umask(syscall.Umask(0o077))
	img, err := newCache(dir, &tiny{}).Default(t.Context(), quiet)
	must(t, err)
	for path, want := range map[string]os.FileMode{filepath.Dir(img.Dir): 0o755, img.Dir: 0o755, img.Kernel: 0o444, img.Layers[0]: 0o444} {
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestALinkedImageOutlivesTheCache(t *testing.T) {
	otherDisk, err := os.MkdirTemp("/dev/shm", "")
	must(t, err)
	defer os.RemoveAll(otherDisk)
	for _, parent := range []string{t.TempDir(), otherDisk} {
		cache := newCache(t.TempDir(), &tiny{})
		img, err := cache.Default(t.Context(), quiet)
		must(t, err)
		dir := filepath.Join(parent, "image")
		for range 2 { // as after an interrupted Link
			_, err = img.Link(dir)
			must(t, err)
		}
		must(t, os.RemoveAll(cache.dir))
		linked, err := Open(dir)
		must(t, err)
		layer, err := os.ReadFile(linked.Layers[0])
		must(t, err)
		if linked.ID != img.ID || linked.Registries.NPM != "https://npm.test/" || string(layer) != "the "+rootFile {
			t.Errorf("got %+v with the layer %q", linked, layer)
		}
	}
}

func TestOpenRefusesANewerFormat(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, manifestFile), []byte(`{"version": 2}`), 0o644))
	_, err := Open(dir)
	wantError(t, err, "newer Cohort")
}

func TestACacheThatCannotBeWrittenNamesTheWayOut(t *testing.T) {
	_, err := NewCache(os.DevNull).Default(t.Context(), quiet)
	wantError(t, err, "not a directory", "COHORT_CACHE")
}
