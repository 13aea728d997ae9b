package lease

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"cohort/vm/egress/match"
	"cohort/vm/lazy"
)

// This file remembers what a guarded host hands to the sandbox, so that it
// counts as the user's own when it comes back: cookies, a registry's tokens, and
// the addresses of redirects. Only digests are kept.

// maxDigests bounds each list of digests.
const maxDigests = 512

// digests has the most recently used last.
type digests []string

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

func digestOfURL(host match.Host, u *url.URL) string {
	return digest("url", host.Name, "/"+strings.TrimPrefix(u.Path, "/"), unescape(u.RawQuery))
}

// has also keeps what is in use from being forgotten.
func (d *digests) has(digest string) bool {
	i := slices.Index(*d, digest)
	if i >= 0 {
		*d = append(slices.Delete(*d, i, i+1), digest)
	}
	return i >= 0
}

func (d *digests) add(digest string) {
	if !d.has(digest) {
		*d = append((*d)[max(0, len(*d)+1-maxDigests):], digest)
	}
}

var bearerRealm = lazy.Compile(`(?i)^Bearer .*?\brealm="([^"]+)"`)

// Observe notes what the header of a reply to req issues, as the guest will see it.
func (s *Swap) Observe(req *http.Request, status int, header http.Header) {
	location, cookies := header.Get("Location"), header["Set-Cookie"]
	var realm []string
	if challenge := header.Get("Www-Authenticate"); challenge != "" {
		realm = bearerRealm().FindStringSubmatch(challenge)
	}
	if !s.guarded && !s.redirected && s.Lease == "" || location == "" && cookies == nil && realm == nil {
		return
	}
	b := s.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	box := b.sandboxes[s.sandbox]
	if box == nil {
		return
	}
	if host, to, ok := s.resolve(req, location); ok && status/100 == 3 {
		box.noteRedirect(req, host, to, s.guarded)
	}
	if !s.guarded {
		return
	}
	if realm != nil {
		if host, to, ok := s.resolve(req, realm[1]); ok {
			box.issued.add(digest("realm", host.Name, to.Path))
		}
	}
	for _, line := range cookies {
		box.noteCookie(s.to.Host, line)
	}
	b.saveSoon()
}

func (s *Swap) resolve(req *http.Request, reference string) (match.Host, *url.URL, bool) {
	to, err := req.URL.Parse(reference)
	if err != nil || reference == "" {
		return match.Host{}, nil, false
	}
	if to.Host == "" {
		return s.to.Host, to, true
	}
	host, err := match.ParseHost(to.Hostname())
	return host, to, err == nil
}

// noteRedirect needs mu.
func (s *sandbox) noteRedirect(req *http.Request, host match.Host, to *url.URL, guarded bool) {
	s.redirects.add(digestOfURL(host, to))
	asked := unescape(unescape(req.RequestURI))
	for _, value := range s.queryCredentials(host, to.RawQuery) {
		if strings.Contains(asked, value) { // an open redirect, whose credential the guest chose
			return
		}
	}
	if guarded {
		s.signedURLs.add(digestOfURL(host, to))
	}
}

// noteCookie needs mu. It takes any name and value, as clients do and net/http does not.
func (s *sandbox) noteCookie(host match.Host, line string) {
	cookie, attributes, _ := strings.Cut(line, ";")
	name, value, _ := strings.Cut(cookie, "=")
	domain := host.Name
	if parsed, err := http.ParseSetCookie("a=b;" + attributes); err == nil {
		wider := strings.ToLower(strings.TrimPrefix(parsed.Domain, "."))
		if suffix, _ := publicsuffix.PublicSuffix(wider); strings.HasSuffix(domain, "."+wider) && suffix != wider {
			domain = wider
		}
	}
	s.issued.add(digest("cookie", domain, strings.TrimSpace(name), strings.Trim(strings.TrimSpace(value), `"`)))
}

// dropTokens takes out the headers that hold a lease token, which some clients
// carry along when they follow a redirect.
func dropTokens(req *http.Request) {
	maps.DeleteFunc(req.Header, func(_ string, values []string) bool { return len(appendHeaderTokens(nil, values)) > 0 })
}

// asksAWSForPassword reports whether a request that Cohort signs asks for the
// password of a registry of packages or images.
func (s *Swap) asksAWSForPassword(req *http.Request) bool {
	scope := guestSignature().FindStringSubmatch(req.Header.Get("Authorization"))
	return scope != nil && s.signs() && (scope[2] == "codeartifact" && req.URL.Path == "/v1/authorization-token" ||
		strings.HasPrefix(scope[2], "ecr") && strings.HasSuffix(req.Header.Get("X-Amz-Target"), ".GetAuthorizationToken"))
}

func (s *Swap) signs() bool {
	return slices.ContainsFunc(s.uses, func(u use) bool { return u.credential.SigV4 })
}

// Issues reports whether the reply may hold tokens for the user, so that Learn must see it.
func (s *Swap) Issues() bool { return s.issuer != noIssuer }

// An issuer is why the tokens in a reply are the user's own.
type issuer int

const (
	noIssuer  issuer = iota
	byRealm          // a guarded host named this address as its source of tokens, or AWS was asked for one
	bySignIn         // the sign-in that the user began
	byRefresh        // an exchange of a token of that sign-in
)

// Learn remembers the tokens in the body of a successful reply. Those of a
// sign-in are saved when it returns, as the guest is about to drop the old ones.
func (s *Swap) Learn(reply []byte) {
	var issued struct {
		Token        string
		AccessToken  string `json:"access_token"`
		RefreshToken string `json:"refresh_token"`
		IDToken      string `json:"id_token"`
		// AWS gives a password as it is, or as the value of Basic.
		AuthorizationToken string
		AuthorizationData  []struct{ AuthorizationToken string }
	}
	_ = json.Unmarshal(reply, &issued) // what is not JSON issues nothing
	tokens := []string{issued.Token, issued.AccessToken, issued.RefreshToken, issued.IDToken, issued.AuthorizationToken}
	for _, data := range issued.AuthorizationData {
		pair, _ := decodeBasic(basicScheme + data.AuthorizationToken)
		tokens = append(tokens, strings.TrimPrefix(pair, "AWS:"))
	}
	b := s.broker
	b.mu.Lock()
	if box := b.sandboxes[s.sandbox]; box != nil && (s.issuer == byRealm || (s.issuer == bySignIn) == box.awaitsSignIn()) {
		list := &box.signIn
		if s.issuer == byRealm {
			list = &box.issued
		}
		for _, token := range tokens {
			if token != "" {
				list.add(digest("token", token))
			}
		}
		b.saveSoon()
	}
	b.mu.Unlock()
	if s.issuer != byRealm {
		_ = b.Flush() // saveSoon tries again
	}
}
