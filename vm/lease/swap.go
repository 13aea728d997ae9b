package lease

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A Destination is where a request is going, as the gateway has checked it.
type Destination struct {
	Host match.Host
	// Methods has the request's method, and any that a header overrides it with.
	Methods []string
	Path    match.Path
	// TLS means that the request will travel over verified TLS.
	TLS bool
}

// A Swap is the broker's part in one request.
type Swap struct {
	// Lease is the ID of the lease whose token the request carries, if any.
	Lease string
	// Refusal is why the request must not be sent.
	Refusal error
	// Leak marks a Refusal of a token that was going to a foreign host.
	Leak bool
	// Foreign marks a Refusal of a credential that is not the user's.
	Foreign bool
	// SignsIn means that the host takes only the tokens of the sandbox's sign-in.
	SignsIn bool

	// Via is where the request's rule leads in place of its host. The gateway sets it before Attach.
	Via string

	guarded    bool // the host takes only the user's own credentials
	redirected bool // a host with a credential sent the sandbox here
	issuer     issuer

	broker  *Broker
	sandbox string
	to      Destination
	uses    []use
}

// use is one token in the place where its credential wants it.
type use struct {
	lease      *lease
	credential compiledCredential
}

// Covers reports whether a sandbox has a credential or a sign-in for host, or has used one
// there, so that the gateway must read its requests.
func (b *Broker) Covers(sandbox string, host match.Host) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	box := b.sandboxes[sandbox]
	return box != nil && (box.signsInAt(host) || box.keepsGuard(host)) || slices.ContainsFunc(b.leasesOf(sandbox), func(l *lease) bool {
		return anyHasHost(l.credentials, host) || anyHasHost(l.sent, host)
	})
}

// leasesOf needs mu.
func (b *Broker) leasesOf(sandbox string) []*lease {
	if fault.Weak("lease-owner") {
		return slices.Collect(b.leases)
	}
	if s := b.sandboxes[sandbox]; s != nil {
		return s.leases
	}
	return nil
}

// Examine finds the credentials in a request's headers and URL, and whether they
// may go where the request is going. It changes the request only to take off a
// token's prefix, and a token that has followed a redirect.
func (b *Broker) Examine(sandbox string, to Destination, req *http.Request) Swap {
	tokens := tokensIn(req)
	b.mu.Lock()
	defer b.mu.Unlock()
	dropPrefixes(req, b.leasesOf(sandbox))
	swap, box := b.examineTokens(sandbox, to, req, tokens), b.sandboxes[sandbox]
	if box == nil {
		return swap
	}
	if swap.Refusal != nil && box.redirects.has(digestOfURL(to.Host, req.URL)) {
		dropTokens(req)
		swap = b.examineTokens(sandbox, to, req, tokensIn(req))
		swap.redirected = true
	}
	swap.guarded = box.guards(to.Host)
	swap.SignsIn = swap.guarded && box.signsInAt(to.Host)
	isRealm := len(box.issued) > 0 && isDownload(req) && box.issued.has(digest("realm", to.Host.Name, req.URL.Path))
	if swap.Refusal != nil || !swap.guarded && !isRealm {
		return swap
	}
	switch place := swap.foreignPlace(box, req); {
	case place == "" && (isRealm || swap.asksAWSForPassword(req)):
		swap.issuer = byRealm
	case place != "" && swap.SignsIn:
		swap.Foreign, swap.Refusal = true, signInError(sandbox, "the request has a credential that is not from the user's own sign-in, in "+place)
	case place != "" && swap.guarded:
		swap.Foreign, swap.Refusal = true, foreignError(place)
	}
	return swap
}

// examineTokens needs mu.
func (b *Broker) examineTokens(sandbox string, to Destination, req *http.Request, tokens []string) Swap {
	swap := Swap{broker: b, sandbox: sandbox, to: to}
	for _, token := range tokens {
		id, leak, err := swap.examine(token, req)
		if swap.Lease == "" && swap.Refusal == nil || err != nil && !swap.Leak {
			swap.Lease, swap.Leak, swap.Refusal = id, leak, err
		}
	}
	return swap
}

// examine needs mu.
func (s *Swap) examine(token string, req *http.Request) (id string, leak bool, err error) {
	leases, host := s.broker.leasesOf(s.sandbox), s.to.Host
	i := slices.IndexFunc(leases, func(l *lease) bool { return l.Token == token })
	if i < 0 {
		return "", false, problem.New("the lease token does not belong to this sandbox").Hint("Use the one in this sandbox's environment")
	}
	l := leases[i]
	switch {
	case len(l.credentials) == 0:
		_, err = s.broker.stateOf(l, time.Time{})
		return l.ID, false, err
	case !anyHasHost(l.credentials, host):
		return l.ID, true, problem.New("the token for the secret %q was sent to a host outside its lease", l.Secret).
			Hint("It works only for %s. The attempt is shown to the user", strings.Join(hostTexts(hostsOf(l.Secret, l.credentials)), ", "))
	case !s.broker.pinnedTo(l.Secret, host):
		return l.ID, false, s.broker.pinError(l.Secret, []match.HostPattern{{Name: host.Name}})
	case !s.to.TLS && !fault.Weak("lease-tls") && l.credentials[0].PlainVia == "":
		return l.ID, false, errPlain(l.Secret)
	}
	for _, c := range l.credentials {
		if !c.hasHost(host) || !c.carries(req, token) {
			continue
		}
		if c.permits(s.to) {
			s.uses = append(s.uses, use{lease: l, credential: c})
			return l.ID, false, nil
		}
		err = problem.New("the credential for the secret %q does not cover this method and path", l.Secret).Hint("Send the request without the token, or widen the [[credential]] in cohort.toml")
	}
	if err == nil {
		return "", false, nil // anywhere else on its own host, a token is only text
	}
	return l.ID, false, err
}

