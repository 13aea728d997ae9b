package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A Policy is a set of Rules, indexed for deciding. It never changes.
type Policy struct {
	allow, deny ruleIndex
	limited     []*compiledRule // the allows and denies that have refs, tools or repositories
	models      []*compiledRule
	ask         bool
	expiries    []time.Time // of the timed rules, in order
}

// Compile checks and indexes rules.
func Compile(rules Rules) (*Policy, error) {
	p := &Policy{ask: rules.Ask}
	for i, rule := range slices.Concat(rules.Allow, rules.Deny) {
		compiled, err := compileRule(rule)
		if err != nil {
			if rule.Source != "" {
				err = fmt.Errorf("%s: %w", rule.Source, err)
			}
			return nil, err
		}
		if !compiled.expires.IsZero() {
			p.expiries = append(p.expiries, compiled.expires)
		}
		if compiled.denies = i >= len(rules.Allow); !compiled.denies && len(compiled.ports) == 0 {
			compiled.ports = []int{80, 443}
		}
		if len(compiled.limits) > 0 {
			p.limited = append(p.limited, compiled)
		}
		if !compiled.denies && !compiled.extends {
			p.allow.add(compiled)
		} else if len(compiled.limits) == 0 {
			p.deny.add(compiled)
		}
	}
	for _, rule := range rules.Models {
		compiled, err := compileRule(rule)
		if err != nil {
			return nil, err
		}
		p.models = append(p.models, compiled)
	}
	slices.SortFunc(p.expiries, time.Time.Compare)
	return p, nil
}

// A Request is what a sandbox asks for, as it spelled it.
type Request struct {
	Sandbox string
	Host    string
	Port    int
	// Method is empty for a connection that is not HTTP. Path has no query.
	Method, Path string
	Facts
}

// Decide gives the rules' verdict on a request at the time now. It resolves no
// name, so an allowed name can still be refused for its address.
func (p *Policy) Decide(req Request, now time.Time) Decision {
	t, err := parseTarget(req)
	if err != nil {
		return t.decision(now).denied(ReasonProtocol, problem.Text(err))
	}
	return p.decide(t, now).Decision
}

// Check is Decide for a URL, or a bare HOST[:PORT], that a user typed. An empty
// method means GET. It sends nothing.
func (p *Policy) Check(sandbox, method, rawURL string, now time.Time) (Decision, error) {
	text := strings.TrimSpace(rawURL)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return Decision{}, problem.New("%q is not a URL", rawURL).Hint("Write it like https://example.com/path or tcp://example.com:5432")
	}
	req := Request{Sandbox: sandbox, Host: u.Hostname(), Port: schemePorts[u.Scheme]}
	if u.Port() != "" {
		req.Port, _ = strconv.Atoi(u.Port()) // out of range: refused below
	}
	if !validPort(req.Port) {
		return Decision{}, problem.New("%q needs a port from 1 to 65535", rawURL).Hint("Write it like tcp://example.com:5432")
	}
	if port := schemePorts[u.Scheme]; port == 80 || port == 443 {
		req.Method, req.Path = method, "/"+strings.TrimPrefix(u.EscapedPath(), "/")
		if method == "" {
			req.Method = "GET"
		}
	}
	return p.Decide(req, now), nil
}

var schemePorts = map[string]int{
	"http": 80, "ws": 80, "https": 443, "wss": 443,
	"ssh": 22, "git": 9418, "postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379,
}

// A target is a Request in canonical form.
type target struct {
	sandbox  string
	host     match.Host
	port     int
	method   string
	path     match.Path
	sentPath string
	facts    Facts
	// answered means that the user has allowed the request, and only its facts are to be decided.
	answered bool
	// wholeSite makes it stand for every path below sentPath, at host and the names below it.
	wholeSite bool
}

// parseTarget returns a target that is fit to be logged even with an error.
func parseTarget(req Request) (target, error) {
	t := target{sandbox: req.Sandbox, port: req.Port, facts: req.Facts}
	if req.Method != "" {
		t = t.request(req.Method, req.Path)
	}
	var err error
	if t.host, err = match.ParseHost(req.Host); err != nil {
		t.host = match.Host{Name: req.Host}
		return t, fmt.Errorf("the host is not valid: %w", err)
	}
	if !validPort(req.Port) {
		return t, fmt.Errorf("%d is not a port", req.Port)
	}
	return t, nil
}

