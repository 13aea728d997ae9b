package lease

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// sandbox and lease are guarded by Broker.mu.
type sandbox struct {
	name    string
	running bool
	revoked []string // names of secrets
	leases  []*lease
	// bodyBudget is taken by the bodies that are held for signing.
	bodyBudget *semaphore.Weighted

	keptGuards  []match.HostPattern // see KeepGuards
	signInHosts []match.HostPattern
	signIn      digests // the tokens of its subscription
	issued      digests // cookies, and registries' realms and tokens
	// Where guarded hosts have redirected it, and those of them whose credentials a host chose. Neither is stored.
	redirects, signedURLs digests
}

type lease struct {
	Record
	sandbox     *sandbox
	credentials []compiledCredential
	sent        []compiledCredential
	timer       *time.Timer // fires at timerFor
	timerFor    time.Time
	// inUse ends when the lease stops working, and takes its requests with it.
	inUse  context.Context
	endUse context.CancelFunc
}

func compileCredentials(credentials []Credential) ([]compiledCredential, error) {
	compiled := make([]compiledCredential, len(credentials))
	secretOf := map[string]string{}
	for i, credential := range credentials {
		c, err := compileCredential(credential)
		if err != nil {
			return nil, err
		}
		if other, taken := secretOf[c.Env]; taken && other != c.Secret {
			return nil, problem.New("the secrets %q and %q both want the variable %s", other, c.Secret, c.Env).Hint("Give each credential its own env")
		}
		secretOf[c.Env], compiled[i] = c.Secret, c
	}
	return compiled, nil
}

func (s *sandbox) add(secret, env string) *lease {
	l := &lease{sandbox: s, Record: Record{ID: randomText(8), Token: newToken(), Secret: secret, Env: env}}
	s.leases = append(s.leases, l)
	return l
}

func (s *sandbox) setCredentials(credentials []compiledCredential) {
	before := map[*lease][]Credential{}
	for _, l := range s.leases {
		before[l], l.Credentials, l.credentials = l.Credentials, nil, nil
	}
	for _, c := range credentials {
		i := slices.IndexFunc(s.leases, func(l *lease) bool { return l.Secret == c.Secret && l.Env == c.Env })
		if i < 0 {
			i = len(s.leases)
			s.add(c.Secret, c.Env)
		}
		l := s.leases[i]
		l.Credentials, l.credentials = append(l.Credentials, c.Credential), append(l.credentials, c)
	}
	for l, old := range before {
		if !keepsAll(l.Credentials, old) {
			l.endRequests()
		}
	}
}

// keepsAll reports whether each old credential is still there to permit the
// requests that it permitted.
func keepsAll(now, old []Credential) bool {
	return !slices.ContainsFunc(old, func(o Credential) bool {
		return !slices.ContainsFunc(now, func(n Credential) bool {
			return slices.Equal(n.Hosts, o.Hosts) && slices.Equal(n.Methods, o.Methods) && slices.Equal(n.Paths, o.Paths)
		})
	})
}

func (s *sandbox) env() map[string]string {
	env := map[string]string{}
	for _, l := range s.leases {
		for _, c := range l.credentials {
			if len(env[l.Env]) < len(c.Prefix+l.Token) { // Of the credentials that share a lease, one may have a prefix.
				env[l.Env] = c.Prefix + l.Token
			}
			if c.SigV4 {
				env["AWS_SECRET_ACCESS_KEY"] = "signed-by-cohort-on-the-host"
			}
		}
	}
	return env
}

func (l *lease) revoked() bool { return slices.Contains(l.sandbox.revoked, l.Secret) }

// held reports whether the lease's term should be running.
func (l *lease) held() bool { return l.sandbox.running && len(l.credentials) > 0 && !l.revoked() }

// ttl and renews take the strictest of the lease's credentials.
func (l *lease) ttl() time.Duration {
	ttl := l.credentials[0].TTL
	for _, c := range l.credentials {
		ttl = min(ttl, c.TTL)
	}
	return ttl
}

func (l *lease) renews() bool {
	return !slices.ContainsFunc(l.credentials, func(c compiledCredential) bool { return !c.Renew })
}

func anyHasHost(credentials []compiledCredential, host match.Host) bool {
	return slices.ContainsFunc(credentials, func(c compiledCredential) bool { return c.hasHost(host) })
}

