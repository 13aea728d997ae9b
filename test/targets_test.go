package test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"cohort/test/rig"
)

// `make test-long` picks its tests by name, so one with another name would never run.
func TestEachSlowTestHasItsTargetsName(t *testing.T) {
	isSlow, names := regexp.MustCompile(`(?m)^//go:build .*\blong\b`), regexp.MustCompile(`(?m)^func (Test\w+)\(t `)
	checkout, found := os.DirFS(".."), 0
	rig.Must(t, fs.WalkDir(checkout, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(checkout, path)
		if isSlow.Match(source) {
			for _, name := range names.FindAllStringSubmatch(string(source), -1) {
				if found++; !strings.HasPrefix(name[1], "TestLong") {
					t.Errorf("%s: the name %s must start with TestLong", path, name[1])
				}
			}
		}
		return err
	}))
	if found == 0 {
		t.Error("no long test was found")
	}
}
