package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

func TestTiersBelowAVM(t *testing.T) {
	t.Parallel()
	for i, backend := range nativeTiers {
		t.Run(backend, func(t *testing.T) { tierStory(rig.NewUser(t), backend, i+1, func() {}) })
	}
}

// tierStory calls startDaemon before each command that would start one.
func tierStory(u *rig.User, backend string, tier int, startDaemon func()) {
	upstream := u.Upstream(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	// A rule with methods has the gateway end TLS, so the guest must trust its CA.
	project := u.Project("app", "file", "first\n", "cohort.toml",
		fmt.Sprintf("[sandbox]\nbackend = %q\n%smethods = [\"GET\"]\n", backend, upstream.Allow("api.example.com")))
	u.Steps(
		rig.Step{Name: "it starts, and says its tier", Run: func(t *testing.T) {
			startDaemon()
			rig.Contains(t, u.Try("up", project, "--yes").Stderr, fmt.Sprintf("(T%d)", tier))
			rig.Equal(t, "the tier", u.Sandboxes()["app"].Tier, tier)
		}},
		rig.Step{Name: "the policy holds with no proxy setting", Run: func(t *testing.T) {
			rig.Contains(t, u.Sh("app", "env | grep -ci _proxy || true; curl -sS https://api.example.com https://other.test"), "0\nhello", "Cohort denied")
		}},
		rig.Step{Name: "it outlives the daemon", Run: func(t *testing.T) {
			pane := u.Run("pane", "new", "app")
			u.Run("pane", "send", pane, "word=kept; echo set$((1+1))", "Enter")
			u.WaitPane(pane, "set2")
			u.Kill(u.DaemonPID())
			startDaemon()
			u.Run("pane", "send", pane, "echo still $word", "Enter")
			u.WaitPane(pane, "still kept")
		}},
		rig.Step{Name: "copies hold the disk alone, and say so", Run: func(t *testing.T) {
			u.Sh("app", "echo home >~/note")
			rig.Contains(t, u.Try("snapshot", "app", "one").Stderr, "Saved disk of")
			u.Sh("app", "echo second >file")
			rig.Contains(t, u.Try("fork", "app", "twin").Stderr, "holds the disk alone")
			rig.Contains(t, u.Try("restore", "app", "one").Stderr, "holds the disk alone")
			rig.Equal(t, "the fork", u.Sh("twin", "cat file ~/note"), "second\nhome")
			rig.Equal(t, "the restored sandbox", u.Sh("app", "cat file ~/note"), "first\nhome")
		}},
		rig.Step{Name: "it cannot suspend", Run: func(t *testing.T) {
			result := u.Try("suspend", "app")
			rig.Equal(t, "the status", result.Status, 1)
			rig.Contains(t, result.Stderr, "cannot save memory", "cohort stop app")
			rig.Equal(t, "the state", u.Sandboxes()["app"].State, "running")
		}},
		rig.Step{Name: "the user's floor holds for every project", Run: func(t *testing.T) {
			u.Run("stop", "app")
			u.Write(filepath.Join(u.Home, "config.toml"), fmt.Sprintf("[sandbox]\nmin_tier = %d\n", tier+1))
			u.Run("daemon", "stop")
			startDaemon()
			for _, args := range [][]string{{"resume", "app"}, {"run", u.Project("other"), "--backend", backend, "--", "true"}} {
				rig.Contains(t, u.Try(args...).Stderr, fmt.Sprintf("below min_tier = %d", tier+1))
			}
		}},
	)
}

func TestAutoNeverSharesAKernel(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, "PATH="+rig.Bin(t)) // which has no VMM, and tier 1 needs nothing
	result := u.Try("run", u.Project("app"), "--", "true")
	rig.Equal(t, "the status", result.Status, 1)
	rig.Contains(t, result.Stderr, "no back end can run this sandbox", "choose by name")
	rig.Contains(t, u.Try("doctor").Stdout, "works: T1", "sudo apt-get install runsc", "tested only through podman")
}

func TestACrashLeavesNoJailBehind(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app"), "--backend", "container")
	u.Sh("app", "echo kept >file")
	run := []string{"run", u.Project("job"), "--backend", "container", "--", "true"}
	for point, args := range map[string][]string{
		"create.filled": run, "start.forked": run, "start.spawned": run, "remove.unmarked": run,
		"copy.paused": {"fork", "app", "twin"}, "copy.filled": {"snapshot", "app", "one"},
	} {
		u.CrashAt("jail."+point, args...)
		rig.Equal(t, "the file after "+point, u.Sh("app", "cat file"), "kept")
		rig.Eventually(t, func() error {
			if folders, _ := os.ReadDir(filepath.Join(u.Home, "machines", "container", "machines")); len(folders) != 1 {
				return fmt.Errorf("after %s there are the machines %v", point, folders)
			}
			return nil
		})
	}
}

func TestTierOneNeedsNoPrivilege(t *testing.T) {
	t.Parallel()
	u := rig.NewOrdinaryUser(t)
	project := u.Project("app", "file", "mine\n")
	script := fmt.Sprintf("cat file; test -e %q || echo hidden; mkdir -p a/b; chmod 0 a/b a", project)
	rig.Equal(t, "the output", u.Run("run", project, "--backend", "process", "--", "sh", "-c", script), "mine\nhidden")
	left, _ := os.ReadDir(filepath.Join(u.Home, "machines", "process", "machines"))
	rig.Equal(t, "the machines left", len(left), 0)

	result := u.Try("run", u.Project("needy", "cohort.toml", "[sandbox]\npackages = [\"jq\"]\n"), "--backend", "process", "--yes", "--", "true")
	rig.Contains(t, result.Stderr, "Install them on the host")
}
