//go:build long && linux

package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cohort/test/mock"
	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

func TestLongRemoteSuiteOnQEMU(t *testing.T) { runRemoteSuite(t, "qemu") }

// Only real time ends an epoch, so this takes three minutes, most of them idle.
func TestLongRemoteOutage(t *testing.T) {
	job := newRemoteJob(t, "container")
	job.Run("up", job.api, "--host", "devbox", "--yes")
	pane := job.Run("pane", "new", "api")
	job.Run("pane", "send", pane, `kept=yes; while curl -so /dev/null https://api.example.com; do sleep 1; done; seq -f 'meanwhile %g' 300`, "Enter")
	rig.Eventually(t, func() error {
		if job.lastAuth.Load() == nil {
			return errors.New("the loop has not started")
		}
		return nil
	})
	name := "outage-" + filepath.Base(job.Dir)
	command := job.Command("cohort", "exec", "api", "--", "bash", "-c", "exec -a "+name+" sleep 1000")
	rig.Must(t, command.Start())
	runs := func() error { return exec.Command("pgrep", "-f", "^"+name).Run() }
	rig.Eventually(t, runs)

	job.devbox.Unplug()
	job.WaitState("api", "unreachable")
	for deadline := time.Now().Add(3 * rig.Patience); runs() == nil; <-time.After(time.Second) {
		if state := job.Sandboxes()["api"].State; state != "unreachable" || time.Now().After(deadline) {
			t.Fatalf("it is %s, and the guest still runs the command", state)
		}
	}
	rig.Equal(t, "servers left without a connection", job.devbox.Servers(), nil)
	job.devbox.Plug()
	rig.Equal(t, "lines printed meanwhile", strings.Count(job.WaitPane(pane, "meanwhile 300"), "\nmeanwhile "), 300)
	job.Run("pane", "send", pane, `echo "same shell: $kept"`, "Enter")
	job.WaitPane(pane, "same shell: yes")
	if command.Wait() == nil {
		t.Error("the command that was ended reports success")
	}
}

// The host has no network and an empty cache, so the image must come from here.
func TestLongRemoteVM(t *testing.T) {
	cache := t.TempDir()
	job := newRemoteJob(t, "qemu", "COHORT_CACHE="+cache)
	job.Steps(
		rig.Step{Name: "the binaries and the image travel", Run: job.install},
		rig.Step{Name: "the image travels once", Run: func(t *testing.T) {
			rig.Equal(t, "what a second sandbox reports", job.Try("run", job.api, "--host", "devbox", "--", "true"), rig.Result{})
			images, err := filepath.Glob(cache + "/images/*")
			rig.Must(t, err)
			rig.Equal(t, "images there", len(images), 1)
			rig.Contains(t, job.Run("doctor", "--host", "devbox"), "qemu", "works: T4", cache)
		}},
		rig.Step{Name: "secrets, policy and review stay here", Run: job.keepSecrets},
		rig.Step{Name: "memory is suspended and forked there", Run: func(t *testing.T) {
			job.pane = job.Run("pane", "new", "api")
			job.Run("pane", "send", job.pane, `kept=yes; echo "set $((1+1))"`, "Enter")
			job.WaitPane(job.pane, "set 2")
			job.Run("suspend", "api")
			rig.Equal(t, "VMs there", len(job.devbox.VMs()), 0)
			job.Run("daemon", "stop")
			job.WaitState("api", "suspended")
			job.Run("fork", "api", "twin")
			job.Run("resume", "api")
			for _, pane := range append(job.Panes("twin"), job.pane) {
				job.Run("pane", "send", pane, `echo "same shell: $kept"`, "Enter")
				job.WaitPane(pane, "same shell: yes")
			}
		}},
		rig.Step{Name: "a host that reboots", Run: func(t *testing.T) {
			job.Sh("api", "echo work > kept; sync")
			job.Kill(append(job.devbox.Servers(), job.devbox.VMs()...)...)
			job.WaitState("api", "stopped")
			job.Run("resume", "api")
			rig.Equal(t, "the file", job.Sh("api", "cat kept"), "work")
		}},
	)
}

