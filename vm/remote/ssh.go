package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"

	"cohort/vm"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// sshOptions override the user's config only where that would break the stream or
// hand the other machine more than it needs.
var sshOptions = []string{
	"-T", "-oRemoteCommand=none",
	"-oBatchMode=yes", // A daemon has nobody to ask.
	"-oForwardAgent=no", "-oForwardX11=no", "-oClearAllForwardings=yes", "-oGSSAPIDelegateCredentials=no", "-oTunnel=no",
	"-oControlMaster=no", // It uses a master that is there, but the user's own sessions must not hang on it.
	"-oConnectTimeout=15", "-oServerAliveInterval=30",
}

// The scripts have no quote, backslash or line break, so every login shell passes them to sh as they are.
const (
	// binFolder is where Install puts the binaries. They go before any on the PATH.
	binFolder = `d="${XDG_DATA_HOME:-$HOME/.local/share}/cohort/bin"; `
	// findCohort sets $c, or greets as a machine that has none.
	findCohort = binFolder + `c=$(PATH="$d:$PATH:$HOME/.local/bin"; command -v cohort) || { echo; echo ` + greetingMark + ` 0 $(uname -sm); exit 127; }; `
)

// ssh prepares a script to run on the host.
func (h *Host) ssh(ctx context.Context, script string) (*exec.Cmd, *stderrTail) {
	cmd := exec.CommandContext(ctx, h.options.SSH, slices.Concat(sshOptions, []string{"--", h.Name(), "sh -c '" + script + "'"})...)
	stderr := new(stderrTail)
	cmd.Stderr, cmd.WaitDelay = stderr, time.Second
	if h.options.Env != nil {
		cmd.Env = h.options.Env()
	}
	return cmd, stderr
}

// A session is one run of ssh, whose input and output are its Conn.
type session struct {
	net.Conn
	stderr *stderrTail
	end    context.CancelFunc
	ended  chan struct{}
}

func (h *Host) openSession(script string) (*session, error) {
	near, far, err := pipe.Socket()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	ctx, end := context.WithCancel(context.Background())
	cmd, stderr := h.ssh(ctx, script)
	cmd.Stdin, cmd.Stdout = far, far
	if err := cmd.Start(); err != nil {
		end()
		near.Close()
		return nil, problem.New("%w", err).Hint("Install OpenSSH's client")
	}
	s := &session{Conn: near, stderr: stderr, end: end, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		_ = cmd.Wait() // What it said tells more than its status.
	}()
	return s, nil
}

// Close lets ssh end by itself, if that is quick, so that its last words are whole.
func (s *session) Close() error {
	err := s.Conn.Close()
	defer time.AfterFunc(200*time.Millisecond, s.end).Stop()
	<-s.ended
	s.end()
	return err
}

// greeting is the first thing that the other machine says.
type greeting struct {
	protocol int
	platform string // as GOOS-GOARCH
}

// readGreeting takes no byte past its line.
func readGreeting(r io.Reader) (g greeting, err error) {
	var line []byte
	for range maxLine {
		var b [1]byte
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return g, err
		}
		if line = append(line, b[0]); b[0] != '\n' {
			continue
		}
		var system, processor string
		if _, err := fmt.Sscanf(string(line), greetingMark+" %d %s %s", &g.protocol, &system, &processor); err == nil {
			g.platform = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(strings.ToLower(system + "-" + processor))
			if !slices.Contains(platforms, g.platform) {
				return g, problem.New("it runs %.20q on %.20q", system, processor).Hint("Sandboxes need Linux on amd64 or arm64")
			}
			return g, nil
		}
		line = line[:0]
	}
	return g, problem.New("its login shell prints without end").Hint("See what `ssh HOST true` shows")
}

// platforms are those that can run sandboxes.
var platforms = []string{"linux-amd64", "linux-arm64"}

// stderrTail keeps the end of what ssh and the other machine write to stderr.
type stderrTail struct{ pipe.Tail }

// String is the last line, where ssh gives its reason.
func (w *stderrTail) String() string {
	line := w.Lines(1)
	return strings.TrimPrefix(line[strings.LastIndexByte(line, '\r')+1:], "ssh: ")
}

// errRefused marks a failure that trying again will not mend, and may get the user banned for.
var errRefused = errors.New("ssh must log in with no question asked")

// explain turns what ssh said last into an error. cause stands in if it said nothing.
func (h *Host) explain(stderr string, cause error) error {
	switch {
	case strings.Contains(stderr, "Host key verification failed"):
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("%w. Run `ssh %s` once, and check its key", errRefused, h.Name())
	case strings.Contains(stderr, "Permission denied ("), strings.Contains(stderr, "Too many authentication failures"):
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("%w. Add your key with `ssh-add`, or open a ControlMaster connection first", errRefused)
	case stderr != "":
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("Check that `ssh %s` works", h.Name())
	}
	return fmt.Errorf("%w %s: %w", vm.ErrUnreachable, h.Name(), cause)
}
