package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"cohort/test/rig"
)

// mainJob is a new user's first hour: two projects in a deck, a denied request
// that is then allowed, a leased secret, and every way of losing the session.
type mainJob struct {
	*rig.User
	term      *rig.Terminal
	upstream  rig.Upstream
	api, web  string
	lastAuth  atomic.Value // the Authorization header that the server saw last
	apiConfig string
	// user and promptEnd are those of the guest's shell.
	user, promptEnd string
	hardware        hardware
}

// hardware is what a test sees of the machines from outside.
type hardware interface {
	// Running has a name for each, which lasts as long as it runs.
	Running() []string
	// FilesWith lists the files of their disks that have the text in them.
	FilesWith(text string) []string
	CutPower()
}

// thisMachine runs the VMs itself.
type thisMachine struct{ *rig.User }

func (m thisMachine) Running() []string {
	return strings.Fields(strings.Trim(fmt.Sprint(m.VMs()), "[]"))
}
func (m thisMachine) CutPower() { m.Kill(m.VMs()...) }

func (job *mainJob) prompt(sandbox string) string {
	return job.user + "@" + sandbox + ":/workspace" + job.promptEnd
}

const githubSecret = "the-real-secret-5f2c9e"

func TestMainJob(t *testing.T) {
	t.Parallel()
	job := newMainJob(rig.NewUser(t))
	job.Steps(slices.Concat(job.fiveSteps(), []rig.Step{
		{Name: "full-screen programs", Run: job.fullScreenPrograms},
		{Name: "a lost ssh connection", Run: job.loseSSH},
	})...)
}

// TestMainJobAsOrdinaryUser runs what a release holds, away from the checkout.
func TestMainJobAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	u := rig.NewOrdinaryUser(t)
	u.InstallArchive()
	job := newMainJob(u)
	job.Steps(job.fiveSteps()...)
}

func newMainJob(u *rig.User) *mainJob {
	job := &mainJob{User: u, user: "dev", promptEnd: "$", hardware: thisMachine{u}}
	job.upstream = u.Upstream(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		job.lastAuth.Store(r.Header.Get("Authorization"))
		fmt.Fprintf(w, "served %s\n", r.URL.Path)
	}))
	job.api = u.Project("api", "README.md", "the api project\n")
	job.web = u.Project("web", "index.html", "the web project\n")
	job.term = u.Terminal(200, 50)
	return job
}

func (job *mainJob) fiveSteps() []rig.Step {
	return []rig.Step{
		{Name: "two panes in two VMs", Run: job.openTwoProjects},
		{Name: "a pane is a real terminal", Run: job.useTheShell},
		{Name: "a denial, then a rule", Run: job.denyThenAllow},
		{Name: "a bad reload keeps the policy", Run: job.saveBadConfig},
		{Name: "a lease, then its revocation", Run: job.leaseThenRevoke},
		{Name: "detach", Run: job.detach},
		{Name: "a killed daemon", Run: job.killDaemon},
		{Name: "a stop and a reboot", Run: job.stopAndReboot},
	}
}

// run types a command into the focused pane, on a clear screen, and waits for its output.
func (job *mainJob) run(command string, want ...string) {
	job.T.Helper()
	job.term.Line("clear; " + command)
	job.term.Wait(want...)
}

func (job *mainJob) openTwoProjects(t *testing.T) {
	job.term.Line("cohort ~/api ~/web")
	job.term.Wait(job.prompt("api"), job.prompt("web"))
	api := job.Sandboxes()["api"]
	rig.Equal(t, "the api sandbox", []string{api.State, api.Project}, []string{"running", job.api})
	label := "T" + strconv.Itoa(api.Tier)
	if api.Emulated {
		label += " emulated"
	}
	rig.Equal(t, "panes labelled "+label, strings.Count(job.term.Screen(), label), 2)

	job.run(`echo "$(cat README.md) as $(whoami) and $(sudo whoami)"`, "the api project as "+job.user+" and root")
	const bootID = "/proc/sys/kernel/random/boot_id"
	host, err := os.ReadFile(bootID)
	rig.Must(t, err)
	kernels := map[string]bool{strings.TrimSpace(string(host)): true, job.Sh("api", "cat "+bootID): true, job.Sh("web", "cat "+bootID): true}
	rig.Equal(t, "distinct kernels", len(kernels), 3)

	job.Sh("api", "echo changed > README.md")
	onHost, err := os.ReadFile(filepath.Join(job.api, "README.md"))
	rig.Must(t, err)
	rig.Equal(t, "the host's file", string(onHost), "the api project\n")
}

