//go:build linux

package vmtest

import (
	"testing"

	"cohort/vm"
)

// RunInPod is Run for a back end in a pod. That limits its CPU and memory, and its first copy holds the image too.
func RunInPod(t *testing.T, open func() vm.Backend) { runSuite(t, open, true) }

// Adopt takes over a machine that another process has made, and starts it if it is stopped. It
// reports whether it was running. Unlike one from Boot, the machine outlasts the test.
func Adopt(t testing.TB, backend vm.Backend, id vm.ID) (s *Sandbox, ran bool) {
	t.Helper()
	s = &Sandbox{t: t, backend: backend, id: id, size: Small}
	t.Cleanup(s.release)
	if ran = s.adopt() == nil; !ran {
		s.start()
	}
	return s, ran
}

// StartWith starts a stopped machine with these volumes.
func (s *Sandbox) StartWith(volumes ...vm.Volume) {
	s.t.Helper()
	s.volumes = volumes
	s.start()
}

// Expect checks what Shell returns.
func (s *Sandbox) Expect(script, want string) {
	s.t.Helper()
	s.expect(script, want)
}
