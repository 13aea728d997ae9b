package test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

// visitor reaches one sandbox without the deck.
type visitor struct {
	*rig.User
	term *rig.Terminal
}

func TestGettingIn(t *testing.T) {
	t.Parallel()
	v := visitor{User: rig.NewUser(t)}
	v.Write(filepath.Join(v.Home, "config.toml"), "[sandbox]\nbackend = \"container\"\n[env]\nGREETING = \"hello\"\n"+
		"[[credential]]\nsecret = \"api\"\nenv = \"API_TOKEN\"\nhosts = [\"example.com\"]\n")
	v.SetSecret("api", "the-real-secret", "example.com")
	v.Run("up", v.Project("App", "main.go", "package main\n"))
	v.Write(filepath.Join(v.Dir, "ssh-config"), v.Run("ssh-config")+"\n")
	v.term = v.Terminal(80, 24)
	v.Steps(
		rig.Step{Name: "shell", Run: v.shell},
		rig.Step{Name: "exec -t", Run: v.execOnTerminal},
		rig.Step{Name: "a shell outlasts the daemon", Run: v.outlastsDaemon},
		rig.Step{Name: "a shell ends with its terminal", Run: v.hangsUp},
		rig.Step{Name: "ssh runs commands", Run: v.sshCommands},
		rig.Step{Name: "ssh on a terminal", Run: v.sshOnTerminal},
		rig.Step{Name: "scp, sftp and rsync", Run: v.copies},
		rig.Step{Name: "-L", Run: v.forwards},
		rig.Step{Name: "what ssh is refused", Run: v.refusals},
	)
}

// ssh prepares OpenSSH's client. As from an editor, it does not have Cohort's variables.
func (v visitor) ssh(args ...string) *exec.Cmd {
	cmd := v.Command("ssh", append([]string{"-F", "ssh-config"}, args...)...)
	cmd.Env = append(cmd.Env, "COHORT_HOME=/nonexistent")
	return cmd
}

func (v visitor) history() string { return v.term.Tmux("capture-pane", "-p", "-J", "-S", "-") }

func (v visitor) shell(t *testing.T) {
	v.Run("stop", "App")
	v.term.Line("echo before; cohort shell App; echo status $?")
	v.term.Wait("/workspace$")
	v.term.Line(`echo $GREETING $(ls) $(stty size); seq 1000 1200; printf '%0200d\n' 7`)
	v.term.Wait("0007")
	v.term.Resize(100, 30)
	rig.Eventually(t, func() error { // The keys and the size take different ways.
		v.term.Line("echo size $(stty size)")
		return expect(v.term.Screen(), "size 30 100")
	})
	v.term.Line("exit 7")
	v.term.Wait("status 7")
	rig.Contains(t, v.history(), "before", "hello main.go 24 80", "\n1000\n1001\n", fmt.Sprintf("\n%0200d\n", 7))
	rig.Equal(t, "copies of a line", strings.Count(v.history(), "\n1195\n"), 1)
}

func expect(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("there is no %q in:\n%s", part, text)
	}
	return nil
}

// attack asks the terminal to set its clipboard and its title.
const attack = `printf "\033]52;c;cGxhbnRlZA==\a\033]2;planted\a%s\n" $((6*7))`

func (v visitor) checkUnharmed(t *testing.T) {
	t.Helper()
	if got := v.term.Tmux("list-buffers") + v.term.Tmux("display-message", "-p", "#{pane_title}"); strings.Contains(got, "planted") {
		t.Errorf("the sandbox drove the terminal: %s", got)
	}
}

func (v visitor) execOnTerminal(t *testing.T) {
	v.term.Tmux("set", "-g", "set-clipboard", "on")
	v.term.Line(`clear; cohort exec -t App -- sh -c '` + attack + `; test -t 0 && printf "\033[?1049h\033[?1000h"; exit 3'; echo status $?`)
	v.term.Wait("42\nstatus 3")
	v.checkUnharmed(t)
	rig.Equal(t, "the modes left on", strings.TrimSpace(v.term.Tmux("display-message", "-p", "#{alternate_on}#{mouse_any_flag}")), "00")
	rig.Contains(t, v.Try("exec", "-t", "App", "--", "true").Stderr, "must be a terminal", "without -t")
}

func (v visitor) outlastsDaemon(*testing.T) {
	v.term.Line("clear; cohort shell App; echo status $?")
	v.term.Wait("/workspace$")
	v.term.Line("kept=$((6*7)); mkfifo /tmp/fifo; echo set $kept; cat /tmp/fifo")
	v.term.Wait("set 42")
	v.Kill(v.DaemonPID())
	v.Sh("App", "echo printed later >/tmp/fifo")
	v.term.Wait("printed later")
	v.term.Line("echo still $kept")
	v.term.Wait("still 42")
	v.Run("daemon", "stop")
	v.term.Wait("Enter starts it")
	v.term.Keys("Enter")
	v.term.Line("echo again $kept")
	v.term.Wait("again 42")
}