// awaitResize prints the size, and again at the next SIGWINCH. The pane's own bash
// will not do: it puts off a trap whose signal comes just before the prompt.
const awaitResize = `sh -c 'trap "echo now \$(stty size); exit" WINCH; echo was $(stty size); while sleep 0.1; do :; done'`

func (job *mainJob) useTheShell(t *testing.T) {
	job.run(`printf '\e[38;2;1;2;3m%s\e[0m\n' "$(echo héllo) 世界"`, "héllo 世界")
	rig.Contains(t, job.term.Tmux("capture-pane", "-p", "-e"), "\x1b[38;2;1;2;3mhéllo")

	job.run(`sh -c 'echo $((40+2)) waits; exec cat'`, "42 waits")
	job.term.Keys("C-z")
	job.term.Wait("Stopped")
	job.term.Line("clear; fg")
	job.term.WaitGone("Stopped")
	job.term.Wait("exec cat'")
	job.term.Line("to the foreground")
	job.term.Match(`(?s)to the foreground.*to the foreground`)
	job.term.Keys("C-c")
	job.term.Match(`(?s)to the foreground.*@api`)
	job.term.Line(`echo "interrupted: $?"`)
	job.term.Wait("interrupted: 130")

	job.run(awaitResize)
	was := job.term.Match(`was (\d+) \d+`)
	job.term.Resize(200, 40)
	rows, _ := strconv.Atoi(was[1])
	job.term.Wait(fmt.Sprintf("now %d ", rows-10))
	job.term.Resize(200, 50)
}

func (job *mainJob) fullScreenPrograms(t *testing.T) {
	// A program may swallow what is typed while it exits, so the shell says when it has.
	open := func(command string, want ...string) { t.Helper(); job.run(command+`; echo "left with $?"`, want...) }
	quit := func(keys string) { t.Helper(); job.term.Type(keys); job.term.Wait("left with 0") }

	open("vim notes.txt", `"notes.txt" [New]`)
	job.term.Type("iwritten in vim ✓")
	job.term.Wait("-- INSERT --", "written in vim ✓")
	job.term.Keys("Escape")
	job.term.WaitGone("-- INSERT --")
	quit(":wq\r")
	job.term.WaitGone("written in vim")
	rig.Equal(t, "the saved file", job.Sh("api", "cat notes.txt"), "written in vim ✓")

	open("seq -f 'line %g' 500 | less", "line 1 ")
	job.term.Keys("G")
	job.term.Wait("line 500", "(END)")
	quit("q")
	job.term.WaitGone("(END)")

	open("top", "load average", "PID USER")
	quit("q")

	job.run("git init -q && git add notes.txt && git status --short notes.txt", "A  notes.txt")
	rig.Contains(t, job.term.Tmux("capture-pane", "-p", "-e"), "\x1b[32mA")
}

// accept saves api's cohort.toml with more in it, and accepts that in the deck.
func (job *mainJob) accept(more string, shown ...string) {
	job.T.Helper()
	job.apiConfig += more
	job.Write(filepath.Join(job.api, "cohort.toml"), job.apiConfig)
	job.term.Wait(append(shown, "y accept")...)
	job.term.Keys("y")
	job.term.WaitGone("y accept")
	rig.Eventually(job.T, func() error {
		if result := job.Try("trust", job.api); result.Status != 0 {
			return fmt.Errorf("the file is not accepted yet: %+v", result)
		}
		return nil
	})
}

