package image

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// stubborn mounts, starts a process that ignores signals, and never ends.
const stubborn = `mkdir -p owned/by/root mount; chmod 0 owned; mount -t tmpfs cohort-stubborn mount
	(trap '' TERM HUP INT; exec setsid flock held sh -c 'echo ready; exec sleep infinity') & wait`

func stubbornBuild(stdout io.Writer) *tiny {
	return &tiny{during: func(ctx context.Context, scratch string) error {
		held := filepath.Join(scratch, "held")
		if err := errors.Join(os.WriteFile(held, nil, 0o644), os.Chmod(held, 0o644), os.Chmod(scratch, 0o777)); err != nil {
			return err
		}
		return unshared(ctx, scratch, stubborn, stdout, stdout)
	}}
}

// awaitStubborn returns once the build runs. Its result waits until the build's last process is gone.
func awaitStubborn(t *testing.T, output io.Reader, cache string) (awaitEnd func()) {
	t.Helper()
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the build printed %q", line)
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	must(t, err)
	if bytes.Contains(mounts, []byte("cohort-stubborn")) {
		t.Error("the host sees the build's mount")
	}
	held, err := os.Open(filepath.Join(cache, "build/scratch/held"))
	must(t, err)
	if syscall.Flock(int(held.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		t.Fatal("the build holds no lock to wait for")
	}
	return func() { must(t, errors.Join(syscall.Flock(int(held.Fd()), syscall.LOCK_EX), held.Close())) }
}

func TestACancelledBuildEndsEveryProcess(t *testing.T) {
	r, w := io.Pipe()
	cache := newCache(filepath.Join(t.TempDir(), `a "cäche"`), stubbornBuild(w))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := cache.Default(ctx, quiet)
		w.Close()
		result <- err
	}()
	awaitEnd := awaitStubborn(t, r, cache.dir)
	cancel()
	_, err := io.Copy(io.Discard, r)
	must(t, err)
	if <-result == nil {
		t.Error("the build succeeded")
	}
	awaitEnd()
	wantOnly(t, cache.dir, "images", "lock")
}

func TestAKilledBuildEndsEveryProcessAndTheNextCleansUp(t *testing.T) {
	const victimEnv = "COHORT_TEST_VICTIM"
	if dir := os.Getenv(victimEnv); dir != "" {
		_, err := newCache(dir, stubbornBuild(os.Stdout)).Default(t.Context(), quiet)
		t.Fatal(err)
	}
	dir := t.TempDir()
	victim := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimEnv+"="+dir)
	output, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	awaitEnd := awaitStubborn(t, output, dir)
	must(t, victim.Process.Kill())
	wantError(t, victim.Wait(), "killed")
	awaitEnd()

	// The victim's image was whole but for its rename.
	recipe := &tiny{}
	_, err = newCache(dir, recipe).Default(t.Context(), quiet)
	must(t, err)
	if recipe.builds.Load() != 1 {
		t.Error("the killed build was taken for a finished one")
	}
	wantOnly(t, dir, "images", "lock")
}
