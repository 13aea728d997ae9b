package callback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/session/loopback"
	"cohort/vm/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func linkTo(back string) string {
	return "https://login.test/authorize?state=s1&redirect_uri=" + url.QueryEscape(back)
}

func TestWhichLinksLeadBack(t *testing.T) {
	for link, want := range map[string]int{
		linkTo("http://localhost:1455/auth/callback"):                                         1455,
		linkTo("http://[::1]:40000"):                                                          40000,
		linkTo("http://127.0.0.1:8085/cb") + "&audience=http://localhost:9000":                8085,
		"https://login.test/?callback=http://LOCALHOST:3000/":                                 3000,
		"https://sso.test/?next=" + url.QueryEscape(linkTo("http://localhost:1455/")):         1455,
		linkTo("https://login.test/code") + "&resource=http://localhost:9000":                 0,
		linkTo("http://localhost/cb"):                                                         0,
		linkTo("http://localhost:631/"):                                                       0,
		linkTo("http://localhost:70000/"):                                                     0,
		linkTo("https://localhost:8443/"):                                                     0,
		linkTo("http://localhost.test:1455/"):                                                 0,
		linkTo("http://localhost:1455@other.test/"):                                           0,
		linkTo("http://localhost:1455/") + "\x1b[2J":                                          0,
		linkTo("http://localhost:1455/") + "&" + strings.Repeat("a", MaxLink):                 0,
		strings.Replace(linkTo("http://localhost:1455/"), "login", "%D0%BEpenai", 1):          0,
		strings.Replace(linkTo("http://localhost:1455/"), "https://login", "file://login", 1): 0,
		strings.Replace(linkTo("http://localhost:1455/"), "login.test", "localhost:22", 1):    0,
	} {
		if s, ok := In(link); ok != (want != 0) || ok && s.Port != want {
			t.Errorf("%.120q leads to %d (%v), want %d", link, s.Port, ok, want)
		}
	}
}

func TestAPastedAddress(t *testing.T) {
	s, _ := In(linkTo("http://localhost:1455/cb"))
	for text, want := range map[string]string{
		" http://localhost:1455/cb?code=c&state=s1\r\n":  "",
		"localhost:1455/cb?state=s1&iss=https://a.test/": "",
		"http://localhost:1455/cb?code=c&state=other":    "does not end this sign-in",
		"http://localhost:1456/cb?code=c&state=s1":       "does not end this sign-in",
		"https://login.test/done":                        "does not lead back",
		"the-code":                                       "not the address",
		"":                                               "not the address",
	} {
		address, _, err := Address(text)
		if err == nil {
			err = s.Check(address)
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(problem.Text(err), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

// A visit is a sign-in that waits on a port of the host, for a guest that has one program.
type visit struct {
	t       *testing.T
	origin  string
	giveUp  context.CancelCauseFunc
	outcome chan error
}

func await(t *testing.T, program http.HandlerFunc) visit {
	guest := httptest.NewServer(program)
	t.Cleanup(guest.Close)
	port, err := loopback.Listen(0)
	if err != nil {
		t.Fatal(err)
	}
	waiting, giveUp := context.WithCancelCause(t.Context())
	v := visit{t, fmt.Sprint("http://127.0.0.1:", port.Number()), giveUp, make(chan error, 1)}
	s, _ := In(linkTo(v.origin + "/cb"))
	go func() {
		v.outcome <- s.Serve(t.Context(), waiting, port, func(_ context.Context, number int) (net.Conn, error) {
			if number != port.Number() {
				t.Errorf("the guest was asked on port %d", number)
			}
			return net.Dial("tcp", guest.Listener.Addr().String())
		}, func(err error) { t.Error(err) })
	}()
	return v
}

// ask returns all of the reply as text, or else "closed".
func (v visit) ask(method, target, form string) string {
	request := httptest.NewRequest(method, v.origin+target, strings.NewReader(form))
	request.RequestURI, request.Close = "", true
	request.Header = http.Header{"Cookie": {"notebook=mine"}, "Authorization": {"Basic bWU6"}, "Content-Type": {"application/x-www-form-urlencoded"}}
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return "closed"
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, response.Header, string(body))
}

func (v visit) want(got, part string) {
	v.t.Helper()
	if !strings.Contains(got, part) || strings.Contains(got, "guest's") {
		v.t.Errorf("got %q, want %q and nothing of the guest's", got, part)
	}
}

func TestOneRequestGoesInAndNothingComesOut(t *testing.T) {
	asked := make(chan string, 10)
	v := await(t, func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.RequestURI + r.Header.Get("Cookie") + r.Header.Get("Authorization")
		w.Header().Set("Set-Cookie", "notebook=guest's")
		w.Header().Set("Location", map[string]string{"/cb": "/success", "/success": "http://127.0.0.1:2000/guest's"}[r.URL.Path])
		w.WriteHeader(http.StatusFound)
		fmt.Fprint(w, "<script>guest's</script>")
	})
	spare, err := net.Dial("tcp", strings.TrimPrefix(v.origin, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer spare.Close()
	for _, stray := range [][2]string{{"GET", "/favicon.ico"}, {"GET", "/cb?code=c"}, {"GET", "/cb?code=c&state=other"}, {"GET", "/?state=s1"}, {"PUT", "/cb?state=s1"}} {
		v.want(v.ask(stray[0], stray[1], ""), "404")
	}
	v.want(v.ask("GET", "/cb?code=a%2Fb&state=s1", ""), "has passed the sign-in")
	if err := <-v.outcome; err != nil {
		t.Error(err)
	}
	v.want(v.ask("GET", "/cb?code=c&state=s1", ""), "closed")
	if got := []string{<-asked, <-asked}; len(asked) > 0 || got[0] != "GET /cb?code=a%2Fb&state=s1" || got[1] != "GET /success" {
		t.Errorf("the guest was asked %q, and %d more", got, len(asked))
	}
}

func TestAGuestCannotKeepThePort(t *testing.T) {
	for want, program := range map[string]http.HandlerFunc{
		"status 400":             func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "guest's", http.StatusBadRequest) },
		"has passed the sign-in": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/again", http.StatusFound) },
		"has passed":             func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		v := await(t, program)
		v.want(v.ask("GET", "/cb?state=s1", ""), want)
		if err := <-v.outcome; (err == nil) != strings.HasPrefix(want, "has passed") {
			t.Errorf("the browser read %q, but the outcome is %v", want, err)
		}
		v.want(v.ask("GET", "/cb?state=s1", ""), "closed")
	}

	v, late := await(t, nil), errors.New("too late")
	if v.giveUp(late); !errors.Is(<-v.outcome, late) {
		t.Error("the wait did not end with its cause")
	}
	v.want(v.ask("GET", "/cb?state=s1", ""), "closed")
}

func TestASignInThatEndsWithAForm(t *testing.T) {
	code := make(chan string, 1)
	v := await(t, func(_ http.ResponseWriter, r *http.Request) { code <- r.PostFormValue("code") })
	v.want(v.ask("POST", "/cb", "code=c&state=other"), "404")
	v.want(v.ask("POST", "/cb", "code=a%2Bb&state=s1"), "has passed")
	if got, err := <-code, <-v.outcome; got != "a+b" || err != nil {
		t.Errorf("the guest got %q, and the outcome is %v", got, err)
	}
}
