//go:build cluster && linux

package test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"cohort/test/kube"
	"cohort/test/mock"
	"cohort/test/rig"
)

func TestClusterThrowAway(t *testing.T) {
	u := newClusterUser(t, kube.Options{})
	tester := withScriptedAgents(u.User)
	u.install("gvisor", "[kube.test]\nabandon_after = \"20s\"\n")
	app := u.Project("app", "README.md", "")
	u.Write(filepath.Join(u.Dir, "tests", "fails.toml"), "[[turn]]\nprompt = \"`touch made`\"\ncheck = [{ file = \"absent\" }]\n")
	// outlastTimers returns once a timer that was made now has run out.
	outlastTimers := func() {
		u.ns.Apply(`{apiVersion: batch/v1, kind: Job, metadata: {name: clock}, spec: {parallelism: 0, activeDeadlineSeconds: 25,
			template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}}`)
		u.ns.Kubectl("wait", "job/clock", "--for=condition=Failed", "--timeout=2m")
		u.ns.Kubectl("delete", "job/clock")
	}
	u.Steps(
		rig.Step{Name: "it lasts while it is used, and goes with its client", Run: func(t *testing.T) {
			run := u.start("run", app, "--", "sh", "-c", "echo started; sleep 1d")
			run.says("started")
			pods := u.Running()
			outlastTimers()
			rig.Equal(t, "the pods", u.Running(), pods)
			run.kill()
			u.awaitEmpty()
		}},
		rig.Step{Name: "the cluster ends it if its owner never comes back", Run: func(*testing.T) {
			u.start("run", app, "--", "sh", "-c", "echo started; sleep 1d").says("started")
			u.Kill(u.DaemonPID())
			u.awaitEmpty()
		}},
		rig.Step{Name: "one that is kept has no timer", Run: func(t *testing.T) {
			tester.test(1, "tests/fails.toml", "--agent", "careful", "--yes")
			u.Run("daemon", "stop")
			outlastTimers()
			rig.Equal(t, "the sandboxes", len(u.Sandboxes()), 1)
			for name := range u.Sandboxes() {
				u.Run("resume", name)
				rig.Equal(t, "its file", u.Sh(name, "ls made"), "made")
				u.Run("rm", name, "--yes")
			}
			u.awaitEmpty()
		}},
	)
}

// TestClusterIsShared has two users give their sandboxes one name, in one namespace.
func TestClusterIsShared(t *testing.T) {
	u := newClusterUser(t, kube.Options{})
	other := &clusterUser{rig.NewUser(t), u.cluster, u.ns, u.host}
	other.Env = append(other.Env, "KUBECONFIG="+u.ns.Kubeconfig)
	other.install("qemu", "")
	other.Run("up", other.Project("app", "whose", "the other's"))
	theirs := func() string {
		return u.ns.Kubectl("get", "pods,pvc,networkpolicies", "-o", `jsonpath={range .items[*]}{.metadata.uid}:{.metadata.resourceVersion} {end}`)
	}
	before := theirs()
	u.install("qemu", "")
	u.Run("up", u.Project("app", "whose", "mine"))
	rig.Equal(t, "their files", u.Sh("app", "cat whose")+", "+other.Sh("app", "cat whose"), "mine, the other's")
	u.Run("rm", "app", "--yes")
	u.awaitCount("pvc", 1)
	rig.Equal(t, "the other's objects", theirs(), before)
}

func TestClusterIsFull(t *testing.T) {
	u := newClusterUser(t, kube.Options{Quota: map[string]string{"pods": "3"}})
	s := agentStory{u.User, mock.New(t)}
	s.ReachRegistries(s.model.PEM())
	tester := withScriptedAgents(u.User)
	u.install("gvisor", "")
	u.Steps(
		rig.Step{Name: "trials take turns", Run: func(t *testing.T) {
			u.Write(filepath.Join(u.Dir, "tests", "alone.toml"), "[[turn]]\nprompt = \"`echo one >>made`\"\ncheck = [{ file = \"made\", equals = \"one\" }]\n")
			outcome := tester.test(0, "tests/alone.toml", "--agent", "careful", "--trials", "5", "-j", "5", "--host", "kube:test", "--backend", "qemu", "--yes")
			rig.Equal(t, "the trials", len(outcome.Scenarios[0].Trials), 5)
			u.awaitEmpty()
		}},
		rig.Step{Name: "tasks that are done make room for the others", Run: func(t *testing.T) {
			s.SetSecret("anthropic", modelKey)
			s.Write(filepath.Join(s.Dir, ".gitconfig"), "[user]\nname = Me\nemail = me@example.com\n")
			project := s.Project("app", "notes.txt", "before\n", "cohort.toml", "agent = \"claude\"\n"+s.model.Rules())
			s.Script(project, "git init -qb main; git add -A; git commit -qm First")
			task := u.start("task", project, mock.Prompt("hostname >notes.txt"), "--name", "fix", "-n", "3", "--yes")
			task.says("exceeded quota")
			task.succeeds()
			var yielded string
			for _, name := range []string{"fix-1", "fix-2", "fix-3"} {
				s.waitStatus(s.Panes(name)[0], "done")
				if s.Sandboxes()[name].State == "stopped" {
					yielded = name
					continue
				}
				rig.Equal(t, "the agent's files that were sent to it", u.ns.Kubectl("exec", u.names("pods", name)[0], "--", "ls", "/disk/cohort/volumes"), "")
			}

			// It gets a pod from one of the other two, and gives that back.
			rig.Contains(t, s.Run("diff", yielded), "+"+yielded)
			var attempts []struct{ Files, Exit *int }
			rig.Must(t, json.Unmarshal([]byte(s.Run("compare", "fix", "--run", `[ "$(cat notes.txt)" = "$(hostname)" ]`, "--json")), &attempts))
			rig.Equal(t, "the attempts", attempts, slices.Repeat([]struct{ Files, Exit *int }{{new(1), new(0)}}, 3))
			rig.Equal(t, "the project's own sandbox", s.Sandboxes()["app"].State, "running")
			s.Run("rm", "app", "fix-1", "fix-2", "fix-3", "--yes")
			u.awaitEmpty()
		}},
	)
}
