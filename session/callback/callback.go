// Package callback brings the end of a sign-in from the host's browser to the program
// in a sandbox that waits for it on loopback. It is no tunnel: one request goes in,
// without the browser's cookies, and nothing of the guest's comes out. So a sandbox
// gets no page, script or service worker on the host's localhost.
//
// It holds no state. Serve runs a goroutine for each connection.
package callback

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"cohort/session/weblink"
	"cohort/vm/problem"
)

const (
	// MaxLink bounds a link, and the address that it leads back to.
	MaxLink = 8 << 10
	// maxNesting is how many sign-in pages may each hold the next one's address.
	maxNesting = 3
	leastPort  = 1024
)

// A SignIn is a link that ends by sending the browser to a port on loopback.
type SignIn struct {
	Link string
	// Host is where the user signs in.
	Host string
	Port int

	back  *url.URL
	state string // if the link has one, the way back has it too
}

// In reports whether a link, which may be a guest's text, is that of a SignIn.
func In(link string) (SignIn, bool) {
	u, err := url.Parse(link)
	if err != nil || len(link) > MaxLink || !weblink.Is(link) || u.Hostname() == "" || isLoopback(u) {
		return SignIn{}, false
	}
	s, ok := inQuery(u.Query(), maxNesting)
	s.Link, s.Host = link, u.Host
	return s, ok && weblink.Is("https://"+u.Host) // A host's name may hide other letters behind a %.
}

func inQuery(query url.Values, depth int) (SignIn, bool) {
	// OAuth's name goes first. Other flows have names of their own, and some name a loopback resource too.
	for _, name := range append([]string{"redirect_uri"}, slices.Sorted(maps.Keys(query))...) {
		u, err := url.Parse(query.Get(name))
		if err != nil || name == "resource" {
			continue
		}
		if port, ok := loopbackPort(u); ok {
			return SignIn{Port: port, back: u, state: query.Get("state")}, true
		}
		if depth > 0 && u.RawQuery != "" {
			if s, ok := inQuery(u.Query(), depth-1); ok {
				return s, true
			}
		}
	}
	return SignIn{}, false
}

func isLoopback(u *url.URL) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, strings.ToLower(u.Hostname()))
}

func loopbackPort(u *url.URL) (int, bool) {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return int(port), err == nil && port >= leastPort && u.Scheme == "http" && isLoopback(u)
}

// Address reads the address at which a browser has ended, as a person pastes it.
func Address(text string) (address *url.URL, port int, err error) {
	if text = strings.TrimSpace(text); !strings.Contains(text[:strings.IndexByte(text+"?", '?')], "://") {
		text = "http://" + text // An address bar hides it.
	}
	if address, err = url.Parse(text); err == nil && len(text) <= MaxLink {
		if port, ok := loopbackPort(address); ok {
			return address, port, nil
		}
		if address.Scheme == "https" && !isLoopback(address) {
			return nil, 0, problem.New("that link does not lead back to a port on loopback").Hint("Give all of it, in quotes, or else the address at which the browser cannot connect")
		}
	}
	return nil, 0, problem.New("that is not the address at which a sign-in ends").
		Hint("Sign in until the browser cannot connect, and copy its address, which is like http://localhost:1455/callback?code=…")
}

// endsAt reports whether a request for the address, with the fields of its form, completes the sign-in.
func (s SignIn) endsAt(address *url.URL, form url.Values) bool {
	port, ok := loopbackPort(address)
	return ok && port == s.Port && cmp.Or(address.Path, "/") == cmp.Or(s.back.Path, "/") &&
		(s.state == "" || s.state == cmp.Or(address.Query().Get("state"), form.Get("state")))
}

// Check refuses an address that belongs to another sign-in.
func (s SignIn) Check(address *url.URL) error {
	if !s.endsAt(address, nil) {
		return problem.New("that address does not end this sign-in at %s", s.Host).Hint("Open the link again, and copy all of the address at which it ends")
	}
	return nil
}