func (job *mainJob) denyThenAllow(t *testing.T) {
	const curl = `curl -sS -w 'status %{http_code}\n' https://api.example.com/docs`
	job.run(curl, "status 403", "cohort egress allow api api.example.com")
	job.term.Match(`✗ api .*api\.example\.com`)
	rig.Equal(t, "requests that arrived", job.lastAuth.Load(), nil)

	vms := job.hardware.Running()
	job.accept(job.upstream.Allow("api.example.com"), "api.example.com", "127.0.0.1")
	job.run(curl, "served /docs", "status 200")
	job.term.Match(`✓ api .*api\.example\.com`)
	rig.Equal(t, "the VMs", job.hardware.Running(), vms)
	rig.Equal(t, "the other project's verdict", job.Try("egress", "check", "web", "https://api.example.com").Status, 1)

	log := job.Decisions("api")
	rig.Equal(t, "the first decision", []any{log[0].Verdict, log[0].Host, log[0].Port}, []any{"deny", "api.example.com", 443})
	rig.Contains(t, log[len(log)-1].Rule, "cohort.toml:2")
}

func (job *mainJob) saveBadConfig(*testing.T) {
	job.Write(filepath.Join(job.api, "cohort.toml"), job.apiConfig+"prots = [443]\n")
	job.term.Wait("cohort.toml:5", `"ports"`)
	job.run("curl -sS https://api.example.com/still", "served /still")
	job.Write(filepath.Join(job.api, "cohort.toml"), job.apiConfig)
	job.term.WaitGone("cohort.toml:5")
}

func (job *mainJob) leaseThenRevoke(t *testing.T) {
	job.SetSecret("github", githubSecret, "api.example.com")
	job.accept("\n[[credential]]\nsecret = \"github\"\nenv = \"GH_TOKEN\"\nhosts = [\"api.example.com\"]\n", "github")
	job.term.Keys("C-b", `"`)
	job.term.Until("a third prompt", func(screen string) bool { return strings.Count(screen, job.prompt("api")) >= 2 })
	job.run(`echo "token $GH_TOKEN"`, "token cohort_lease_")
	if env := job.Sh("api", "env; sudo cat /proc/1/environ"); strings.Contains(env, githubSecret) {
		t.Fatal("the secret is in the guest's environment")
	}

	const curl = `curl -sS -w 'status %{http_code}\n' -H "Authorization: Bearer $GH_TOKEN" https://api.example.com/user`
	job.run(curl, "served /user")
	rig.Equal[any](t, "what the server got", job.lastAuth.Load(), "Bearer "+githubSecret)
	row := job.term.Match(`api github .* (\d+:\d\d) +×1`)
	job.term.WaitGone(row[1] + " ×1")

	job.term.Keys("C-b", "e", "r")
	job.term.Wait("y revoke")
	job.term.Keys("y")
	job.term.Match(`api github .*revoked`)
	job.term.Keys("Escape")
	job.lastAuth.Store("nothing")
	job.Run("pane", "send", job.Panes("api")[1], "clear; "+curl, "Enter")
	job.term.Wait("status 403")
	rig.Equal[any](t, "what the server got", job.lastAuth.Load(), "nothing")
	rig.Equal(t, "the lease's uses", job.Lease("api").Uses, 1)
}

// terminalModes is what a deck must put back when it leaves.
func (job *mainJob) terminalModes() string {
	job.term.Line(`echo "modes $(stty -g | cksum) end"`)
	modes := job.term.Match(`modes (\d+ \d+) end`)[1]
	job.term.Line("clear")
	job.term.WaitGone(" end")
	return modes + job.term.Tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}")
}

func (job *mainJob) detach(t *testing.T) {
	job.Run("pane", "send", job.Panes("web")[0], `clear; echo "before the $(echo detach)"`, "Enter")
	job.term.Wait("before the detach")
	job.term.Keys("C-b", "d")
	job.term.Wait("Detached")
	rig.Contains(t, job.terminalModes(), "0 1 0")
	job.term.Line("cohort")
	job.term.Wait("before the detach", "status 403")
}

