package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"cohort/vm/vmtest"
)

// binaries holds the folder that the binaries are built into, once per process.
var binaries struct {
	once sync.Once
	dir  string
	err  error
}

// Main runs a package's tests and then deletes the binaries. Call it from TestMain.
func Main(m *testing.M) {
	m.Run()
	os.RemoveAll(binaries.dir)
}

// Bin returns the folder with cohort and cohort-guest, built with fault points.
func Bin(t testing.TB) string {
	t.Helper()
	if built := os.Getenv(vmtest.BinEnv); built != "" {
		return built
	}
	binaries.once.Do(func() {
		if binaries.dir, binaries.err = os.MkdirTemp("", "cohort-bin"); binaries.err != nil {
			return
		}
		if racing() { // The guest must be static, and the detector needs cgo.
			binaries.err = errors.Join(build("CGO_ENABLED=1", "-race", "cohort"), build("CGO_ENABLED=0", "cohort/vm/guest/cohort-guest"))
		} else {
			binaries.err = build("CGO_ENABLED=0", "cohort", "cohort/vm/guest/cohort-guest")
		}
		binaries.err = errors.Join(binaries.err, os.Chmod(binaries.dir, 0o755))
	})
	Must(t, binaries.err)
	return binaries.dir
}

func build(cgo string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-tags=faults", "-ldflags=-s -w", "-o", binaries.dir}, args...)...)
	cmd.Env = append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

// racing reports whether the tests run under the race detector. Then so does cohort.
func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
