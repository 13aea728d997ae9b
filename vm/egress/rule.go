package egress

import (
	"errors"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/problem"
)

// A Rule allows or denies some traffic.
type Rule struct {
	// Host is a name, "*.name", an address, a CIDR, or "*" for any host.
	Host string `json:"host"`
	// Ports defaults to 80 and 443 in an allow, and to every port in a deny.
	Ports []int `json:"ports,omitempty"`
	// Methods and Paths narrow the rule to some HTTP requests. In a path, *
	// stays within a segment and ** spans any number; it starts with / or **/.
	Methods []string `json:"methods,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	// Refs, Tools and Repositories limit what those requests may ask for: the refs
	// that a git push changes, MCP tools, and what GitHub's GraphQL API touches.
	Refs         []string `json:"refs,omitempty"`
	Tools        []string `json:"tools,omitempty"`
	Repositories []string `json:"repositories,omitempty"`
	// Extends makes an allow add its names to other rules' limits, and do nothing else.
	Extends bool `json:"extends,omitempty"`
	// Unread passes the host's TLS as it is. It is inspect = false.
	Unread bool `json:"unread,omitempty"`
	// Via is a host:port to dial in place of Host.
	Via string `json:"via,omitempty"`
	// Private lets Host resolve to a loopback, private or link-local address.
	Private bool `json:"private,omitempty"`
	// Source says where the rule was written, such as "cohort.toml:12".
	Source string `json:"source,omitempty"`
	// Expires ends the rule. The zero time means never.
	Expires time.Time `json:"expires,omitzero"`
}

// Rules is everything that decides one sandbox's traffic. A deny beats an allow.
type Rules struct {
	Allow []Rule `json:"allow,omitempty"`
	Deny  []Rule `json:"deny,omitempty"`
	// Models has the hosts and paths of model APIs beyond the makers' own, such as a
	// company's gateway. They allow nothing, and have requests read as the makers' are.
	Models []Rule `json:"models,omitempty"`
	// Ask holds what no rule lists for the user's answer, in place of denying it.
	Ask bool `json:"ask,omitempty"`
}

// Validate reports the first fault in the rule, and how to fix it.
func (r Rule) Validate() error {
	_, err := compileRule(r)
	return err
}

// String describes the rule in one line, without its source.
func (r Rule) String() string {
	words := []string{r.Host}
	for i, port := range r.Ports {
		separator := ","
		if i == 0 {
			separator = ":"
		}
		words[0] += separator + strconv.Itoa(port)
	}
	if len(r.Methods) > 0 {
		words = append(words, strings.Join(r.Methods, ","))
	}
	words = append(words, r.Paths...)
	words = append(words, r.Limits()...)
	if r.Unread {
		words = append(words, "unread")
	}
	if r.Via != "" {
		words = append(words, "via", r.Via)
	}
	if r.Private {
		words = append(words, "private")
	}
	return strings.Join(words, " ")
}

// Limits describes Refs, Tools and Repositories in words. It is empty if the rule has none.
func (r Rule) Limits() (words []string) {
	add := func(l limit, patterns []string) {
		if len(patterns) > 0 {
			words = append(words, string(l), strings.Join(patterns, ","))
		}
	}
	add(limitRefs, r.Refs)
	add(limitTools, r.Tools)
	add(limitRepositories, r.Repositories)
	return words
}

// A route is how an allowed host is reached.
type route struct {
	via     string
	private bool
}

// compiledRule is a Rule that is ready to match.
type compiledRule struct {
	host                    match.HostPattern
	ports                   []int // empty means all
	scope                   match.Scope
	limits                  map[limit][]string
	denies, extends, unread bool
	route                   route
	expires                 time.Time
	text                    string // for Decision.Rule
}

func compileRule(r Rule) (*compiledRule, error) {
	host, err := match.ParseHostPattern(r.Host)
	if err != nil {
		return nil, err
	}
	for _, port := range r.Ports {
		if !validPort(port) {
			return nil, problem.New("%d is not a port", port).Hint("Ports run from 1 to 65535")
		}
	}
	scope, err := match.ParseScope(r.Methods, r.Paths)
	if err != nil {
		return nil, err
	}
	if r.Via != "" {
		if _, _, err := parseHostPort(r.Via); err != nil {
			return nil, problem.New("via %q is not a host and a port", r.Via).Hint("Write it like \"127.0.0.1:8443\"")
		}
	}
	limits, err := compileLimits(r)
	if err != nil {
		return nil, err
	}
	if r.Unread && (scope.Narrow() || len(limits) > 0) {
		return nil, problem.New("with inspect = false the gateway sees no request, so the rule cannot limit any").Hint("Remove inspect, or keep only host, ports, via and private")
	}
	text := r.String()
	if r.Source != "" {
		text += " (" + r.Source + ")"
	}
	return &compiledRule{
		host:    host,
		ports:   slices.Clone(r.Ports),
		scope:   scope,
		limits:  limits,
		extends: r.Extends,
		unread:  r.Unread,
		route:   route{via: r.Via, private: r.Private || namesPrivate(host.Prefix)},
		expires: r.Expires.Round(0), // by the wall clock, which runs on while the host sleeps
		text:    text,
	}, nil
}

func (r *compiledRule) live(now time.Time) bool {
	return r.expires.IsZero() || now.Before(r.expires)
}

func (r *compiledRule) applies(port int, now time.Time) bool {
	return (len(r.ports) == 0 || slices.Contains(r.ports, port)) && r.live(now)
}

// rank orders the rules of one host: one that says how to reach the host goes
// before one that only allows it.
func (r *compiledRule) rank() int {
	switch {
	case r.route.via != "":
		return 2
	case r.route.private:
		return 1
	}
	return 0
}

func validPort(port int) bool { return port > 0 && port <= math.MaxUint16 }

func parseHostPort(text string) (match.Host, int, error) {
	name, digits, err := net.SplitHostPort(text)
	if err != nil {
		return match.Host{}, 0, err
	}
	port, err := strconv.Atoi(digits)
	if err != nil || !validPort(port) {
		return match.Host{}, 0, errors.New("the port is not valid")
	}
	host, err := match.ParseHost(name)
	return host, port, err
}