func (job *mainJob) killDaemon(t *testing.T) {
	job.term.Keys("C-b", "d")
	job.term.Wait("Detached")
	modes := job.terminalModes()
	job.term.Line("cohort")
	job.term.Wait("before the detach")

	// The program prints once it cannot connect, which is when the daemon has died.
	// Its mark on the disk shows that it has finished before the next daemon starts.
	pane := job.Panes("api")[0]
	job.Run("pane", "send", pane, `clear; kept=yes; while curl -sm 5 https://api.example.com/poll || [ $? = 28 ]; do :; done; seq -f 'meanwhile %g' 300; echo "on disk $((6*7))" > /var/tmp/mark; sync`, "Enter")
	job.term.Wait("served /poll")
	vms := job.hardware.Running()
	job.Kill(job.DaemonPID())
	job.term.Wait("lost the daemon")
	rig.Equal(t, "the terminal's modes", job.terminalModes(), modes)
	rig.Eventually(t, func() error {
		if len(job.hardware.FilesWith("on disk 42")) == 0 {
			return errors.New("the program has not gone on without the daemon")
		}
		return nil
	})

	job.term.Line("cohort")
	job.term.Wait("meanwhile 300", "before the detach")
	rig.Equal(t, "the VMs", job.hardware.Running(), vms)
	rig.Equal(t, "lines printed meanwhile", strings.Count(job.WaitPane(pane, "meanwhile 300"), "\nmeanwhile "), 300)
	job.Run("pane", "send", pane, `echo "same shell: $kept"`, "Enter")
	job.term.Wait("same shell: yes")
	rig.Equal(t, "the lease", job.Lease("api").State, "revoked")
}

func (job *mainJob) stopAndReboot(t *testing.T) {
	job.Sh("api", `mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin; cd /tmp/p
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n' > DEBIAN/control
		printf '#!/bin/sh\necho greetings' > usr/bin/greet; chmod +x usr/bin/greet
		dpkg-deb -Znone -b . ../p.deb; sudo dpkg -i ../p.deb; echo work > /workspace/work.txt`)
	panes := job.Panes("api")
	cameBack := func() {
		t.Helper()
		rig.Equal(t, "the package and the file", job.Sh("api", "greet; cat work.txt"), "greetings\nwork")
		rig.Equal(t, "the panes", job.Panes("api"), panes)
		job.WaitPane(panes[0], "meanwhile 17\n")
	}
	job.Run("stop", "api")
	rig.Equal(t, "VMs after a stop", len(job.hardware.Running()), 1)
	job.term.Wait("stopped")
	job.Run("resume", "api")
	cameBack()
	job.Run("pane", "send", panes[0], `clear -x; history | grep -c kept=y[e]s | sed 's/^/in history: /'`, "Enter")
	job.term.Wait("in history: 1")

	job.Run("daemon", "stop")
	job.hardware.CutPower()
	job.term.Wait("the daemon was stopped")
	job.term.Line("clear; cohort")
	job.term.Wait("before the detach", "in history: 1")
	job.WaitState("api", "running")
	job.WaitState("web", "running")
	cameBack()
}

func (job *mainJob) loseSSH(t *testing.T) {
	ssh := "ssh -F " + job.SSH() + " -t devbox " + filepath.Join(rig.Bin(t), "cohort")
	job.term.Keys("C-b", "d")
	job.term.Wait("Detached")
	job.Run("daemon", "stop") // So that the ssh session starts the next one.
	job.term.Line("clear; " + ssh)
	job.term.Wait("dev@web")
	job.run(`echo "over $(echo ssh)"; cat`, "over ssh")
	daemon := job.DaemonPID()
	job.term.Close()

	job.term = job.Terminal(200, 50)
	job.term.Line(ssh)
	job.term.Wait("over ssh")
	job.term.Line("the same cat")
	job.term.Match(`(?s)the same cat.*the same cat`)
	rig.Equal(t, "the daemon", job.DaemonPID(), daemon)
}
