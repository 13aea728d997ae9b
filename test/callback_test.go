package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"cohort/test/rig"
)

// loginProgram waits on a port for a code. It prints its link or, given a second argument, only opens it.
const loginProgram = `const [port, opens] = process.argv.slice(2)
const link = "https://login.example.com/authorize?state=s1&redirect_uri=" + encodeURIComponent("http://localhost:" + port + "/done")
require("http").createServer((request, reply) => {
  console.log("got " + request.url + " with cookies " + request.headers.cookie)
  reply.end("<script>evil()</script>")
}).listen(port, "127.0.0.1", () => {
  if (opens) require("child_process").spawnSync(process.env.BROWSER, [link], {stdio: "ignore"})
  console.log(opens ? "Look at your browser" : "Visit " + link)
})`

// browse asks for an address as a browser with a cookie for localhost does.
func browse(address string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	request.Close, request.Header = true, http.Header{"Cookie": {"notebook=mine"}}
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}

// signInByBrowser runs `cohort callback`, and plays the browser that the provider has sent back with a code.
func signInByBrowser(u *rig.User, sandbox string) {
	u.T.Helper()
	cmd := u.Command("cohort", "callback", sandbox)
	var said strings.Builder
	cmd.Stderr = &said
	printed, err := cmd.StdoutPipe()
	rig.Must(u.T, err)
	rig.Must(u.T, cmd.Start())
	defer cmd.Process.Kill() //nolint:errcheck // It has ended, unless the test has failed.
	line, _ := bufio.NewReader(printed).ReadString('\n')
	link, err := url.Parse(strings.TrimSpace(line))
	if err != nil || link.Host == "" {
		u.T.Fatalf("it printed %q, and ended with %v: %s", line, cmd.Wait(), &said)
	}
	var page string
	rig.Eventually(u.T, func() (err error) {
		page, err = browse(link.Query().Get("redirect_uri") + "?" + url.Values{"code": {"c1"}, "state": {link.Query().Get("state")}}.Encode())
		return err
	})
	rig.Contains(u.T, page, "Cohort has passed the sign-in")
	rig.Must(u.T, cmd.Wait())
}

type signInStory struct {
	*rig.User
	term *rig.Terminal
	port int
}

func TestASignInThatCallsBack(t *testing.T) {
	t.Parallel()
	s := &signInStory{User: rig.NewUser(t), port: 19000 + os.Getpid()%1000} // The kernel hands out none of these.
	s.Run("up", s.Project("app", "login.js", loginProgram), "--backend", "container")
	s.term = s.Terminal(80, 24)
	s.Steps(
		rig.Step{Name: "in the deck", Run: s.inTheDeck},
		rig.Step{Name: "the port is taken", Run: s.taken},
		rig.Step{Name: "the guest cannot keep the port", Run: s.notKept},
		rig.Step{Name: "with no deck", Run: s.withNoDeck},
	)
}

func (s *signInStory) address(code string) string {
	return fmt.Sprintf("http://localhost:%d/done?code=%s&state=s1", s.port, code)
}

func (s *signInStory) isClosed() error {
	probe, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", s.port))
	if err != nil {
		return err
	}
	return probe.Close()
}

func (s *signInStory) agree() {
	s.term.Keys("C-b", "L")
	s.term.Wait("Sign in from app?", fmt.Sprint("port ", s.port))
	s.term.Keys("y")
	s.term.Wait("Copied a link to login.example.com")
}

func (s *signInStory) inTheDeck(t *testing.T) {
	s.term.Line("SSH_CONNECTION='192.0.2.1 5000 192.0.2.2 22' cohort app")
	s.term.Wait(guestPrompt)
	s.term.Line(fmt.Sprint("node login.js ", s.port, " opens"))
	s.term.Wait("A sign-in at login.example.com waits")
	rig.Must(t, s.isClosed())
	s.agree()
	s.term.Wait(fmt.Sprintf("ssh -N -L %d:127.0.0.1:%[1]d", s.port))
	rig.Contains(t, s.term.Tmux("show-buffer"), "https://login.example.com/authorize?state=s1&redirect_uri=")
	page, err := browse(s.address("first"))
	rig.Must(t, err)
	rig.Equal(t, "the page", page, "Cohort has passed the sign-in to the sandbox. Close this page, and go back to the terminal.\n")
	s.term.WaitGone("Copied a link")
	s.WaitPane(s.Panes("app")[0], "code=first&state=s1 with cookies undefined")
	rig.Must(t, s.isClosed())
}

func (s *signInStory) taken(t *testing.T) {
	other, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", s.port))
	rig.Must(t, err)
	defer other.Close()
	s.agree()
	s.term.Wait("is taken on the host")
	s.term.Keys("p")
	s.term.Wait("Where did the browser end?")
	s.term.Line(s.address("pasted"))
	s.WaitPane(s.Panes("app")[0], "code=pasted")
}

func (s *signInStory) notKept(t *testing.T) {
	s.agree()
	if s.isClosed() == nil {
		t.Fatal("the host does not listen")
	}
	s.Run("pane", "send", s.Panes("app")[0], "C-c")
	rig.Eventually(t, s.isClosed)
	s.term.WaitGone("Copied a link")
	s.term.WaitGone("waits for your browser")
}

func (s *signInStory) withNoDeck(t *testing.T) {
	rig.Contains(t, s.Try("callback", "app").Stderr, "no sign-in is known to wait")
	rig.Contains(t, s.Try("callback", "app", s.address("late")).Stderr, "no program in the sandbox waits")
	rig.Contains(t, s.Try("callback", "app", "https://login.example.com/").Stderr, "does not lead back")
	s.Sh("app", "rm /tmp/.cohort-opened")
	pane := s.Run("pane", "new", "app", "--", "node", "login.js", fmt.Sprint(s.port))
	s.WaitPane(pane, "Visit")
	signInByBrowser(s.User, "app")
	s.WaitPane(pane, "code=c1")
	s.Run("callback", "app", s.address("by-hand"))
	s.WaitPane(pane, "code=by-hand")
	rig.Must(t, s.isClosed())
}