func errPlain(secret string) error {
	return problem.New("the secret %q is sent only over TLS", secret).Hint("Use https://")
}

func (c compiledCredential) permits(to Destination) bool {
	return fault.Weak("lease-scope") || !slices.ContainsFunc(to.Methods, func(method string) bool {
		// TRACE, and TRACK on some servers, echo the request.
		return method == http.MethodTrace || method == "TRACK" || !c.scope.Permits(method, to.Path)
	})
}

// Attach puts the secrets into req, in place of their tokens, and counts the
// uses. It may read a secret. Call it only for a request that is about to be sent.
//
// The response must pass through the scrubber, and the request must end when
// any of the contexts does.
func (s *Swap) Attach(req *http.Request) (Scrubber, []context.Context, error) {
	if s.guarded {
		req.Trailer = nil // they come too late to be examined
	}
	b := s.broker
	for _, u := range s.uses {
		if !s.to.TLS && !fault.Weak("lease-tls") && (s.Via == "" || s.Via != u.credential.PlainVia) {
			return Scrubber{}, nil, errPlain(u.credential.Secret)
		}
		b.refresh(u.lease)
	}
	secrets, lifetimes, err := s.secretsInUse()
	if err != nil {
		return Scrubber{}, nil, err
	}
	var scrubber Scrubber
	// A signature covers the other secrets, so it is made last.
	for _, signing := range []bool{false, true} {
		for i, u := range s.uses {
			if u.credential.SigV4 != signing {
				continue
			}
			if err := u.attach(req, secrets[i], &scrubber); err != nil {
				return Scrubber{}, nil, err
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// Signing waits for the body, which the guest can hold back until a lease has ended.
	if err := s.stateOf(); err != nil {
		return Scrubber{}, nil, err
	}
	for _, u := range s.uses {
		u.lease.Uses++
		b.saveCounts()
		inBasic := slices.ContainsFunc(req.Header[u.credential.Header], isBasic)
		if u.lease.noteSent(u.credential, inBasic) {
			b.saveSoon()
		}
		if inBasic {
			b.value(u.lease.Secret).inBasic = true
		}
	}
	s.addEarlierSecrets(&scrubber)
	return scrubber, lifetimes, nil
}

// addEarlierSecrets adds all that the host may have been sent: it can keep that,
// and echo it to a request with no token. It needs mu.
func (s *Swap) addEarlierSecrets(scrubber *Scrubber) {
	b := s.broker
	for _, l := range b.leasesOf(s.sandbox) {
		if b.pinnedTo(l.Secret, s.to.Host) {
			s.addSentForms(scrubber, l, l.credentials)
		}
		s.addSentForms(scrubber, l, l.sent)
	}
}

// addSentForms adds a lease's secret as each credential for the host sends it. It needs mu.
func (s *Swap) addSentForms(scrubber *Scrubber, l *lease, credentials []compiledCredential) {
	for _, c := range credentials {
		if !c.hasHost(s.to.Host) {
			continue
		}
		v := s.broker.value(l.Secret)
		for _, secret := range []Secret{v.secret, v.previous} {
			scrubber.addSecret(c, secret, l.Token)
			if v.inBasic || l.InBasic {
				scrubber.addBase64(secret, l.Token)
			}
		}
	}
}

// secretsInUse returns the secret and the lifetime of each use, if every lease works.
func (s *Swap) secretsInUse() (secrets []Secret, lifetimes []context.Context, err error) {
	b := s.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := s.stateOf(); err != nil {
		return nil, nil, err
	}
	for _, u := range s.uses {
		l := u.lease
		if l.inUse == nil {
			l.inUse, l.endUse = context.WithCancel(b.closing)
		}
		secrets, lifetimes = append(secrets, b.value(l.Secret).secret), append(lifetimes, l.inUse)
	}
	return secrets, lifetimes, nil
}

// stateOf returns why a lease no longer works for the request, if any. It needs mu.
func (s *Swap) stateOf() error {
	covers := func(c compiledCredential) bool { return c.hasHost(s.to.Host) && c.permits(s.to) }
	for _, u := range s.uses {
		l := u.lease
		if _, err := s.broker.stateOf(l, time.Now()); err != nil {
			s.Lease = l.ID
			return err
		}
		if !slices.ContainsFunc(l.credentials, covers) || !s.broker.pinnedTo(l.Secret, s.to.Host) {
			return problem.New("the credential changed while the request waited").Hint("Send it again")
		}
	}
	return nil
}

// refresh does what is overdue before a use: a renewal whose timer is late, as
// after the host slept, or a reading of the secret.
func (b *Broker) refresh(l *lease) {
	now := time.Now()
	b.mu.Lock()
	due := l.held() && l.renews() && !now.Before(l.Expires)
	// A new lease may find a reading from long ago, and a source's token may have run out since.
	unread := l.held() && (b.needsReading(l.Secret, now) || l.renews() && now.Round(0).Sub(b.value(l.Secret).readAt) > l.ttl()+readTimeout)
	b.mu.Unlock()
	if due {
		b.endTerm(l)
	} else if unread {
		_ = b.read(l.Secret) // borrow reports a failure
	}
}