func (v visitor) hangsUp(t *testing.T) {
	v.term.Line("stty raw; echo raw $kept; exec sleep 9876")
	v.term.Wait("raw 42")
	v.term.Tmux("send-keys", "-l", "\x1b[13u\x1b[13;1:3u~\x1b[96:126;2:3u.") // Enter, ~ and ., as a program can have them spelt
	v.term.Wait("hung up", "status 1")
	other := v.Terminal(80, 24)
	other.Line("cohort exec -t App -- sh -c 'echo $((6*7)); exec sleep 9876'")
	other.Wait("42")
	other.Close()
	rig.Eventually(t, func() error { return expect(v.Sh("App", "echo left $(pgrep -cf '^sleep 9876')"), "left 0") })
}

func (v visitor) sshCommands(t *testing.T) {
	v.Run("stop", "App")
	data := rand.Text() + "\x00\x1b]2;x\a\xff\r\n"
	cmd := v.ssh("App.cohort", `cat; echo $PWD $GREETING $API_TOKEN; exit 5`)
	cmd.Stdin = strings.NewReader(data)
	out, _ := cmd.Output()
	rig.Equal(t, "the output", string(out), data+"/workspace hello "+v.Sh("App", "echo $API_TOKEN")+"\n")
	rig.Equal(t, "the exit status", cmd.ProcessState.ExitCode(), 5)
	out, _ = v.ssh("nothing.cohort", "true").CombinedOutput()
	rig.Contains(t, string(out), `no sandbox`)
}

func (v visitor) sshOnTerminal(t *testing.T) {
	v.term.Line(`clear; ssh -F ssh-config App.cohort '` + attack + `; ` + attack + ` >&2'; echo status $?`)
	v.term.Wait("status 0")
	v.term.Line("clear; ssh -F ssh-config App.cohort; echo status $?")
	v.term.Wait("/workspace$")
	v.term.Line(attack + "; stty size")
	v.term.Wait("\n42\n30 100")
	v.term.Resize(90, 20)
	rig.Eventually(t, func() error {
		v.term.Line("echo size $(stty size)")
		return expect(v.term.Screen(), "size 20 90")
	})
	v.term.Line("exit 4")
	v.term.Wait("status 4")
	v.checkUnharmed(t)
}

func (v visitor) copies(t *testing.T) {
	large := strings.Repeat(rand.Text(), 200_000)
	v.Project("data", "large", large, "sub/two words", "é\n")
	v.Script(v.Dir, `set -e
		scp -F ssh-config -r data App.cohort:by-scp
		printf 'rename by-scp moved\nget -r moved back-by-sftp\n' | sftp -F ssh-config -b - App.cohort
		rsync -a -e 'ssh -F ssh-config' App.cohort:moved/ back-by-rsync/
		rsync -a -e 'ssh -F ssh-config' data/ App.cohort:/tmp/by-rsync/
		scp -F ssh-config -r App.cohort:/tmp/by-rsync back-by-scp
		for back in back-by-*; do diff -r data $back; done`)
	rig.Equal(t, "the owner", v.Sh("App", "stat -c %U moved/large"), v.Sh("App", "id -un"))
}

func (v visitor) forwards(t *testing.T) {
	// It answers only once the request has ended, which takes a half-close.
	v.Run("pane", "new", "App", "--", "python3", "-c", "import socket\ns = socket.create_server(('127.0.0.1', 7000)); print('up')\n"+
		"while True:\n c, _ = s.accept(); c.sendall(c.makefile('rb').read().upper()); c.close()")
	v.WaitPane(v.Panes("App")[0], "up")
	dir, err := os.MkdirTemp("", "ssh") // The test's own is too long for a socket.
	rig.Must(t, err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "s")
	tunnel := v.ssh("-N", "-L", socket+":localhost:7000", "App.cohort")
	rig.Must(t, tunnel.Start())
	defer func() { _, _ = tunnel.Process.Kill(), tunnel.Wait() }()
	var conn *net.UnixConn
	rig.Eventually(t, func() (err error) { conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); return err })
	defer conn.Close()
	_, err = conn.Write([]byte(strings.Repeat("ping", 1<<20)))
	rig.Must(t, err)
	rig.Must(t, conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	rig.Must(t, err)
	rig.Equal(t, "the answers", strings.Count(string(answer), "PING"), 1<<20)
}

func (v visitor) refusals(t *testing.T) {
	say := func(args ...string) string {
		cmd := v.ssh(args...)
		cmd.Env = append(cmd.Env, "DISPLAY=:99")
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	rig.Contains(t, say("-W", "localhost:7001", "App.cohort"), "nothing listens there")
	rig.Contains(t, say("-W", "example.com:80", "App.cohort"), "only the sandbox's own ports")
	rig.Contains(t, say("-o", "ExitOnForwardFailure=yes", "-R", "7002:localhost:7002", "App.cohort", "true"), "remote port forwarding failed")
	rig.Contains(t, v.Script(v.Dir, `DISPLAY=:99 ssh-agent ssh -F ssh-config -A -Y App.cohort 'echo "[$SSH_AUTH_SOCK$DISPLAY]"' 2>&1`), "[]")
	// A cloned repository can choose the name, in a submodule's address.
	if got := say("-G", "a';touch${IFS}x;'.cohort"); strings.Contains(got, "proxycommand") {
		t.Errorf("a name with a quote gets the ProxyCommand:\n%s", got)
	}
}
