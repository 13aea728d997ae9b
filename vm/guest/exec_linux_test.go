package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"cohort/vm/link"
)

func TestExec(t *testing.T) {
	s := newSandbox(t)
	must(t, errors.Join(
		os.Mkdir(filepath.Join(s.workspace, "bin"), 0o755),
		os.WriteFile(filepath.Join(s.workspace, "bin/tool"), []byte("#!/bin/sh\necho tool\n"), 0o755),
		os.WriteFile(filepath.Join(s.workspace, "crlf"), []byte("#!/bin/sh\r\n"), 0o755),
		os.WriteFile(filepath.Join(s.workspace, "plain"), nil, 0o644),
	))
	listFiles := []string{"ls", "/proc/self/fd"}
	inherited, err := exec.Command(listFiles[0], listFiles[1]).Output()
	must(t, err)
	s.start(t, "holds descriptors", "cat")
	big := strings.Repeat("0123456789", 300_000)
	for name, c := range map[string]struct {
		command        link.Command
		stdout, stderr string
		status         int
	}{
		"streams":         {link.Command{Argv: sh("cat; echo err >&2; exit 7"), Stdin: strings.NewReader(big)}, big, "err\n", 7},
		"no input":        {link.Command{Argv: []string{"cat"}}, "", "", 0},
		"unread input":    {link.Command{Argv: []string{"true"}, Stdin: strings.NewReader(big)}, "", "", 0},
		"signal":          {link.Command{Argv: sh("kill -TERM $$")}, "", "", 143},
		"environment":     {link.Command{Argv: sh("echo $FROM_SYSTEM $LANG $TERM $A"), Env: []string{"TERM=dumb", "A=b=c"}}, "yes C.UTF-8 dumb b=c\n", "", 0},
		"not UTF-8":       {link.Command{Argv: []string{"printf", "%s", "\xff\xfe"}}, "\xff\xfe", "", 0},
		"folder":          {link.Command{Argv: []string{"./tool"}, Dir: "bin"}, "tool\n", "", 0},
		"its own PATH":    {link.Command{Argv: []string{"tool"}, Env: []string{"PATH=bin"}}, "tool\n", "", 0},
		"no stray files":  {link.Command{Argv: listFiles}, string(inherited), "", 0},
		"not found":       {link.Command{Argv: []string{"no\x1bsuch"}}, "", "cohort: \"no\\x1bsuch\": command not found in the sandbox\n", 127},
		"not executable":  {link.Command{Argv: []string{"./plain"}}, "", "cohort: cannot run \"./plain\": permission denied\n", 126},
		"saved with CRLF": {link.Command{Argv: []string{"./crlf"}}, "", "cohort: cannot run \"./crlf\": its interpreter is missing, or its first line ends in CRLF\n", 127},
		"no folder":       {link.Command{Argv: []string{"true"}, Dir: "/no/such"}, "", "cohort: cannot run \"true\": there is no folder \"/no/such\"\n", 126},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout, stderr bytes.Buffer
			c.command.Stdout, c.command.Stderr = &stdout, &stderr
			status, err := s.Exec(within(t), c.command)
			if err != nil || status != c.status || stdout.String() != c.stdout || stderr.String() != c.stderr {
				t.Errorf("status %d, error %v, stdout %.100q, stderr %q", status, err, &stdout, &stderr)
			}
		})
	}
}

func TestExecRefusesBadRequests(t *testing.T) {
	s := startSandbox(t)
	s.connect(t)
	expectRefusal := func(cmd link.Command, want string) {
		t.Helper()
		if _, err := s.Exec(within(t), cmd); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expectRefusal(link.Command{Argv: []string{"true"}}, "not set up")
	s.status(t)
	expectRefusal(link.Command{}, "no command")
	expectRefusal(link.Command{Argv: []string{"true"}, Env: []string{"A=secret\x00"}}, `"A" is not a valid`)
	expectRefusal(link.Command{Argv: []string{"true", strings.Repeat("x", 4<<20)}}, "too long")
}

func TestManyCommandsEachGetTheirOwnStatus(t *testing.T) {
	s := newSandbox(t)
	var all sync.WaitGroup
	for want := range 100 {
		all.Go(func() {
			status, err := s.Exec(t.Context(), link.Command{Argv: sh("exit $(wc -c)"), Stdin: bytes.NewReader(make([]byte, want))})
			if status != want || err != nil {
				t.Errorf("status %d and %v, want %d", status, err, want)
			}
		})
	}
	all.Wait()
}

func TestExecKillsTheGroup(t *testing.T) {
	for name, c := range map[string]struct {
		stop func(*testing.T, *sandbox, context.CancelFunc)
		want error
	}{
		"cancelled": {func(_ *testing.T, _ *sandbox, cancel context.CancelFunc) { cancel() }, context.Canceled},
		"closed":    {func(_ *testing.T, s *sandbox, _ context.CancelFunc) { s.Close() }, link.ErrDown},
		"new epoch": {func(t *testing.T, s *sandbox, _ context.CancelFunc) { s.relink(t) }, link.ErrDown},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			ctx, cancel := context.WithCancel(within(t))
			defer cancel()
			done := make(chan error)
			go func(client *link.Client) {
				_, err := client.Exec(ctx, link.Command{Argv: sh("sleep 1000 & echo $! >pid; wait")})
				done <- err
			}(s.Client)
			child := s.pid(t, "pid")
			c.stop(t, s, cancel)
			if err := <-done; !errors.Is(err, c.want) {
				t.Errorf("Exec gives %v", err)
			}
			eventually(t, "the child is dead", func() bool { return !isAlive(child) })
		})
	}
}

func TestBrokenInputDoesNotLookComplete(t *testing.T) {
	s := newSandbox(t)
	broken := errors.New("the disk failed")
	_, err := s.Exec(within(t), link.Command{Argv: sh("cat; touch finished"), Stdin: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))})
	s.roundTrip(t)
	if !errors.Is(err, broken) || s.exists("finished") {
		t.Errorf("Exec gives %v, and the command finished: %v", err, s.exists("finished"))
	}
}

func TestABackgroundChildOutlivesExec(t *testing.T) {
	s := newSandbox(t)
	var out bytes.Buffer
	status, err := s.Exec(within(t), link.Command{Argv: sh("(" + untilGo + "seq 100000 && touch lived) & echo started"), Stdout: &out})
	if status != 0 || err != nil || out.String() != "started\n" {
		t.Fatalf("status %d, error %v, output %q", status, err, &out)
	}
	s.relink(t)
	s.touch(t, "go")
	eventually(t, "the child has written and gone on", func() bool { return s.exists("lived") })
}

func TestDialPort(t *testing.T) {
	s := newSandbox(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	ctx, cancel := context.WithCancel(within(t))
	conn, err := s.DialPort(ctx, port)
	cancel()
	must(t, err)
	defer conn.Close()
	server, err := listener.Accept()
	must(t, errors.Join(err, listener.Close()))
	_, err = conn.Write([]byte("request"))
	must(t, errors.Join(err, conn.CloseWrite()))
	request, err := io.ReadAll(server)
	must(t, err)
	_, err = server.Write(request)
	must(t, errors.Join(err, server.Close()))
	if reply, err := io.ReadAll(conn); string(reply) != "request" || err != nil {
		t.Errorf("the reply is %q and %v", reply, err)
	}
	if _, err := s.DialPort(within(t), port); err == nil || !strings.Contains(err.Error(), "nothing listens there") {
		t.Errorf("a closed port gives %v", err)
	}
}
