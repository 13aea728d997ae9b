//go:build linux

package test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"cohort/test/rig"
)

func TestASandboxOverItsDisk(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"process", "container"} { // gVisor is slow, so it is among the long tests.
		t.Run(backend, func(t *testing.T) { diskStory(rig.NewUser(t), backend, func() {}) })
	}
}

// write600 prints 600 MiB, at a pace that a guard can follow on a crowded host too.
const write600 = "(for n in $(seq 40); do dd if=/dev/zero bs=1M count=15 iflag=fullblock status=none; sleep 0.03; done)"

// diskStory calls startDaemon before each command that would start one.
func diskStory(u *rig.User, backend string, startDaemon func(), upFlags ...string) {
	const over = "its disk is 256 MiB"
	settings := func(disk string) string { return fmt.Sprintf("[sandbox]\nbackend = %q\ndisk = %q\n", backend, disk) }
	project := u.Project("app", "file", "first\n", "cohort.toml", settings("256MiB"))
	setDisk := func(disk string) {
		u.Write(filepath.Join(project, "cohort.toml"), settings(disk))
		u.Run("up", "--yes", project)
	}
	startDaemon()
	u.Run(append([]string{"up", "--yes", project}, upFlags...)...)
	megabytes := func(path string) int {
		bytes, err := strconv.Atoi(u.Sh("app", "wc -c <"+path))
		rig.Must(u.T, err)
		return bytes >> 20
	}
	// overflow runs a script that does not end unless it is paused and then goes on.
	overflow := func(script, reason string, makeRoom func()) {
		cmd := u.Command("cohort", "exec", "app", "--", "sh", "-ec", script)
		stderr, err := cmd.StderrPipe()
		rig.Must(u.T, err)
		rig.Must(u.T, cmd.Start())
		told := bufio.NewReader(stderr)
		line, _ := told.ReadString('\n')
		rig.Contains(u.T, line, "app is paused", over)
		u.WaitPaused("app", reason)
		makeRoom()
		u.WaitPaused("app", "")
		if rest, _ := io.ReadAll(told); cmd.Wait() != nil {
			u.T.Fatalf("%s did not go on, but ended with %v: %s", script, cmd.ProcessState, rest)
		}
	}
	u.Steps(
		rig.Step{Name: "a writer is paused, the work comes out, and a larger disk lets it go on", Run: func(t *testing.T) {
			overflow("echo second >file; "+write600+" >~/big", over, func() {
				t.Logf("it was paused at %d MiB", megabytes("~/big"))
				if size := megabytes("~/big"); size > 550 {
					t.Errorf("it has written %d MiB", size)
				}
				rig.Contains(t, u.Run("ls"), "paused (its files take")
				rig.Contains(t, u.Run("diff", "app"), "+second")
				u.Run("apply", "--yes", "app")
				u.Run("cp", "app:file", filepath.Join(u.Dir, "copy"))
				rig.Equal(t, "the files that came out", u.Script(u.Dir, "cat app/file copy"), "second\nsecond")
				pane := u.Run("pane", "new", "app")
				u.Run("pane", "send", pane, "echo in$((1+1))", "Enter")
				u.WaitPane(pane, "in2")
				setDisk("1GiB")
			})
			rig.Equal(t, "what it wrote", megabytes("~/big"), 600)
		}},
		rig.Step{Name: "it boots over its disk", Run: func(t *testing.T) {
			setDisk("256MiB")
			u.WaitPaused("app", over)
			rig.Equal(t, "what stop says", strings.Contains(u.Try("stop", "app").Stderr, "switched off"), false)
			u.Run("diff", "app")
			u.Run("resume", "app")
			u.WaitPaused("app", over)
			u.Sh("app", "rm ~/big")
			u.WaitPaused("app", "")
		}},
		rig.Step{Name: "one call cannot take more than the disk", Run: func(t *testing.T) {
			rig.Contains(t, u.Sh("app", "fallocate -l 600M big 2>&1 || true; fallocate -n -l 5G big 2>&1 || true; du -m big; fallocate -l 8M big; rm big"), "No space left", "0\tbig")
		}},
		rig.Step{Name: "allocations add up, also in /tmp", Run: func(t *testing.T) {
			overflow("mkdir /tmp/d; for n in 1 2 3; do fallocate -l 100M /tmp/d/$n; done; while [ -e /tmp/d ]; do sleep 0.05; done", over, func() { u.Sh("app", "rm -r /tmp/d") })
		}},
		rig.Step{Name: "empty files count", Run: func(t *testing.T) {
			overflow("mkdir ~/d; cd; fallocate -l 250M d/0; seq -f d/%g 3000 | xargs touch; while [ -e d/0 ]; do sleep 0.05; done", over, func() { u.Sh("app", "rm ~/d/0") })
			u.Sh("app", "rm -r ~/d")
		}},
		rig.Step{Name: "deleted files count while they are open", Run: func(t *testing.T) {
			overflow(`sh -c 'echo $$ >/tmp/pid; exec >gone; rm gone; exec cat /dev/zero' || true`, "deleted files that are still open", func() { u.Sh("app", "kill -9 $(cat /tmp/pid)") })
		}},
		rig.Step{Name: "it is paused with no daemon, and its shell keeps the job", Run: func(t *testing.T) {
			const signal = "seq -f go/%g 1000 | xargs touch" // gVisor remembers each name that it has not found.
			u.Sh("app", "mkdir -m 777 /tmp/go")
			pane := u.Run("pane", "new", "app")
			u.Run("pane", "send", pane, "echo set$((1+1)); n=0; until [ -e /tmp/go/$((n+=1)) ]; do sleep 0.1; done; "+write600+" >/tmp/big; echo status$?", "Enter")
			u.WaitPane(pane, "set2")
			if len(upFlags) == 0 {
				tmp, _ := filepath.Glob(filepath.Join(u.Home, "machines", backend, "machines", "*", "disk", "tmp"))
				u.Kill(u.DaemonPID())
				u.Script(tmp[0], signal)
				rig.Eventually(t, func() error { return frozenWriter(filepath.Join(tmp[0], "big")) })
				startDaemon()
			} else {
				u.Sh("app", "cd /tmp; "+signal)
			}
			u.WaitPaused("app", over)
			if size := megabytes("/tmp/big"); size > 550 {
				t.Errorf("it has written %d MiB", size)
			}
			setDisk("1GiB")
			u.WaitPane(pane, "status0")
			u.Sh("app", "rm /tmp/big")
			setDisk("256MiB")
		}},
		rig.Step{Name: "a throw-away sandbox and a setup command fail", Run: func(t *testing.T) {
			result := u.Try(append(append([]string{"run", project}, upFlags...), "--", "sh", "-c", "cat /dev/zero >big")...)
			rig.Contains(t, result.Stderr, "has run out of disk", over, "Raise `disk`")
			greedy := u.Project("greedy", "cohort.toml", "setup = [\"cat /dev/zero >big\"]\n"+settings("256MiB"))
			rig.Contains(t, u.Try(append([]string{"up", "--yes", greedy}, upFlags...)...).Stderr, "setup: cat /dev/zero >big failed", "has run out of disk")
		}},
	)
}

// frozenWriter succeeds once a file is over 256 MiB, and the guard of its machine holds that machine.
func frozenWriter(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() < 250<<20 {
		return errors.Join(err, fmt.Errorf("%s is still small", path))
	}
	record, err := os.ReadFile(filepath.Join(path, "../../../run/run.json"))
	if err != nil {
		return err
	}
	var run struct{ First struct{ PID int } }
	if err := json.Unmarshal(record, &run); err != nil {
		return err
	}
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", run.First.PID)); !strings.Contains(string(status), "tracing stop") {
		return errors.Join(err, errors.New("the machine runs"))
	}
	return nil
}
