package test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/test/rig"
)

// developer has one project, in git, with a running sandbox "app".
type developer struct {
	*rig.User
	dir string
}

func newDeveloper(t testing.TB, backend string, files ...string) *developer {
	d := &developer{User: rig.NewUser(t)}
	d.Write(filepath.Join(d.Dir, ".gitconfig"), "[user]\nname = Test User\nemail = test@example.com\n")
	d.Project("handbook", "rules", "one\n")
	d.dir = d.Project("app", files...)
	d.onHost("git init -q -b main; git add -A; git commit -qm one")
	d.Run("up", d.dir, "--backend", backend, "--yes")
	return d
}

// onHost runs a script in the project.
func (d *developer) onHost(script string) string {
	d.T.Helper()
	return d.Script(d.dir, script)
}

func (d *developer) waitUntil(output func() string, want string) {
	d.T.Helper()
	rig.Eventually(d.T, func() error {
		if got := output(); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

func (d *developer) waitInGuest(file, want string) {
	d.T.Helper()
	d.waitUntil(func() string { return d.Sh("app", "cat "+file+" || true") }, want)
}

func (d *developer) changed(sandbox string) string {
	var changes []struct{ Path, Status string }
	d.JSON(&changes, "diff", sandbox)
	return fmt.Sprint(changes)
}

const mountHandbook = "[[mount]]\npath = \"../handbook\"\nat = \"/mnt/handbook\"\n"

func TestWorkspace(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "container", "a", "0\n", "b", "0\n", "cohort.toml", mountHandbook)
	d.Steps(
		rig.Step{Name: "host edits flow in", Run: d.flowsIn},
		rig.Step{Name: "diff, apply and undo", Run: d.reviews},
		rig.Step{Name: "both sides edit a file", Run: d.conflicts},
		rig.Step{Name: "an apply is interrupted", Run: d.interrupted},
		rig.Step{Name: "a fork keeps to itself", Run: d.forks},
		rig.Step{Name: "commits flow in, and another branch pauses", Run: d.pauses},
		rig.Step{Name: "cp", Run: d.copies},
		rig.Step{Name: "forward", Run: d.forwards},
		rig.Step{Name: "mount", Run: d.mounts},
		rig.Step{Name: "live mode and a restore", Run: d.live},
	)
}

func (d *developer) flowsIn(t *testing.T) {
	d.onHost("mkdir src; echo 1 > src/new")
	d.waitInGuest("src/new", "1")
	d.Sh("app", "test -O src -a -O src/new")
	rig.Equal(t, "the changes", d.changed("app"), "[]")
}

func (d *developer) reviews(t *testing.T) {
	d.Sh("app", `printf '1\033[2J\n' > a; rm b; echo x > .envrc; echo '# x' >> cohort.toml`)
	rig.Contains(t, d.Run("diff", "app"), "-0\n+1␛[2J", "# .envrc: flagged", "# cohort.toml: refused")
	rig.Contains(t, d.Try("apply", "app").Stderr, "Add --yes")
	rig.Contains(t, d.Try("apply", "app", "nothing", "--yes").Stderr, `no change at "nothing"`)
	rig.Equal(t, "the status of a refusal", d.Try("apply", "app", "cohort.toml", "--yes").Status, 1)
	rig.Contains(t, d.Try("rm", "app").Stderr, "not brought back: 4 files")

	d.Run("apply", "app", "b", "--yes")
	rig.Equal(t, "the status", d.onHost("git status --short"), "D b\n?? src/")
	d.Run("apply", "app", "--undo")
	rig.Equal(t, "the status", d.onHost("git status --short"), "?? src/")
	d.Sh("app", "git checkout -q .; rm .envrc")
}

func (d *developer) conflicts(t *testing.T) {
	d.onHost("seq 9 > a")
	d.waitInGuest("a | wc -l", "9")
	d.Sh("app", "sed -i '1s/.*/agent/' a")
	d.onHost("sed -i '9s/.*/user/' a")
	d.waitInGuest("a | grep '[a-z]'", "agent\nuser")
	d.Run("apply", "app", "--yes")
	rig.Equal(t, "the merged file", d.onHost("grep '[a-z]' a"), "agent\nuser")

	d.Sh("app", "echo agent > a")
	d.onHost("echo user > a")
	d.waitListed("running (1 conflict)")
	refused := d.Try("apply", "app", "--yes")
	rig.Contains(t, refused.Stderr, `overlap the sandbox's: "a"`, "--mine")
	rig.Equal(t, "the status, and both versions", fmt.Sprint(refused.Status, d.onHost("cat a*"), d.Sh("app", "cat a*")), "1useragent")
	d.Run("apply", "app", "--mine", "--yes")
	rig.Equal(t, "the sandbox's file", d.Sh("app", "cat a"), "user")
}

func (d *developer) waitListed(state string) {
	d.T.Helper()
	d.waitUntil(func() string { return fmt.Sprint(strings.Contains(d.Run("ls"), state)) }, "true")
}

func (d *developer) flow(sandbox string) string {
	var all []struct{ Name, Flow string }
	d.JSON(&all, "ls")
	return all[slices.IndexFunc(all, func(s struct{ Name, Flow string }) bool { return s.Name == sandbox })].Flow
}

func (d *developer) interrupted(t *testing.T) {
	d.onHost("echo old | tee a b")
	d.waitInGuest("a b", "old\nold")
	d.Sh("app", "echo new | tee a b")
	for _, c := range []struct{ point, files string }{
		{"apply-staged", "old\nold"}, {"apply-journaled", "old\nold"}, {"apply-file-written", "new\nold"}, {"apply-written", "new\nnew"},
	} {
		d.CrashAt(c.point, "apply", "app", "--yes")
		rig.Equal(t, "the files at "+c.point, d.onHost("cat a b"), c.files)
		if c.point == "apply-written" {
			d.CrashAt("undo-begun", "apply", "app", "--undo")
		}
		if c.point != "apply-staged" {
			d.Run("apply", "app", "--undo")
		}
		rig.Equal(t, "the files after the undo", d.onHost("cat a b; ls -A"), "old\nold\n.git\na\nb\ncohort.toml\nsrc")
		rig.Equal(t, "the changes", d.changed("app"), "[{a modified} {b modified}]")
	}
	d.Run("apply", "app", "--yes")
	rig.Equal(t, "the files", d.onHost("cat a b"), "new\nnew")
}

func (d *developer) forks(t *testing.T) {
	d.Run("fork", "app", "twin")
	d.onHost("echo later > a")
	d.waitInGuest("a", "later")
	rig.Equal(t, "the fork's file", d.Sh("twin", "cat a; echo twin > b; git commit -qam 'in the fork'; echo x > loose"), "new")
	rig.Equal(t, "the fork's changes", d.changed("twin"), "[{b modified} {loose added}]")
	rig.Equal(t, "the branch", d.Run("apply", "twin", "--branch"), "cohort/twin")
	rig.Equal(t, "the host", d.onHost("git log -1 --format=%s cohort/twin~; git show cohort/twin:loose; cat b"), "in the fork\nx\nnew")
	rig.Equal(t, "the fork's flow", d.flow("twin"), "off")
	rig.Equal(t, "what rm says once all is on a branch", strings.Contains(d.Try("rm", "twin").Stderr, "not brought back"), false)
	d.Run("sync", "twin")
	rig.Equal(t, "the fork's files", d.Sh("twin", "cat a b"), "later\ntwin")
	d.Sh("twin", "git checkout -qb side; git commit -qm side --allow-empty; git checkout -q main; git stash -qu")
	d.Run("snapshot", "twin", "kept")
	d.Run("stop", "twin")
	rig.Contains(t, d.Try("rm", "twin", "--yes").Stderr, `commits on "side"`, `"stash@{0}"`, "snapshots go with it", "kept")
	for _, folder := range []string{"ledgers", "contents"} {
		rig.Eventually(t, func() error { // They are deleted behind.
			if left, err := os.ReadDir(filepath.Join(d.Home, "workspaces", folder)); len(left) != 1 {
				return errors.Join(fmt.Errorf("there are %d %s", len(left), folder), err)
			}
			return nil
		})
	}
}

func (d *developer) pauses(t *testing.T) {
	const state = "git log -1 --format=%s; GIT_OPTIONAL_LOCKS=0 git status --short --branch; cat a"
	d.onHost("git add -A; git commit -qm two; echo flows > a")
	d.waitUntil(func() string { return d.Sh("app", state) }, "two\n## main\n M a\nflows")
	d.onHost("git checkout -qb other")
	d.waitListed(`flow paused: the project is on the branch "other"`)
	d.onHost("git checkout -q main")
	d.waitUntil(func() string { return d.flow("app") }, "following")

	d.onHost("git checkout -q other; echo paused > a")
	d.waitUntil(func() string { return d.flow("app") }, "paused")
	rig.Contains(t, d.Try("diff", "app").Stderr, "cohort sync app")
	rig.Equal(t, "the file", d.Sh("app", "cat a"), "flows")
	d.Run("sync", "app")
	rig.Equal(t, "the sandbox", d.Sh("app", state), "two\n## other\n M a\npaused")
}

func (d *developer) copies(t *testing.T) {
	d.Project("notes", "deep/n", "note\n")
	d.Run("cp", "notes", "app:/tmp")
	d.Run("cp", "notes/deep/n", "app:/tmp/renamed")
	rig.Equal(t, "the copies", d.Sh("app", "cat /tmp/notes/deep/n /tmp/renamed; echo other > /tmp/renamed"), "note\nnote")
	d.Run("cp", "app:/tmp/notes", "back")
	d.Run("cp", "app:a", "back")
	d.Run("cp", "app:/tmp/renamed", "notes/deep/n")
	rig.Equal(t, "the copies", d.onHost("cd ..; cat back/deep/n back/a notes/deep/n notes/deep/n.sandbox"), "note\npaused\nnote\nother")
	rig.Contains(t, d.Try("cp", "app:missing", ".").Stderr, "no such file")
	rig.Equal(t, "the status of two host paths", d.Try("cp", "notes", "other").Status, 2)
}

// serveHello answers on a port, with what every Debian has.
func serveHello(port int) []string {
	return []string{"perl", "-MIO::Socket::INET", "-e", fmt.Sprintf(
		`$|=1; $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:%d", Listen => 5) or die; print "serving\n"; while ($c = $s->accept) { print $c "hello"; close $c }`, port)}
}

func (d *developer) forwards(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer taken.Close()
	port := taken.Addr().(*net.TCPAddr).Port
	d.WaitPane(d.Run(append([]string{"pane", "new", "app", "--"}, serveHello(port)...)...), "serving")
	d.waitUntil(func() string {
		var sandboxes []struct{ Ports []struct{ Port int } }
		d.JSON(&sandboxes, "ls")
		return fmt.Sprint(sandboxes[0].Ports)
	}, fmt.Sprintf("[{%d}]", port))

	conn, err := net.Dial("tcp", d.Run("forward", "app", fmt.Sprint(port)))
	rig.Must(t, err)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	rig.Must(t, err)
	rig.Equal(t, "the greeting", string(greeting), "hello")
	d.Run("forward", "app", fmt.Sprint(port), "--stop")
	rig.Eventually(t, func() error {
		if again, err := net.Dial("tcp", conn.RemoteAddr().String()); err == nil {
			again.Close()
			return fmt.Errorf("%s is still open", conn.RemoteAddr())
		}
		return nil
	})
}

func (d *developer) mounts(t *testing.T) {
	d.Project("handbook", "rules", "two\n")
	rig.Equal(t, "the mount", d.Sh("app", "sudo tee /mnt/handbook/rules </dev/null 2>/dev/null || cat /mnt/handbook/rules"), "one")
	d.Run("stop", "app")
	d.onHost("echo while stopped > a")
	d.Run("resume", "app")
	rig.Equal(t, "the mount", d.Sh("app", "cat /mnt/handbook/rules"), "two")
	d.waitInGuest("a", "while stopped")
	copies, err := os.ReadDir(filepath.Join(d.Home, "workspaces", "mounts"))
	rig.Must(t, err)
	rig.Equal(t, "the copies", len(copies), 1)
}

func (d *developer) live(t *testing.T) {
	d.onHost("git commit -qam three") // Live mode overwrites nothing that is uncommitted.
	d.waitUntil(func() string { return d.Sh("app", "git log -1 --format=%s") }, "three")
	d.Sh("app", "echo draft > draft")
	d.Run("snapshot", "app", "early")
	d.Sh("app", "rm draft")
	d.Write(filepath.Join(d.dir, "cohort.toml"), "[workspace]\nmode = \"live\"\n")
	d.Run("trust", d.dir, "--yes")
	d.Sh("app", "echo x > .envrc; echo live > a")
	d.waitUntil(func() string { return d.onHost("cat a") }, "live")
	d.Run("restore", "app", "early")
	d.Sh("app", "echo since > b")
	d.waitUntil(func() string { return d.onHost("cat b") }, "since")
	rig.Equal(t, "the host", d.onHost("cat a; ls -A"), "live\n.git\na\nb\ncohort.toml\nsrc")
	rig.Equal(t, "the changes", d.changed("app"), "[{draft added}]")
}

func TestWorkspaceInVM(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "qemu", "a", "0\n", "b", "0\n", "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\ncpus = 1\n"+mountHandbook)
	rig.Equal(t, "the mount", d.Sh("app", "echo agent > b; sudo mount -o remount,rw /mnt/handbook || true; sudo rm /mnt/handbook/rules || cat /mnt/handbook/rules"), "one")
	rig.Equal(t, "the changes", d.changed("app"), "[{b modified}]")
	d.Run("suspend", "app")
	d.onHost("echo while suspended > a")
	d.Run("resume", "app")
	d.waitInGuest("a", "while suspended")
	d.Run("apply", "app", "--yes")
	rig.Equal(t, "the files", d.onHost("cat a b"), "while suspended\nagent")
}
