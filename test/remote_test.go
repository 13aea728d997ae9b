package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cohort/test/rig"
)

// remoteJob is a user with one project here and one on devbox.
type remoteJob struct {
	*rig.User
	devbox   *rig.Host
	term     *rig.Terminal
	api      string
	pane     string
	lastAuth atomic.Value
}

func newRemoteJob(t *testing.T, backend string, hostEnv ...string) *remoteJob {
	job := &remoteJob{User: rig.NewUser(t)}
	job.devbox = job.Host(hostEnv...)
	upstream := job.Upstream(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		job.lastAuth.Store(r.Header.Get("Authorization"))
		fmt.Fprint(w, "served")
	}))
	job.Project("handbook", "page", "the handbook")
	job.api = job.Project("api", "README.md", "the api project\n", "cohort.toml", fmt.Sprintf(`[sandbox]
backend = %q
memory = "512MiB"

[[mount]]
path = "../handbook"
at = "/mnt/handbook"

[[credential]]
secret = "github"
env = "GH_TOKEN"
hosts = ["api.example.com"]
`, backend)+upstream.Allow("api.example.com"))
	job.SetSecret("github", githubSecret, "api.example.com")
	return job
}

func TestRemoteHost(t *testing.T) {
	t.Parallel()
	job := newRemoteJob(t, "container")
	job.term = job.Terminal(220, 50)
	job.Steps(
		rig.Step{Name: "the binaries are offered", Run: job.install},
		rig.Step{Name: "secrets, policy and review stay here", Run: job.keepSecrets},
		rig.Step{Name: "one deck shows both machines", Run: job.openDeck},
		rig.Step{Name: "a killed ssh loses nothing", Run: job.killSSH},
		rig.Step{Name: "a host that goes silent", Run: job.unplug},
		rig.Step{Name: "snapshots and forks", Run: job.timeTravel},
		rig.Step{Name: "a new daemon with the host away", Run: job.restartWhileAway},
		rig.Step{Name: "another build there", Run: job.upgrade},
		rig.Step{Name: "removal leaves nothing there", Run: job.remove},
	)
}

func (job *remoteJob) there(pattern string) []string {
	found, err := filepath.Glob(filepath.Join(job.devbox.Home, "lent", "*", pattern))
	rig.Must(job.T, err)
	return found
}

func (job *remoteJob) install(t *testing.T) {
	job.devbox.Write(filepath.Join(job.devbox.Dir, ".bashrc"), "printf 'a login shell that talks'\n")
	rig.Contains(t, job.Try("doctor", "--host", "devbox").Stderr, "not installed on devbox", "cohort host install devbox")
	refused := job.Try("up", job.api, "--host", "devbox")
	rig.Contains(t, refused.Stderr, "devbox has no Cohort", "Add --yes")
	rig.Equal(t, "sandboxes after the refusal", len(job.Sandboxes()), 0)

	job.Run("up", job.api, "--host", "devbox", "--yes")
	rig.Contains(t, job.Run("ls"), "HOST", "devbox")
	rig.Contains(t, job.Run("ls", "--json"), `"host":"devbox"`)
	rig.Equal(t, "the files there", job.Sh("api", "cat README.md /mnt/handbook/page"), "the api project\nthe handbook")
	rig.Equal(t, "machines there", len(job.there("*/machines/*")), 1)
	here, err := filepath.Glob(filepath.Join(job.Home, "machines", "*", "machines", "*"))
	rig.Must(t, err)
	rig.Equal(t, "machines here", len(here), 0)
	rig.Contains(t, job.Try("up", job.api, "--host", "local").Stderr, "api was made on devbox")
	job.Run("up", job.api, "--host", "devbox") // Nothing is left to ask.
}

func (job *remoteJob) keepSecrets(t *testing.T) {
	// The host has no route but to the user's ssh.
	rig.Equal(t, "the reply", job.Sh("api", `curl -sS -H "Authorization: Bearer $GH_TOKEN" https://api.example.com/`), "served")
	rig.Equal[any](t, "what the server got", job.lastAuth.Load(), "Bearer "+githubSecret)
	rig.Contains(t, job.Sh("api", "curl -sS https://other.example.com/"), "Cohort denied")
	job.Sh("api", "echo written there > new.txt; sync")
	if len(job.devbox.FilesWith("written there")) == 0 {
		t.Fatal("the search does not see the sandbox's disk")
	}
	rig.Equal(t, "files there with the secret", job.devbox.FilesWith(githubSecret), nil)
	rig.Equal(t, "its open ports", job.devbox.Listening(), []string{"192.0.2.2:22"})

	job.Run("apply", "api", "--yes")
	applied, err := os.ReadFile(filepath.Join(job.api, "new.txt"))
	rig.Must(t, err)
	rig.Equal(t, "the applied file", string(applied), "written there\n")
}

func (job *remoteJob) openDeck(t *testing.T) {
	job.Run("up", job.Project("web", "index.html", ""), "--backend", "container")
	job.term.Line("cohort ~/api ~/web")
	job.term.Wait("dev@api:/workspace$", "dev@web:/workspace$", "devbox · T")
	rig.Equal(t, "panes labelled devbox", strings.Count(job.term.Screen(), "devbox · T"), 1)
	job.pane = job.Panes("api")[0]
}

