package remote

import (
	"context"
	"errors"
	"fmt"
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

func (h *Host) openSSH() (*session, error) {
	near, far, err := pipe.Socket()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	ctx, end := context.WithCancel(context.Background())
	cmd, stderr := h.ssh(ctx, findCohort+`exec "$c" host serve `+h.options.Owner)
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

// errRefused marks a failure that trying again will not mend, and may get the user banned for.
var errRefused = errors.New("ssh must log in with no question asked")

// explain turns what ssh said last into an error. cause stands in if it said nothing.
func (h *Host) explain(stderr string, cause error) error {
	switch {
	case h.options.Exec != nil && stderr != "":
		cause = errors.New(stderr)
	case strings.Contains(stderr, "Host key verification failed"):
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("%w. Run `ssh %s` once, and check its key", errRefused, h.Name())
	case strings.Contains(stderr, "Permission denied ("), strings.Contains(stderr, "Too many authentication failures"):
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("%w. Add your key with `ssh-add`, or open a ControlMaster connection first", errRefused)
	case stderr != "":
		return problem.New("%w %s: %s", vm.ErrUnreachable, h.Name(), stderr).Hint("Check that `ssh %s` works", h.Name())
	}
	return fmt.Errorf("%w %s: %w", vm.ErrUnreachable, h.Name(), cause)
}
