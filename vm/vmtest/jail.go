//go:build linux

package vmtest

import (
	"testing"

	"cohort/vm"
	"cohort/vm/jail"
)

// JailOptions is Options for a back end without a VMM.
func JailOptions(t testing.TB) jail.Options {
	t.Helper()
	cache, err := CacheDir()
	must(t, err)
	options := Options(t)
	return jail.Options{Options: options, Trees: []string{cache, options.Dir}}
}

// Fork starts a copy of the machine, which is removed when the test ends.
func (s *Sandbox) Fork() (*Sandbox, vm.Copied) {
	s.t.Helper()
	fork, copied := s.Copy()
	fork.start()
	return fork, copied
}

// Stop ends the machine as a power cut would, after its files are written.
func (s *Sandbox) Stop() {
	s.t.Helper()
	must(s.t, s.Link.Sync(s.ctx()))
	s.kill()
}
