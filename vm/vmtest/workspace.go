//go:build linux

package vmtest

import (
	"strings"

	"cohort/vm"
	"cohort/vm/link"
)

// expectAsUser is expect for the user whom panes run as.
func (s *Sandbox) expectAsUser(script, want string) {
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
	s.expectAsUser(`mkdir ~/store modules; echo stored >~/store/file; ln ~/store/file modules/file; ln modules/file ~/back`, "")
	const linked = `test ~/store/file -ef modules/file; test ~/back -ef modules/file; cat modules/file; stat -c %F /workspace`
	s.expectAsUser(linked, "stored\ndirectory")
	if _, ok := s.backend.(vm.Copier); ok {
		fork, _ := s.Fork()
		fork.expectAsUser(linked+"; echo fork >~/back", "stored\ndirectory")
		fork.remove()
	}
	s.reboot()
	s.expectAsUser(linked+"; stat -c %h ~/back", "stored\ndirectory\n3")
}

func testRemovedWorkspace(s *Sandbox) {
	const attempt = "cd /; rm -rf /workspace 2>/dev/null || true; mv -T /workspace /moved 2>/dev/null || true; test -e /workspace || ln -s /etc /workspace"
	s.Shell(attempt)
	const usable = "stat -c %F /workspace; ls -A /workspace; touch /workspace/file; rm /workspace/file"
	if s.backend.Name() != "kata" { // whose root is the engine's
		s.expectAsUser(usable, "directory")
	}
	s.reboot()
	s.expectAsUser(usable, "directory")
}
