package test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"cohort/test/rig"
)

// TestDeckOverSSH is a user whose only way to the machine is a real sshd.
func TestDeckOverSSH(t *testing.T) {
	t.Parallel()
	u := &deckUser{User: rig.NewUser(t)}
	u.Write(u.Home+"/config.toml", "clipboard = \"allow\"\n[sandbox]\nbackend = \"container\"\n")
	app := u.Project("app", "README.md", "")
	ssh := "ssh -F " + u.SSH()
	u.term = u.Terminal(90, 30)
	second := u.Terminal(90, 34)
	var daemon int
	u.Steps(
		rig.Step{Name: "no terminal", Run: func(*testing.T) {
			u.term.Line(ssh + " -n devbox cohort " + app)
			u.term.Wait("ssh -t HOST cohort")
		}},
		rig.Step{Name: "resize", Run: func(*testing.T) {
			u.term.Line("clear; " + ssh + " -t devbox cohort " + app)
			u.term.Wait(guestPrompt)
			daemon = u.DaemonPID()
			u.shell("kept=yes; "+awaitResize, "was 26 88")
			u.term.Resize(80, 24)
			u.term.Wait("now 20 78")
			u.term.Resize(90, 30)
			u.waitSizes("[{88 26}]")
		}},
		rig.Step{Name: "the mouse", Run: u.mouse},
		rig.Step{Name: "a program's copy", Run: func(*testing.T) {
			u.shell(`printf '\e]52;c;%s\a' "$(printf over-ssh | base64)"`)
			u.waitClipboard("over-ssh")
		}},
		rig.Step{Name: "a dropped connection", Run: func(t *testing.T) {
			u.shell(`echo "before the $(echo drop)"`, "before the drop")
			child, err := exec.Command("pgrep", "-P", strings.TrimSpace(u.term.Tmux("display", "-p", "#{pane_pid}"))).Output()
			rig.Must(t, err)
			client, err := strconv.Atoi(strings.TrimSpace(string(child)))
			rig.Must(t, err)
			u.Kill(client)
			u.term = second
			u.term.Line(ssh + ` devbox; echo "ssh ended with $?"`)
			u.term.Line("PATH=" + rig.Bin(t) + ":$PATH; cohort") // A login's profile sets its own.
			u.term.Wait("before the drop")
			u.waitSizes("[{88 30}]") // The dead client's smaller terminal counts no more.
		}},
		rig.Step{Name: "logging out", Run: func(t *testing.T) {
			u.press("d")
			u.term.Wait("Detached")
			u.term.Line(`cohort daemon stop; cohort ls; exit 7`) // This login starts the next daemon, which must not hold it open.
			u.term.Wait("ssh ended with 7")
			if next := u.DaemonPID(); next == daemon {
				t.Fatal("the daemon was not replaced")
			}
			u.term.Line("clear; " + ssh + " -t devbox cohort")
			u.term.Wait("before the drop")
			u.shell(`echo "same shell: $kept"`, "same shell: yes")
		}},
		rig.Step{Name: "a shutdown", Run: func(t *testing.T) {
			u.Run("daemon", "stop", "--suspend")
			u.term.Wait("the daemon was stopped")
			rig.Equal(t, "a sandbox that cannot save memory", u.Sandboxes()["app"].State, "stopped")
			u.term.Line("clear; " + ssh + " -t devbox cohort")
			u.term.Wait("same shell: yes")
			u.WaitState("app", "running")
		}},
	)
}
