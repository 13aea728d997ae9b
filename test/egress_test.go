package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

// policyStory is one sandbox that asks about unlisted hosts, and a plain TCP
// server that speaks first and then echoes.
type policyStory struct {
	*rig.User
	project string
	config  string
}

func TestPolicy(t *testing.T) {
	t.Parallel()
	s := &policyStory{User: rig.NewUser(t)}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("welcome\n"), conn)) // It ends by being cut.
			}()
		}
	}()
	served := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "served ", r.Method) })
	upstream, proxy := s.Upstream(served), httptest.NewServer(served)
	defer proxy.Close()
	s.Env = append(s.Env, "HTTP_PROXY="+proxy.URL)
	s.config = "[sandbox]\nmemory = \"512MiB\"\n[egress]\nunlisted = \"ask\"\n" +
		upstream.Allow("docs.example.com") + "methods = [\"GET\"]\npaths = [\"/public/**\"]\n"
	database := fmt.Sprintf("[[egress.allow]]\nhost = \"db.test\"\nports = [5432]\nvia = %q\n", listener.Addr())
	s.project = s.Project("app", "cohort.toml", s.config+database)
	s.Run("up", s.project, "--yes")
	s.Steps(
		rig.Step{Name: "methods and paths", Run: s.methodsAndPaths},
		rig.Step{Name: "ask", Run: s.ask},
		rig.Step{Name: "grants", Run: s.grants},
		rig.Step{Name: "cut off", Run: s.cutOff},
		rig.Step{Name: "narrowing closes connections", Run: s.narrow},
		rig.Step{Name: "stress", Run: s.stress},
	)
}

func (s *policyStory) curl(args string) string { return s.Sh("app", "curl -sS --path-as-is "+args) }

func (s *policyStory) methodsAndPaths(t *testing.T) {
	rig.Equal(t, "an allowed request", s.curl("'https://docs.example.com/public/a?key=private-value'"), "served GET")
	rig.Contains(t, s.curl("-X POST https://docs.example.com/public/a"), "Cohort denied POST")
	rig.Contains(t, s.curl("https://docs.example.com/public/../private"), "Cohort denied GET")
	log := s.Run("egress", "log", "app")
	rig.Contains(t, log, "allow  GET docs.example.com:443/public/a ")
	if strings.Contains(log, "private-value") {
		t.Errorf("the log has a query string:\n%s", log)
	}
	rig.Equal(t, "check's status", s.Try("egress", "check", "app", "https://docs.example.com/public/a").Status, 0)
	rig.Equal(t, "check's status for a POST", s.Try("egress", "check", "app", "-X", "POST", "https://docs.example.com/public/a").Status, 1)
}

// start runs a script in the sandbox and returns its output as it comes.
func (s *policyStory) start(script string) (*exec.Cmd, io.WriteCloser, *bufio.Reader) {
	cmd := s.Command("cohort", "exec", "app", "--", "bash", "-c", script)
	stdin, err := cmd.StdinPipe()
	rig.Must(s.T, err)
	stdout, err := cmd.StdoutPipe()
	rig.Must(s.T, err)
	rig.Must(s.T, cmd.Start())
	return cmd, stdin, bufio.NewReader(stdout)
}

func (s *policyStory) ask(t *testing.T) {
	// No resolver is ever asked about this domain, so only the host's proxy can reach it.
	const unlisted = `exec 3<>/dev/tcp/unlisted.onion/80; printf 'GET / HTTP/1.0\r\nHost: unlisted.onion\r\n\r\n' >&3; cat <&3`
	rig.Contains(t, s.curl("https://nobody.test"), "Cohort denied") // There is no deck to ask in.

	term := s.Terminal(160, 40)
	term.Line("cohort")
	term.Wait("dev@app")
	answer := func(key string) string {
		request, _, output := s.start(unlisted)
		term.Wait("e to answer")
		term.Keys("C-b", "e")
		term.Wait("o once")
		term.Keys(key)
		reply, err := io.ReadAll(output)
		rig.Must(t, err)
		rig.Must(t, request.Wait())
		term.WaitGone("o once")
		term.Keys("C-b", "o") // Any move between panes leaves the panel.
		return string(reply)
	}
	rig.Contains(t, answer("o"), "served GET")
	rig.Contains(t, answer("d"), "Cohort denied")
	rig.Contains(t, answer("a"), "served GET")
	term.Close()
	rig.Contains(t, s.Sh("app", unlisted), "served GET")
}

func (s *policyStory) grants(t *testing.T) {
	s.Run("egress", "allow", "app", "granted.test:8080", "--for", "1h")
	rig.Contains(t, s.Run("egress", "check", "app", "granted.test:8080"), "grant")
	s.Run("egress", "deny", "app", "granted.test")
	rig.Equal(t, "check's status", s.Try("egress", "check", "app", "granted.test:8080").Status, 1)

	s.Write(filepath.Join(s.Home, "config.toml"), "[[egress.deny]]\nhost = \"never.test\"\n")
	rig.Contains(t, s.Try("egress", "allow", "app", "never.test").Stderr, "still denied")
	rig.Contains(t, s.curl("http://never.test"), "config.toml:1")
}

// holdDatabase opens a plain TCP connection, and returns a wait for its end.
func (s *policyStory) holdDatabase() (waitClosed func()) {
	cmd, stdin, output := s.start("exec 3<>/dev/tcp/db.test/5432; head -1 <&3; echo ping >&3; cat <&3; echo closed")
	defer stdin.Close()
	for _, want := range []string{"welcome\n", "ping\n"} {
		line, err := output.ReadString('\n')
		rig.Must(s.T, err)
		rig.Equal(s.T, "the server's line", line, want)
	}
	return func() {
		rest, err := io.ReadAll(output)
		rig.Must(s.T, err)
		rig.Equal(s.T, "the rest", string(rest), "closed\n")
		rig.Must(s.T, cmd.Wait())
	}
}

func (s *policyStory) cutOff(t *testing.T) {
	waitClosed := s.holdDatabase()
	s.Run("egress", "cut", "app")
	waitClosed()
	s.Kill(s.DaemonPID())
	rig.Contains(t, s.curl("https://docs.example.com/public/a"), "cut off")
	s.Run("egress", "cut", "app", "--undo")
	rig.Equal(t, "a request afterwards", s.curl("https://docs.example.com/public/a"), "served GET")
}

func (s *policyStory) narrow(*testing.T) {
	waitClosed := s.holdDatabase()
	s.Write(filepath.Join(s.project, "cohort.toml"), s.config)
	waitClosed()
}

func (s *policyStory) stress(t *testing.T) {
	type count struct{ Sent, Answered, Received, Logged int }
	var report struct{ Allowed, Denied count }
	s.JSON(&report, "egress", "stress", "app", "-n", "201")
	rig.Equal(t, "the allowed requests", report.Allowed, count{101, 101, 101, 101})
	rig.Equal(t, "the denied requests", report.Denied, count{100, 100, 0, 100})
}
