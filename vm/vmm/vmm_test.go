//go:build linux

package vmm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// What needs a VMM is tested by package vmtest, on each real one.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestAJailsSymlinksAreNotFollowed(t *testing.T) {
	jail, outside := Jail{Dir: t.TempDir()}, t.TempDir()
	defer must(Jail{Dir: outside}.Listen("socket")).Close()
	must(Jail{Dir: outside}.Dial(t.Context(), "socket")).Close()
	check(os.WriteFile(filepath.Join(outside, StateFile), nil, 0o600))
	check(os.Symlink(filepath.Join(outside, "socket"), filepath.Join(jail.Dir, "socket")))
	check(os.Symlink(outside, filepath.Join(jail.Dir, OutDir)))

	_, dialErr := jail.Dial(t.Context(), "socket")
	for _, err := range []error{dialErr, jail.Lend(t.TempDir(), []string{RAMFile}, func() error { return nil })} {
		if err == nil || !strings.Contains(problem.Text(err), "has replaced") {
			t.Errorf("got %v", err)
		}
	}
	if jail.dropMemory(OutDir); !hostfs.Exists(filepath.Join(outside, StateFile)) {
		t.Error("a file outside the jail was deleted")
	}
}

func TestDialWaitsForItsSocket(t *testing.T) {
	jail := Jail{Dir: t.TempDir()}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := jail.Dial(ctx, "late"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	dialed := make(chan *net.UnixConn)
	go func() { dialed <- must(jail.Dial(t.Context(), "late")) }()
	defer must(jail.Listen("late")).Close()
	(<-dialed).Close()
}

func TestADiskHasOneVMM(t *testing.T) {
	f := folder(t.TempDir())
	check(os.WriteFile(f.disk(), nil, 0o600))
	lock := must(f.lock(t.Context()))
	drain, vmmOutput, err := hostproc.StartDrain(string(f), lock)
	check(errors.Join(err, lock.Close()))

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := f.lock(ctx); err == nil {
		t.Error("the disk was locked twice")
	}
	vmmOutput.Close()
	must(f.lock(t.Context())).Close()
	check(drain.Kill())
}

func TestCopiesAreEqualAndSparse(t *testing.T) {
	const size, piece = 32 << 20, 100_000
	random := rand.NewChaCha8([32]byte{1})
	for pieces := range 6 {
		dir := t.TempDir()
		from, clone, dug := dir+"/from", dir+"/clone", dir+"/dug"
		f := must(os.Create(from))
		check(f.Truncate(size - int64(pieces)))
		for range pieces {
			must(io.CopyN(io.NewOffsetWriter(f, rand.New(random).Int64N(size)), random, piece))
		}
		check(f.Close())
		want := must(os.ReadFile(from))
		check(errors.Join(hostfs.CloneFile(t.Context(), from, clone), os.WriteFile(dug, want, 0o600), digHoles(dug)))
		for _, path := range []string{clone, dug} {
			if used := spaceUsed(path); !bytes.Equal(must(os.ReadFile(path)), want) || used > size/8 {
				t.Errorf("%d pieces: %s differs, or takes %d bytes", pieces, filepath.Base(path), used)
			}
		}
	}
}

func TestOnlyRecentTemplatesAreKept(t *testing.T) {
	dir := t.TempDir()
	for age, name := range []string{"old-a", "new-a", "new-b", "new-c", "new-d", "new-e", "new-f", "new-g"} {
		path := filepath.Join(dir, name)
		check(errors.Join(os.Mkdir(path, 0o700), os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(age)*time.Hour))))
	}
	template(filepath.Join(dir, "new-a")).collectOthers()
	var left []string
	for _, e := range must(os.ReadDir(dir)) {
		left = append(left, e.Name())
	}
	if !slices.Equal(left, []string{"new-a", "new-b", "new-c", "new-d", "new-e", "new-f"}) {
		t.Errorf("left: %q", left)
	}
}

func TestMemoryIsKeptForWhatMayPass(t *testing.T) {
	underKVM := hardware{VMM: "with KVM"}
	for want, test := range map[string]struct {
		saved savedMemory
		today hardware
	}{
		"does not work at present": {savedMemory{hardware: underKVM}, hardware{VMM: "emulated", Isolation: vm.Isolation{Emulated: true}}},
		"a newer Cohort":           {savedMemory{Versioned: statedir.Versioned{Version: statedir.Layered.Version + 1}}, underKVM},
	} {
		dir := t.TempDir()
		check(statedir.WriteRecord(filepath.Join(dir, memoryRecord), test.saved))
		_, err := openMemory(dir, test.today)
		if err == nil || errors.As(err, new(unusable)) || !strings.Contains(problem.Text(err), want) {
			t.Errorf("got %#v, want %q", err, want)
		}
	}
}

func TestAnIDStaysInsideTheStateFolder(t *testing.T) {
	b := New(statedir.Options{Dir: t.TempDir()}, nil)
	for _, id := range []vm.ID{"", ".", "..", "../images", "a/b"} {
		if b.Remove(t.Context(), id) == nil {
			t.Errorf("%q was taken for an id", id)
		}
	}
}
