package lease

import (
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// This file finds the credentials in a request that are not the user's. With one
// of its own, an attacker could store the project at a host that the user allows.

var (
	// A header or a parameter carries a credential if its name, in lower case and
	// without punctuation, is one of credentialNames or has one of credentialEndings.
	credentialNames   = strings.Fields("key sig awsaccesskeyid googleaccessid keypairid httpheaders")
	credentialEndings = strings.Fields(`auth authorization authentication bearer jwt token secret password passwd credential credentials signature
		apikey appkey applicationkey accesskey accountkey adminkey authkey clientkey functionskey licensekey masterkey privatekey secretkey
		servicekey sessionkey subscriptionkey userkey`)
	// otherTokens end the names of those that mark a place, an attempt or a device, and choose no account.
	otherTokens = strings.Fields(`pagetoken nexttoken continuationtoken paginationtoken cursortoken synctoken deltatoken skiptoken resumetoken
		locktoken idempotencytoken clienttoken requesttoken csrftoken xsrftoken offlinetoken devicetoken thinkingtoken`)
	// keyLike matches how the keys of well-known services start.
	keyLike = lazy.Compile(`^(gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|hf_|npm_|AKIA|ASIA|AIza|eyJ)`)
	// headerValue splits `Scheme name="user:value"`, of which all but the value is optional.
	headerValue = lazy.Compile(`^(?:([A-Za-z][A-Za-z-]{0,23}) +)?(?:[A-Za-z_-]{1,23}=)?"?(?:([\w.@+-]+):)?([^\s",:]*)"?$`)
	// protocolKey matches the ways in which browsers' clients put a key into a WebSocket's subprotocol.
	protocolKey = lazy.Compile(`(?i)(?:api-?key|bearer|token)[.,_-] *([^\s,]+)`)
)

func carriesCredential(name string) bool {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(name))
	ends := func(ending string) bool { return strings.HasSuffix(name, ending) }
	return slices.Contains(credentialNames, name) || slices.ContainsFunc(credentialEndings, ends) && !slices.ContainsFunc(otherTokens, ends)
}

// guards reports whether only the user's own credentials may go to host. It needs mu.
func (s *sandbox) guards(host match.Host) bool {
	guarded := s.signsInAt(host) || s.keepsGuard(host)
	for _, l := range s.leases {
		for _, c := range l.credentials {
			if c.hasHost(host) && c.OtherCredentials {
				return false
			}
			guarded = guarded || c.hasHost(host)
		}
	}
	return guarded && !fault.Weak("other-credentials")
}

// keepsGuard needs mu.
func (s *sandbox) keepsGuard(host match.Host) bool {
	return slices.ContainsFunc(s.keptGuards, func(p match.HostPattern) bool { return p.Matches(host) })
}

// KeepGuards makes the hosts of a sandbox's present credentials go on refusing
// other ones once those are removed, or ends that. A removal needs no consent,
// so it must not open a way out.
func (b *Broker) KeepGuards(sandbox string, keep bool) error {
	return b.update(func() error {
		box := b.sandbox(sandbox)
		if !keep {
			box.keptGuards = nil
			return nil
		}
		for _, l := range box.leases {
			for _, c := range l.credentials {
				for _, host := range c.hosts {
					if !c.OtherCredentials && !slices.Contains(box.keptGuards, host) {
						box.keptGuards = append(box.keptGuards, host)
					}
				}
			}
		}
		return nil
	})
}

// named reports whether one of the sandbox's credentials for host goes in the place that is picks. It needs mu.
func (s *sandbox) named(host match.Host, is func(Credential) bool) bool {
	return slices.ContainsFunc(s.leases, func(l *lease) bool {
		return slices.ContainsFunc(l.credentials, func(c compiledCredential) bool { return c.hasHost(host) && is(c.Credential) })
	})
}

// foreignPlace says where a request has a credential that is not the user's, if
// it has one. It never quotes a value. It needs mu.
func (s *Swap) foreignPlace(box *sandbox, req *http.Request) string {
	signed := s.signs() && len(req.Header["Authorization"]) == 1
	for name, values := range req.Header {
		if signed && (name == "Authorization" || name == "X-Amz-Security-Token") { // signAgain replaces both
			continue
		}
		if slices.ContainsFunc(values, func(value string) bool { return !box.ownsHeader(s.to.Host, name, value) }) {
			if name == "Cookie" {
				return "a cookie that this server did not set"
			}
			return "the header " + shown(name)
		}
	}
	if req.URL.RawQuery == "" || isDownload(req) && box.signedURLs.has(digestOfURL(s.to.Host, req.URL)) {
		return ""
	}
	for name, value := range box.queryCredentials(s.to.Host, req.URL.RawQuery) {
		if !box.owns(s.to.Host, value) {
			return "the parameter " + shown(name)
		}
	}
	return ""
}

