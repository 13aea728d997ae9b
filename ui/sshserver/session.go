package sshserver

import (
	"context"
	"fmt"
	"image"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"cohort/session/daemon"
	"cohort/ui/shell"
	"cohort/ui/tty"
	"cohort/vm/link"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// statusFailed is ssh's own exit status for a session that did not run to its end.
const statusFailed = 255

// A session is one channel, which runs one program.
type session struct {
	*Server
	channel ssh.Channel
	term    string
	size    atomic.Pointer[image.Point] // nil unless there is a terminal
	resized chan struct{}
}

type windowSize struct {
	Cols, Rows uint32
	Rest       []byte `ssh:"rest"`
}

// serve refuses every request that it does not know: agent and X11 forwarding, and variables.
func (s *session) serve(ctx context.Context, requests <-chan *ssh.Request) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	started := false
	for request := range requests {
		var program func(context.Context) (int, error)
		var text struct {
			Text string
			Rest []byte `ssh:"rest"`
		}
		ok := false
		switch hasText := ssh.Unmarshal(request.Payload, &text) == nil; {
		case request.Type == "window-change":
			ok = s.size.Load() != nil && s.resize(request.Payload)
		case started:
		case request.Type == "pty-req" && hasText:
			s.term, ok = text.Text, s.resize(text.Rest)
		case request.Type == "shell":
			program = func(ctx context.Context) (int, error) { return s.run(ctx, nil) }
		case request.Type == "exec" && hasText:
			program = func(ctx context.Context) (int, error) { return s.run(ctx, inUsersShell("-c", text.Text)) }
		case request.Type == "subsystem" && text.Text == "sftp":
			program = s.serveSFTP
		}
		_ = request.Reply(ok || program != nil, nil) // If ssh has gone, so have the requests.
		if program != nil {
			started = true
			running.Go(func() { s.finish(program(ctx)) })
		}
	}
}

func (s *session) resize(payload []byte) bool {
	var size windowSize
	if ssh.Unmarshal(payload, &size) != nil {
		return false
	}
	if s.size.Swap(&image.Point{int(size.Cols), int(size.Rows)}) != nil {
		select {
		case s.resized <- struct{}{}:
		default:
		}
	}
	return true
}

// inUsersShell is the command that runs the shell which a terminal would get.
func inUsersShell(args ...string) []string {
	return append([]string{"sh", "-c", `exec "$SHELL" "$@"`, "sh"}, args...)
}

func (s *session) run(ctx context.Context, command []string) (int, error) {
	if s.size.Load() != nil {
		return shell.Run(ctx, s.Daemon, s.Sandbox, command, shell.Terminal{
			In: s.channel, Out: s.channel, Env: append(slices.Clip(s.Env), "TERM="+s.term),
			Size: func() image.Point { return *s.size.Load() }, Resized: s.resized,
		})
	}
	if command == nil {
		command = inUsersShell("-l")
	}
	output := daemon.CopyTo(s.channel)
	if s.ToTerminal {
		output = asText(s.channel)
	}
	return s.exec(ctx, command, output, asText(s.channel.Stderr()))
}

func (s *session) serveSFTP(ctx context.Context) (int, error) {
	const unknownCommand = 2 // as cohort-guest ends for one
	status, err := s.exec(ctx, []string{link.GuestProgram, link.SFTPCommand}, daemon.CopyTo(s.channel), daemon.CopyTo(io.Discard))
	if err == nil && status == unknownCommand {
		err = problem.New("%s was started by an earlier Cohort, which had no SFTP", s.Sandbox).Hint("Run `cohort stop %s`, and try again", s.Sandbox)
	}
	return status, err
}

func (s *session) exec(ctx context.Context, command []string, stdout, stderr func(io.Reader) error) (int, error) {
	request := daemon.ExecRequest{Sandbox: s.Sandbox, Command: command}
	return daemon.ExecUnrecorded.CallWithStreams(ctx, s.Daemon, request, daemon.Streams{In: s.channel, Out: stdout, Err: stderr})
}

func asText(to io.Writer) func(io.Reader) error {
	return func(from io.Reader) error { return daemon.CopyTo(to)(tty.PlainText(from)) }
}

// finish ends the session. Its writes fail only if ssh has gone.
func (s *session) finish(status int, err error) {
	if err != nil {
		status = statusFailed
		for line := range strings.SplitSeq("cohort: "+problem.Text(err), "\n") {
			_, _ = fmt.Fprintf(s.channel.Stderr(), "%s\r\n", safetext.Line(line))
		}
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
	s.channel.Close()
}