// The host has no network, so a new image must come from here too.
func TestLongRemoteDamage(t *testing.T) {
	u := rig.NewUser(t)
	u.OwnCache()
	job := &remoteJob{User: u, devbox: u.Host("COHORT_CACHE=" + t.TempDir())}
	saved := filepath.Join(u.Dir, "small.tar")
	it.Save(t, saved, smallSystem(t, "the project's image"))
	u.Run("up", u.Project("app", "cohort.toml", fmt.Sprintf("[sandbox]\nimage = %q\n", saved)), "--backend", "container", "--host", "devbox", "--yes")
	u.Run("exec", "app", "--", "sh", "-c", "echo work >kept")
	one := func(t *testing.T, pattern string) string {
		found := job.there(pattern)
		rig.Equal(t, "files like "+pattern, len(found), 1)
		return found[0]
	}
	u.Steps(
		rig.Step{Name: "an image is sent again", Run: func(t *testing.T) {
			u.Run("stop", "app")
			rig.Must(t, os.Truncate(one(t, "*/machines/*/image/root.ext4"), 1))
			rig.Contains(t, u.Try("resume", "app").Stderr, "today's image")
			rig.Equal(t, "the files", u.Run("exec", "app", "--", "cat", "kept", "/data/one"), "work\nthe project's image")
		}},
		rig.Step{Name: "a snapshot is named with the way out", Run: func(t *testing.T) {
			u.Run("snapshot", "app", "first")
			rig.Must(t, os.Remove(one(t, "*/layers/*/tree/upper/workspace/kept")))
			rig.Contains(t, u.Try("restore", "app", "first").Stderr, "on devbox", "damaged", "cohort snapshots app --rm first")
		}},
	)
}

func TestLongRemoteAgent(t *testing.T) {
	s := newAgentStory(t)
	s.Run("daemon", "stop") // The next one gets the host's ssh.
	devbox, term := s.Host(), s.Terminal(200, 50)
	project := s.Project("api", "notes.txt", "before\n", "cohort.toml", "agent = 'claude'\n[sandbox]\nbackend = 'container'\n"+s.model.Rules())
	s.Script(project, "git init -q; git config user.name Me; git config user.email me@example.com; git add .; git commit -qm First")
	s.Steps(
		rig.Step{Name: "the deck opens after the offer", Run: func(*testing.T) {
			term.Line("cohort api --host devbox")
			term.Wait("devbox has no Cohort", "[y/N]")
			term.Line("y")
			term.Wait("Trust this cohort.toml?")
			s.Run("up", project, "--yes")
			term.Wait("devbox · T2", "idle")
		}},
		rig.Step{Name: "a turn outlasts the connection", Run: func(t *testing.T) {
			pane := s.Panes("api")[0]
			s.Sh("api", "mkfifo /tmp/go /tmp/begun")
			s.Run("pane", "send", pane, "\x1b[200~"+mock.Prompt("echo >/tmp/begun; cat /tmp/go >notes.txt")+"\x1b[201~")
			s.WaitPane(pane, "»")
			s.Run("pane", "send", pane, "Enter")
			s.Sh("api", "cat /tmp/begun")
			devbox.Unplug()
			term.Wait("Reconnecting to devbox")
			s.Run("pane", "send", pane, "typed meanwhile")
			devbox.Plug()
			s.Sh("api", "echo after >/tmp/go")
			s.waitStatus(pane, "done")
			term.Wait(mock.Answer, "typed meanwhile")
			rig.Equal(t, "the edited file", s.Sh("api", "cat notes.txt"), "after")
		}},
		rig.Step{Name: "a task runs there, and its branch arrives here", Run: func(t *testing.T) {
			task := s.Run("task", project, mock.Prompt("echo tried >result.txt"))
			rig.Equal(t, "sandboxes on devbox", strings.Count(s.Run("ls"), "devbox"), 2)
			s.waitStatus(s.Panes(task)[0], "done")
			rig.Equal(t, "the work", s.Script(project, "git show "+s.Run("finish", task, "--yes")+":result.txt"), "tried")
		}},
		rig.Step{Name: "the key stays here", Run: func(t *testing.T) {
			s.checkKey("api")
			rig.Equal(t, "files there with the key", devbox.FilesWith(modelKey), nil)
		}},
	)
}
