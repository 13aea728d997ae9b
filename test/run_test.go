package test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
)

func TestThrowAwaySandboxes(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	project := u.Project("job", "input", "from the project\n", "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\n")
	u.Run("trust", project, "--yes")
	nothingLeft := func() error {
		if sandboxes, folders, vms := u.Sandboxes(), machineFolders(u), u.VMs(); len(sandboxes)+len(folders)+len(vms) > 0 {
			return fmt.Errorf("left over: %v, %v, %v", sandboxes, folders, vms)
		}
		return nil
	}
	// started returns a run whose command is waiting in its sandbox.
	started := func(t *testing.T) *exec.Cmd {
		run := u.Command("cohort", "run", project, "--", "sh", "-c", "echo started; exec tail -f /dev/null")
		stdout, err := run.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, run.Start())
		_, err = bufio.NewReader(stdout).ReadString('\n')
		rig.Must(t, err)
		return run
	}

	u.Steps(
		rig.Step{Name: "input, output, status and kept files", Run: func(t *testing.T) {
			result := u.Pipe("from stdin\n", "run", project, "--keep", "out/report", "--", "sh", "-c",
				"cat input -; echo complaint >&2; mkdir out; echo kept > out/report; echo lost > out/other; exit 7")
			rig.Equal(t, "the result", result, rig.Result{Stdout: "from the project\nfrom stdin\n", Stderr: "complaint\n", Status: 7})
			rig.Must(t, nothingLeft())
			kept, err := filepath.Glob(filepath.Join(project, "out", "*"))
			rig.Must(t, err)
			rig.Equal(t, "the kept files", kept, []string{filepath.Join(project, "out", "report")})
		}},
		rig.Step{Name: "timeout", Run: func(t *testing.T) {
			result := u.Try("run", project, "--timeout", "1s", "--", "tail", "-f", "/dev/null")
			rig.Equal(t, "the result", result, rig.Result{Stderr: "cohort: the command was ended after 1s\n", Status: 124})
			rig.Must(t, nothingLeft())
		}},
		rig.Step{Name: "Ctrl-C", Run: func(t *testing.T) {
			run := started(t)
			rig.Must(t, run.Process.Signal(os.Interrupt))
			rig.Equal(t, "the end", fmt.Sprint(run.Wait()), "exit status 130")
			rig.Must(t, nothingLeft())
		}},
		rig.Step{Name: "a killed client", Run: func(t *testing.T) {
			run := started(t)
			rig.Must(t, run.Process.Signal(syscall.SIGKILL))
			rig.Equal(t, "the end", fmt.Sprint(run.Wait()), "signal: killed")
			rig.Eventually(t, nothingLeft)
		}},
		rig.Step{Name: "a killed daemon", Run: func(t *testing.T) {
			run := started(t)
			u.Kill(u.DaemonPID())
			rig.Equal(t, "the end", fmt.Sprint(run.Wait()), "exit status 1")
			rig.Must(t, nothingLeft())
		}},
	)
}

func TestSandboxes(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Write(filepath.Join(u.Home, "config.toml"), "[sandbox]\nmemory = \"256MiB\"\n")
	first := u.Project("my café", "cohort.toml", "\ufeffsetup = [\"echo once >> log\"]\r\nstart = [\"echo boot >> log\"]\r\n[env]\r\nGREETING = \"héllo there\"\r\n")
	u.Steps(
		rig.Step{Name: "two folders with one name", Run: func(t *testing.T) {
			rig.Equal(t, "the name", u.Run("up", first, "--yes"), "my-café")
			rig.Equal(t, "the other's name", u.Run("up", u.Project("elsewhere/my café", "other", "")), "my-café-2")
			rig.Must(t, os.Symlink(first, filepath.Join(u.Dir, "alias")))
			rig.Equal(t, "the name through a symlink", u.Run("up", "alias"), "my-café")
			rig.Equal(t, "the other's files", u.Sh("my-café-2", "ls"), "other")
			rig.Contains(t, u.Try("up", first, "--name", "my-café-2").Stderr, "is already the sandbox of")
			rig.Contains(t, u.Try("rm", "my-café-2").Stderr, "Add --yes")
			u.Run("rm", "my-café-2", "--yes")
		}},
		rig.Step{Name: "env, setup and start", Run: func(t *testing.T) {
			u.Run("stop", "my-café")
			u.Run("resume", "my-café")
			rig.Equal(t, "what ran", u.Sh("my-café", `cat log; echo "$GREETING"`), "once\nboot\nboot\nhéllo there")
			u.Write(filepath.Join(first, "cohort.toml"), `setup = ["echo the cause; exit 3"]`)
			rig.Contains(t, u.Try("up", first, "--yes").Stderr, "failed with status 3", "the cause")
			rig.Contains(t, u.Sh("my-café", "cat /var/tmp/cohort-setup.log"), "the cause")
		}},
		rig.Step{Name: "exec passes bytes through", Run: func(t *testing.T) {
			data := strings.Repeat("\x00\xff\x1b[2J\r\n", 200_000)
			rig.Equal(t, "whether cat changed nothing", u.Pipe(data, "exec", "my-café", "--", "cat") == rig.Result{Stdout: data}, true)
			rig.Equal(t, "a missing program's status", u.Try("exec", "my-café", "--", "no-such-program").Status, 127)
			term := u.Terminal(80, 24)
			term.Line(`cohort exec my-café -- printf '\033]0;owned\007'`)
			term.Wait("␛]0;owned␇")
		}},
		rig.Step{Name: "panes from a script", Run: func(t *testing.T) {
			pane := u.Run("pane", "new", "my-café", "--", "bash", "-c", `printf '\e]7501;state=blocked\e\\'; read -r word; echo "got $word"; exit 4`)
			u.Run("pane", "wait", pane, "--status", "blocked")
			rig.Contains(t, u.Try("pane", "wait", pane, "--status", "idle", "--timeout", "10ms").Stderr, "did not become idle")
			u.Run("pane", "send", pane, "-dashed", "Enter")
			u.Run("pane", "wait", pane, "--status", "error")
			u.Kill(u.DaemonPID())
			rig.Contains(t, u.Run("pane", "capture", pane), "got -dashed")
			rig.Contains(t, u.Run("pane", "ls"), "exited 4")
			u.Run("pane", "kill", pane)

			pane = u.Run("pane", "new", "my-café", "--", "tail", "-f", "/dev/null")
			u.Run("pane", "kill", pane)
			u.Sh("my-café", "timeout 120 sh -c 'while pgrep -x tail; do :; done'")
		}},
		rig.Step{Name: "a query is answered once across daemons", Run: func(t *testing.T) {
			pane := u.Run("pane", "new", "my-café", "--", "bash", "-c", `stty -echo; printf '\e[6n'; read -rd R; echo answered; read -r rest; echo "then <${rest@Q}>"`)
			u.WaitPane(pane, "answered")
			u.Kill(u.DaemonPID())
			u.Run("pane", "send", pane, "typed", "Enter")
			rig.Contains(t, u.WaitPane(pane, "then <"), "then <'typed'>")
		}},
		rig.Step{Name: "a VM that is killed", Run: func(t *testing.T) {
			u.Kill(u.VMs()...)
			u.WaitState("my-café", "stopped")
			rig.Contains(t, u.Try("exec", "my-café", "--", "true").Stderr, "cohort resume my-café")
		}},
	)
}