// count runs a command through some trouble, and checks that no byte was lost or repeated either way.
func (job *remoteJob) count(trouble func()) {
	t := job.T
	cmd := job.Command("cohort", "exec", "api", "--", "cat")
	input, err := cmd.StdinPipe()
	rig.Must(t, err)
	output, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	const lines = 2000
	send := func(from, to int) {
		for n := from; n < to; n++ {
			fmt.Fprintln(input, n)
		}
	}
	expect := func(from, to int) {
		for want, n := from, 0; want < to; want++ {
			_, err := fmt.Fscanln(output, &n)
			rig.Must(t, err)
			rig.Equal(t, "a line", n, want)
		}
	}
	send(0, lines/2)
	expect(0, 1)
	trouble()
	send(lines/2, lines)
	expect(1, lines)
	rig.Must(t, errors.Join(input.Close(), cmd.Wait()))
}

func (job *remoteJob) killSSH(t *testing.T) {
	for _, victims := range []func() []int{job.devbox.Clients, job.devbox.Servers} {
		job.count(func() {
			job.Kill(job.only(victims))
		})
	}
}

// only returns the one process of a list, once those of earlier connections have ended.
func (job *remoteJob) only(list func() []int) int {
	var pids []int
	rig.Eventually(job.T, func() error {
		if pids = list(); len(pids) != 1 {
			return fmt.Errorf("want one process, and there are %v", pids)
		}
		return nil
	})
	return pids[0]
}

func (job *remoteJob) unplug(t *testing.T) {
	job.count(func() {
		job.devbox.Unplug()
		job.term.Line(`echo "typed $((6*7))"`)
		job.term.Wait("Reconnecting to devbox", "unreachable")
		rig.Equal(t, "its state", job.Sandboxes()["api"].State, "unreachable")
		rig.Equal(t, "the sandbox here", job.Sh("web", "echo answers"), "answers")
		job.devbox.Plug()
	})
	job.term.Wait("typed 42")
	job.term.WaitGone("Reconnecting")
	job.only(job.devbox.Servers)
}

func (job *remoteJob) timeTravel(t *testing.T) {
	job.Sh("api", "echo first > state")
	job.Run("snapshot", "api", "first")
	job.Sh("api", "echo second > state")
	job.Run("fork", "api", "twin")
	job.Run("restore", "api", "first")
	rig.Equal(t, "the restored file", job.Sh("api", "cat state"), "first")
	rig.Equal(t, "the fork's files", job.Sh("twin", "cat state /mnt/handbook/page"), "second\nthe handbook")
	rig.Equal(t, "sandboxes on devbox", strings.Count(job.Run("ls"), "devbox"), 2)
	rig.Equal(t, "copies of the mount there", len(job.there("volumes/*")), 1)
}

func (job *remoteJob) restartWhileAway(t *testing.T) {
	job.Run("pane", "send", job.pane, `clear; kept=yes; echo "set $((1+1))"`, "Enter")
	job.WaitPane(job.pane, "set 2")
	job.Run("daemon", "stop")
	config := filepath.Join(job.devbox.Dir, ".ssh", "config")
	right, err := os.ReadFile(config)
	rig.Must(t, err)
	job.Write(config, "Port 23\n"+string(right)) // A refusal is quicker to wait for than silence.

	rig.Equal(t, "the sandbox here", job.Sh("web", "echo answers"), "answers")
	job.WaitState("api", "unreachable")
	for _, command := range [][]string{{"stop", "api"}, {"resume", "api"}, {"reset", "api"}, {"exec", "api", "--", "true"}} {
		result := job.Try(command...)
		rig.Equal(t, "the status of "+command[0], result.Status, 1)
		rig.Contains(t, result.Stderr, "cannot reach devbox", "Connection refused")
	}
	machines := len(job.there("*/machines/*"))
	rig.Contains(t, job.Try("rm", "--yes", "twin").Stderr, "deleted at the next connection")

	job.Write(config, string(right))
	job.WaitState("api", "running")
	job.Run("pane", "send", job.pane, `echo "same shell: $kept"`, "Enter")
	job.WaitPane(job.pane, "same shell: yes")
	rig.Eventually(t, func() error {
		if now := len(job.there("*/machines/*")); now != machines-1 {
			return fmt.Errorf("the host has %d machines, and had %d", now, machines)
		}
		return nil
	})
}

func (job *remoteJob) upgrade(t *testing.T) {
	job.devbox.Write(filepath.Join(job.devbox.Dir, ".local/share/cohort/bin/cohort-guest"), "another build")
	rig.Contains(t, job.Try("up", job.api, "--host", "devbox").Stderr, "devbox has another build")
	job.count(func() { job.Run("host", "install", "devbox") })
	job.Run("up", job.api, "--host", "devbox")
}

func (job *remoteJob) remove(t *testing.T) {
	job.Run("rm", "--yes", "api")
	job.Write(filepath.Join(job.Home, "config.toml"), `host = "devbox"`)
	rig.Contains(t, job.Run("run", job.api, "--", "cat", "/mnt/handbook/page"), "the handbook")
	rig.Eventually(t, func() error {
		if left := append(job.there("*/machines/*"), job.there("volumes/*")...); len(left) > 0 {
			return fmt.Errorf("%q are left there", left)
		}
		return nil
	})
	job.Run("daemon", "stop")
	rig.Eventually(t, func() error {
		if left := append(job.devbox.Servers(), job.devbox.Clients()...); len(left) > 0 {
			return fmt.Errorf("the processes %v are left", left)
		}
		return nil
	})
}
