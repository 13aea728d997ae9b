//go:build linux

package vmtest

import (
	"strings"

	"cohort/vm"
	"cohort/vm/link"
)

// ExpectAsUser is expect for the user whom panes run as.
func (s *Sandbox) ExpectAsUser(script, want string) {
	s.t.Helper()
	var out strings.Builder
	status, err := s.Link.Exec(s.ctx(), link.Command{Argv: []string{"sh", "-ec", script}, Stdout: &out, Stderr: &out})
	if got := strings.TrimSuffix(out.String(), "\n"); err != nil || status != 0 || got != want {
		s.t.Fatalf("%s: status %d, %v, printed %q, want %q", script, status, err, got, want)
	}
}

func (s *Sandbox) reboot() {
	s.t.Helper()
	s.Stop()
	s.start()
}

// testHardLinks does what pnpm and uv do from their stores in the home folder.
func testHardLinks(s *Sandbox) {
	s.ExpectAsUser(`mkdir ~/store modules; echo stored >~/store/file; ln ~/store/file modules/file; ln modules/file ~/back`, "")
	const linked = `test ~/store/file -ef modules/file; test ~/back -ef modules/file; cat modules/file; stat -c %F /workspace`
	s.ExpectAsUser(linked, "stored\ndirectory")
	if _, ok := s.backend.(vm.Copier); ok {
		fork, _ := s.Fork()
		fork.ExpectAsUser(linked+"; echo fork >~/back", "stored\ndirectory")
		fork.Remove()
	}
	s.reboot()
	s.ExpectAsUser(linked+"; stat -c %h ~/back", "stored\ndirectory\n3")
}

func testRemovedWorkspace(s *Sandbox) {
	const attempt = "cd /; rm -rf /workspace 2>/dev/null || true; mv -T /workspace /moved 2>/dev/null || true; test -e /workspace || ln -s /etc /workspace"
	s.Shell(attempt)
	const usable = "stat -c %F /workspace; ls -A /workspace; touch /workspace/file; rm /workspace/file"
	if s.backend.Name() != "kata" { // whose root is the engine's
		s.ExpectAsUser(usable, "directory")
	}
	s.reboot()
	s.ExpectAsUser(usable, "directory")
}