// noteSent remembers where the secret has gone, and reports whether that is news.
func (l *lease) noteSent(c compiledCredential, inBasic bool) bool {
	places, wasInBasic := len(l.Sent), l.InBasic
	if !slices.ContainsFunc(l.Sent, func(old Credential) bool { return slices.Equal(old.Hosts, c.Hosts) && old.SigV4 == c.SigV4 }) {
		l.Sent, l.sent = append(slices.Clip(l.Sent), c.Credential), append(slices.Clip(l.sent), c)
	}
	l.InBasic = l.InBasic || inBasic
	return len(l.Sent) > places || l.InBasic != wasInBasic
}

// hostsOf returns each host that credentials name for a secret, once.
func hostsOf(secret string, credentials []compiledCredential) []match.HostPattern {
	var hosts []match.HostPattern
	for _, c := range credentials {
		for _, host := range c.hosts {
			if c.Secret == secret && !slices.Contains(hosts, host) {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

func (l *lease) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

func (l *lease) endRequests() {
	if l.inUse != nil {
		l.endUse()
		l.inUse = nil
	}
}

func hostTexts(hosts []match.HostPattern) []string {
	texts := make([]string, len(hosts))
	for i, host := range hosts {
		texts[i] = host.String()
	}
	return texts
}

// stateOf returns why a lease does not work, pins aside, or Active and nil.
func (b *Broker) stateOf(l *lease, now time.Time) (State, error) {
	switch {
	case len(l.credentials) == 0:
		return Lapsed, problem.New("the sandbox no longer has a credential for the secret %q", l.Secret).Hint("Add it to cohort.toml again")
	case fault.Weak("lease-state"):
	case l.revoked():
		return Revoked, problem.New("the lease on the secret %q is revoked", l.Secret).Hint("On the host, run: cohort lease renew %s", l.ID)
	case !l.sandbox.running:
		return Lapsed, problem.New("the lease on the secret %q lapsed when the sandbox stopped", l.Secret).Hint("On the host, run: cohort resume %s", l.sandbox.name)
	case b.value(l.Secret).err != nil:
		return Missing, b.value(l.Secret).err
	case !now.Before(l.Expires) && !l.renews():
		return Expired, problem.New("the lease on the secret %q has expired", l.Secret).Hint("On the host, run: cohort lease renew %s", l.ID)
	}
	return Active, nil
}

func (b *Broker) describe(l *lease, now time.Time) Lease {
	hosts := hostsOf(l.Secret, l.credentials)
	state, failure := b.stateOf(l, now)
	if outside := b.unpinned(l.Secret, hosts); len(outside) > 0 && (state == Active || state == Missing) {
		if len(outside) == len(hosts) {
			state, failure = Blocked, nil
		}
		if failure == nil {
			failure = b.pinError(l.Secret, outside)
		}
	}
	described := Lease{
		ID: l.ID, Sandbox: l.sandbox.name, Secret: l.Secret, Hosts: hostTexts(hosts), Expires: l.Expires,
		Uses: l.Uses, State: state, Env: l.Env, TTL: l.ttl(), Renew: l.renews(),
	}
	if failure != nil {
		described.Problem = problem.Text(failure)
	}
	return described
}

// updateTerms starts the terms that are due to start, sets each lease's timer, and
// ends the requests of leases that do not work. Terms go by the wall clock,
// which runs on while the host sleeps.
func (b *Broker) updateTerms(now time.Time) {
	for l := range b.leases {
		if l.held() {
			if end := now.Add(l.ttl()).Round(0); l.Expires.IsZero() || l.Expires.After(end) {
				l.Expires = end
			}
		}
		state, _ := b.stateOf(l, now)
		if state != Active {
			l.endRequests()
		}
		if !l.held() || !l.renews() && !now.Before(l.Expires) {
			l.stopTimer()
		} else if l.timer == nil || !l.timerFor.Equal(l.Expires) {
			l.stopTimer()
			l.timer, l.timerFor = b.after(l.Expires.Sub(now), func() { b.endTerm(l) }), l.Expires
		}
	}
}

// endTerm renews a lease whose term is over, or lets it expire. It takes mu.
func (b *Broker) endTerm(l *lease) {
	b.mu.Lock()
	ended := l.Expires
	renew := l.held() && l.renews() && !time.Now().Before(ended)
	b.mu.Unlock()
	if renew {
		_ = b.read(l.Secret) // a failure shows as the lease's problem
	}
	defer b.changed()
	b.mu.Lock()
	defer b.mu.Unlock()
	l.stopTimer()
	if renew && l.Expires.Equal(ended) {
		l.Expires = time.Time{}
	}
	b.updateTerms(time.Now())
	b.saveCounts() // A term that is not saved only ends sooner for the next daemon.
}