// request returns the target of one HTTP request on t's connection.
func (t target) request(method, sentPath string) target {
	t.method, t.path, t.sentPath = strings.ToUpper(method), match.ParsePath(sentPath), sentPath
	return t
}

// decision returns the denial that stands until a rule says otherwise.
func (t target) decision(now time.Time) Decision {
	return Decision{
		Time: now, Sandbox: t.sandbox, Verdict: Deny, Reason: ReasonUnlisted, Count: 1,
		Host: forRecord(t.host.Name), Port: t.port, Method: forRecord(t.method), Path: forRecord(t.sentPath),
		Facts: t.facts.forRecord(),
	}
}

// A routedDecision is a Decision with what the gateway needs to carry it out.
type routedDecision struct {
	Decision
	route route
}

// unlisted reports whether the denial is only for want of a rule.
func (r routedDecision) unlisted() bool {
	return r.Reason == ReasonUnlisted || r.Reason == ReasonPort || r.Reason == ReasonRequest || r.Reason == ReasonTool
}

func (p *Policy) decide(t target, now time.Time) routedDecision {
	r := routedDecision{Decision: t.decision(now)}
	if rule := cmp.Or(p.deny.find(t, now, match.Scope.Forbids), p.deniesFacts(t, now), p.deniesSite(t, now)); rule != nil && !fault.Weak("deny") {
		r.Reason, r.Rule = ReasonRule, rule.text
		return r
	}
	rule := p.allow.find(t, now, match.Scope.Permits)
	if rule == nil && t.answered {
		r.Verdict, r.Reason = Allow, ReasonAnswered
		return p.decideFacts(r, t, now)
	}
	if rule == nil {
		r.Reason = p.allow.missReason(t, now)
		if r.Reason == ReasonRequest && t.method == "" {
			r.Detail = "this host is allowed only for some HTTP requests, and this is not HTTP"
		}
		return r
	}
	way := p.allow.routeOf(rule, t, now)
	if t.host.Addr.IsValid() && way == (route{}) && isPrivate(t.host.Addr) {
		r.Decision = r.denied(ReasonPrivate, t.host.Name+" is a private address")
		return r
	}
	r.Verdict, r.Reason, r.Rule, r.route = Allow, ReasonRule, rule.text, way
	if t.wholeSite {
		return p.decideSite(r, t, now)
	}
	return p.decideFacts(r, t, now)
}

// inspects reports whether requests on a connection to t can differ in their
// verdict or their route, so that the gateway must read each one.
func (p *Policy) inspects(t target, now time.Time) bool {
	if p.deny.find(t, now, nil) != nil {
		return false
	}
	return p.mustRead(t, now) || p.allow.firstNarrow(t, now) != nil && p.allow.find(t, now, nil) == nil
}

// mustRead reports whether no further allow could let a connection to t pass unread.
func (p *Policy) mustRead(t target, now time.Time) bool {
	narrow := p.allow.firstNarrow(t, now)
	return p.deny.firstNarrow(t, now) != nil || p.limiting(t, "", now) != nil || narrow != nil && narrow.route != route{}
}

// unread reports whether t's closest allows ask for its TLS to pass as it is.
func (p *Policy) unread(t target, now time.Time) bool {
	for rules := range p.allow.of(t.host) {
		if slices.ContainsFunc(rules.whole, func(rule *compiledRule) bool { return rule.unread && rule.applies(t.port, now) }) {
			return true
		}
		if firstApplying(rules.whole, t.port, now) != nil || firstApplying(rules.narrow, t.port, now) != nil {
			break
		}
	}
	return fault.Weak("inspect")
}

// deniesAddress returns the address or CIDR rule that forbids addr, if any.
// Such a rule also holds for names that resolve to addr.
func (p *Policy) deniesAddress(addr netip.Addr, port int, now time.Time) *compiledRule {
	t := target{host: match.Host{Addr: addr}, port: port}
	if rule := p.deny.find(t, now, nil); rule != nil && rule.host.Prefix.IsValid() {
		return rule
	}
	return nil
}
