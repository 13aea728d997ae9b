package egress

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cohort/vm/egress/match"
)

// ruleIndex finds a host's rules in a few map look-ups, however many there are.
type ruleIndex struct {
	names    map[string]*hostRules // "example.com", ".example.com" for a wildcard, "" for "*"
	prefixes map[netip.Prefix]*hostRules
	lengths  []int // of the prefixes, ascending
}

// hostRules holds the rules of one host pattern, each list best rank first.
type hostRules struct {
	whole    []*compiledRule
	narrow   []*compiledRule
	byStem   map[string][]*compiledRule // narrow again, by match.Scope.Stems
	longStem int
}

func (x *ruleIndex) add(rule *compiledRule) {
	var rules *hostRules
	if prefix := rule.host.Prefix; prefix.IsValid() {
		rules = entry(&x.prefixes, prefix)
		if i, found := slices.BinarySearch(x.lengths, prefix.Bits()); !found {
			x.lengths = slices.Insert(x.lengths, i, prefix.Bits())
		}
	} else {
		rules = entry(&x.names, strings.TrimPrefix(rule.host.Name, "*"))
	}
	if !rule.scope.Narrow() {
		rules.whole = insertByRank(rules.whole, rule)
		return
	}
	rules.narrow = insertByRank(rules.narrow, rule)
	if rules.byStem == nil {
		rules.byStem = map[string][]*compiledRule{}
	}
	for _, stem := range rule.scope.Stems() {
		rules.byStem[stem] = insertByRank(rules.byStem[stem], rule)
		rules.longStem = max(rules.longStem, len(stem))
	}
}

// entry returns the value at key, and makes the map and the value if need be.
func entry[K comparable, V any](m *map[K]*V, key K) *V {
	if *m == nil {
		*m = map[K]*V{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(V)
	}
	return (*m)[key]
}

func insertByRank(rules []*compiledRule, rule *compiledRule) []*compiledRule {
	i := len(rules)
	for i > 0 && rules[i-1].rank() < rule.rank() {
		i--
	}
	return slices.Insert(rules, i, rule)
}

// of yields the rules of each pattern that matches host, the closest first.
func (x *ruleIndex) of(host match.Host) iter.Seq[*hostRules] {
	return func(yield func(*hostRules) bool) {
		offer := func(rules *hostRules) bool { return rules == nil || yield(rules) }
		if host.Addr.IsValid() {
			for _, bits := range slices.Backward(x.lengths) {
				if prefix, err := host.Addr.Prefix(bits); err == nil && !offer(x.prefixes[prefix]) {
					return
				}
			}
		} else {
			for i := range len(host.Name) {
				if (i == 0 || host.Name[i] == '.') && !offer(x.names[host.Name[i:]]) {
					return
				}
			}
		}
		offer(x.names[""])
	}
}

// scopeTest is match.Scope.Permits or Forbids.
type scopeTest func(match.Scope, string, match.Path) bool

// find returns the best rule for t. With no test or no method, only rules for
// whole connections count.
func (x *ruleIndex) find(t target, now time.Time, test scopeTest) *compiledRule {
	for rules := range x.of(t.host) {
		best := firstApplying(rules.whole, t.port, now)
		if test != nil && t.method != "" && len(rules.narrow) > 0 {
			best = higherRanked(best, rules.findNarrow(t, now, test))
		}
		if best != nil {
			return best
		}
	}
	return nil
}

func (h *hostRules) findNarrow(t target, now time.Time, test scopeTest) *compiledRule {
	first := func(rules []*compiledRule) *compiledRule {
		for _, rule := range rules {
			if rule.applies(t.port, now) && test(rule.scope, t.method, t.path) {
				return rule
			}
		}
		return nil
	}
	if t.path.Ambiguous {
		return first(h.narrow)
	}
	var best *compiledRule
	folded := strings.ToLower(t.path.Clean)
	for end := min(len(folded), h.longStem); end >= 0; end-- {
		if end == len(folded) || folded[end] == '/' {
			best = higherRanked(best, first(h.byStem[folded[:end]]))
		}
	}
	return best
}

func higherRanked(a, b *compiledRule) *compiledRule {
	if a == nil || b != nil && b.rank() > a.rank() {
		return b
	}
	return a
}

func firstApplying(rules []*compiledRule, port int, now time.Time) *compiledRule {
	for _, rule := range rules {
		if rule.applies(port, now) {
			return rule
		}
	}
	return nil
}

// firstNarrow returns the best-ranked method or path rule for t's host and port.
func (x *ruleIndex) firstNarrow(t target, now time.Time) *compiledRule {
	var best *compiledRule
	for rules := range x.of(t.host) {
		best = higherRanked(best, firstApplying(rules.narrow, t.port, now))
	}
	return best
}

// missReason says how near t came to a rule.
func (x *ruleIndex) missReason(t target, now time.Time) Reason {
	if x.firstNarrow(t, now) != nil {
		return ReasonRequest
	}
	live := func(rule *compiledRule) bool { return rule.live(now) }
	for rules := range x.of(t.host) {
		if slices.ContainsFunc(rules.whole, live) || slices.ContainsFunc(rules.narrow, live) {
			return ReasonPort
		}
	}
	return ReasonUnlisted
}

// routeOf returns how t is reached under rule. One that only has a host passed
// unread leaves that to the rules that allowed the host before.
func (x *ruleIndex) routeOf(rule *compiledRule, t target, now time.Time) route {
	if !rule.unread || rule.route != (route{}) {
		return rule.route
	}
	for rules := range x.of(t.host) {
		for _, other := range rules.whole {
			if other.applies(t.port, now) && (!other.unread || other.route != route{}) {
				return other.route
			}
		}
	}
	return route{}
}
