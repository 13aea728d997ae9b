// Package vmtest is the one suite that every back end passes, and what other
// packages' tests need to boot a machine.
//
// It holds no state outside each test's temporary folder and the image cache.
// Every machine and goroutine that it starts ends with its test.
package vmtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// BinEnv names a folder that BuildPrograms has filled, for a host without Go.
const BinEnv = "COHORT_TEST_BIN"

// CacheDir is the image cache of tests: COHORT_CACHE, or the user's own.
func CacheDir() (string, error) {
	if dir := os.Getenv("COHORT_CACHE"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "cohort"), err
}

// BuildGuest writes cohort-guest into dir and returns its path.
func BuildGuest(dir string) (string, error) { return build(dir, "cohort/vm/guest/cohort-guest") }

func buildCrasher(dir string) (string, error) {
	return build(dir, "cohort/vm/vmtest/crasher", "-tags=faults")
}

// BuildPrograms writes into dir every program that the suite runs.
func BuildPrograms(dir string) error {
	_, guest := BuildGuest(dir)
	_, crasher := buildCrasher(dir)
	return errors.Join(guest, crasher)
}

func build(dir, pkg string, flags ...string) (string, error) {
	if built := os.Getenv(BinEnv); built != "" {
		return filepath.Join(built, path.Base(pkg)), nil
	}
	program := filepath.Join(dir, path.Base(pkg))
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", program}, flags, []string{pkg})...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", problem.New("cannot build %s: %w", pkg, err).Detail("%s", out)
	}
	return program, nil
}

// Options returns an empty state folder, a guest built from this checkout, and
// a cache that holds the default image.
func Options(t testing.TB) statedir.Options {
	t.Helper()
	cache, err := CacheDir()
	must(t, err)
	guest, err := BuildGuest(t.TempDir())
	must(t, err)
	options := statedir.Options{Dir: t.TempDir(), Images: image.NewCache(cache), Guest: guest}
	_, err = options.Images.Default(t.Context(), func(vm.Step) {})
	must(t, err)
	return options
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// SpaceOf is what the files in a folder take on the host, as du counts it.
func SpaceOf(t testing.TB, dir string) (space int64) {
	t.Helper()
	// It reports what it may not read or what has just gone, and counts the rest.
	out, _ := exec.Command("du", "-sk", dir).Output()
	_, err := fmt.Sscan(string(out), &space)
	must(t, err)
	return space << 10
}
