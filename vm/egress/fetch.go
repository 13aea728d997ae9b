package egress

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"cohort/vm/egress/match"
	"cohort/vm/egress/modelapi"
	"cohort/vm/problem"
)

// decideFetch rules on what a model's provider would fetch, as if the sandbox did.
func (x *exchange) decideFetch(fetch modelapi.Fetch) Decision {
	g := x.gateway
	refuse := func(reason Reason, detail string) Decision {
		return x.target.decision(time.Now()).denied(reason, detail)
	}
	if fetch.Kind == modelapi.Anywhere {
		if rule := g.activePolicy.Load().policy.allowsAll(time.Now()); rule != nil {
			d := x.target.decision(time.Now())
			d.Verdict, d.Reason, d.Rule = Allow, ReasonRule, rule.text
			return d
		}
		return refuse(ReasonFetch, "the request has a tool by which the provider would reach any host\n"+
			"Limit the tool to domains that the rules allow, or fetch the page from the sandbox.")
	}
	t, query, err := fetchTarget(x.target, fetch)
	if err != nil {
		return refuse(ReasonFetch, "the provider would fetch "+forRecord(strings.SplitN(fetch.URL, "?", 2)[0])+", which no rule can allow\n"+
			"Give an http or https URL, or send the content itself.")
	}
	if err := g.config.Leases.CheckFetch(t.sandbox, t.host, query, fetch.Credential); err != nil {
		return t.decision(time.Now()).denied(ReasonCredential, problem.Text(err))
	}
	r, _ := g.decide(x.ctx, t, false)
	return r.Decision
}

func fetchTarget(fetcher target, fetch modelapi.Fetch) (t target, query string, err error) {
	u, err := url.Parse(fetch.URL)
	if err != nil {
		return t, "", err
	}
	port := schemePorts[u.Scheme]
	if port != 80 && port != 443 || u.User != nil {
		return t, "", errors.ErrUnsupported
	}
	if u.Port() != "" {
		port, _ = strconv.Atoi(u.Port()) // out of range: refused below
	}
	t, err = parseTarget(Request{Sandbox: fetcher.sandbox, Host: u.Hostname(), Port: port, Method: http.MethodGet, Path: cmp.Or(u.EscapedPath(), "/")})
	t.facts.Fetcher = fetcher.host.Name
	switch fetch.Kind {
	case modelapi.Server:
		t.method, t.facts.Tool = http.MethodPost, anyTool
	case modelapi.Site:
		// Only a pattern that takes every path below this one takes the made-up ones too.
		t.wholeSite, t.path.Clean = true, strings.TrimSuffix(t.path.Clean, "/")+"/\x01/\x01/\x01/\x01"
	}
	return t, u.RawQuery, err
}

// allowsAll returns the rule that allows every host, if no rule takes anything away.
func (p *Policy) allowsAll(now time.Time) *compiledRule {
	if len(p.deny.names)+len(p.deny.prefixes)+len(p.limited) > 0 {
		return nil
	}
	return p.allow.find(target{port: 443}, now, nil)
}

// deniesSite returns a deny that a fetch tool for t's site could run into. It may
// ask for any path there, and for the names below it.
func (p *Policy) deniesSite(t target, now time.Time) *compiledRule {
	if !t.wholeSite {
		return nil
	}
	t.path = match.Path{Ambiguous: true}
	rule := p.deny.find(t, now, match.Scope.Forbids)
	for name, rules := range p.deny.names {
		if strings.HasSuffix(name, "."+t.host.Name) {
			rule = cmp.Or(rule, firstApplying(rules.whole, t.port, now), firstApplying(rules.narrow, t.port, now))
		}
	}
	return rule
}

// decideSite narrows the decision that allows t's host, for a fetch tool.
func (p *Policy) decideSite(r routedDecision, t target, now time.Time) routedDecision {
	if suffix, _ := publicsuffix.PublicSuffix(t.host.Name); suffix == t.host.Name {
		if t.host.Name = "\x01." + suffix; p.allow.find(t, now, nil) == nil {
			r.Decision = r.denied(ReasonFetch, "anybody can own a name below this domain, and the provider would fetch those too\nName the site itself.")
		}
	}
	return r
}