// shown makes a name that the guest chose safe to print and to store.
func shown(name string) string { return fmt.Sprintf("%+.40q", Redact(name)) }

func isDownload(req *http.Request) bool {
	return (req.Method == http.MethodGet || req.Method == http.MethodHead) && req.ContentLength == 0
}

// queryCredentials yields the parameters that carry a credential. It needs mu.
func (s *sandbox) queryCredentials(host match.Host, query string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			name, value, _ := strings.Cut(pair, "=")
			name, value = unescape(name), unescape(value)
			if (carriesCredential(name) || s.named(host, func(c Credential) bool { return strings.EqualFold(c.Query, name) && name != "" })) && !yield(name, value) {
				return
			}
		}
	}
}

var escape = lazy.Compile(`%[[:xdigit:]]{2}`)

// unescape decodes what it can, as lenient servers do.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	return escape().ReplaceAllStringFunc(text, func(code string) string {
		decoded, _ := url.QueryUnescape(code) // it is well formed
		return decoded
	})
}

// ownsHeader reports whether a header holds no credential but the user's. It needs mu.
func (s *sandbox) ownsHeader(host match.Host, name, value string) bool {
	switch {
	case name == "Cookie":
		return s.ownsCookies(host, value)
	case name == "Sec-Websocket-Protocol":
		return !slices.ContainsFunc(protocolKey().FindAllStringSubmatch(value, -1), func(found []string) bool { return !s.owns(host, found[1]) })
	case name == "Proxy-Authorization": // it is not passed on
		return true
	case !carriesCredential(name) && !s.named(host, func(c Credential) bool {
		return strings.EqualFold(c.Header, strings.ReplaceAll(name, "_", "-")) || c.Header == name || strings.EqualFold(c.SendIn, strings.ReplaceAll(name, "_", "-"))
	}):
		return true
	}
	if pair, ok := decodeBasic(value); ok {
		user, password, _ := strings.Cut(pair, ":")
		return s.ownsPair(host, user, password)
	}
	if s.owns(host, strings.TrimPrefix(value, "Bearer ")) || value == "Bearer" { // the scheme of an empty variable
		return true
	}
	parts := headerValue().FindStringSubmatch(value)
	return parts != nil && !keyLike().MatchString(parts[1]) && parts[3] != "" && s.ownsPair(host, parts[2], parts[3])
}

// fillerPasswords go with a token that is given as the user's name.
var fillerPasswords = []string{"", "x", "X", "x-oauth-basic", "api_token"}

// ownsPair needs mu. Servers differ on which half they take for the key.
func (s *sandbox) ownsPair(host match.Host, user, password string) bool {
	if slices.Contains(fillerPasswords, password) {
		return s.owns(host, user)
	}
	return s.owns(host, password) && (s.owns(host, user) || !keyLike().MatchString(user))
}

// owns reports whether text is nothing, a lease's token, or a token that was issued to the user. It needs mu.
func (s *sandbox) owns(host match.Host, text string) bool {
	return text == "" || isToken(text) || s.issued.has(digest("token", text)) ||
		s.signsInAt(host) && (s.signIn.has(digest("token", text)) || fault.Weak("sign-in"))
}

// isToken reports whether text has a lease token's form. Examine refuses one that is not the sandbox's.
func isToken(text string) bool { return len(text) == tokenLength && len(appendTokens(nil, text)) == 1 }

// ownsCookies needs mu.
func (s *sandbox) ownsCookies(host match.Host, header string) bool {
	for cookie := range strings.SplitSeq(header, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(cookie), "=")
		value = strings.Trim(value, `"`)
		known := name == "" && value == "" || isToken(value) && !strings.ContainsAny(name, " ,")
		for domain, more := host.Name, true; more && !known; _, domain, more = strings.Cut(domain, ".") {
			known = s.issued.has(digest("cookie", domain, name, value))
		}
		if !known {
			return false
		}
	}
	return true
}

func foreignError(place string) error {
	return problem.New("the request has a credential that is not the user's, in %s", place).
		Hint("Send the lease token from the sandbox's environment, or no credential. The attempt is shown to the user.\n" +
			"If it is meant, set other_credentials = true in this host's [[credential]]")
}

// CheckFetch refuses a URL that a provider would fetch with a credential, in the
// URL or beside it, from a host that takes only the user's own.
func (b *Broker) CheckFetch(sandbox string, host match.Host, query string, withCredential bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	box := b.sandboxes[sandbox]
	if box == nil || !box.guards(host) {
		return nil
	}
	for range box.queryCredentials(host, query) {
		withCredential = true
	}
	if withCredential {
		return foreignError("what the provider is to send")
	}
	return nil
}
