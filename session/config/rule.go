package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"cohort/session/config/preset"
	"cohort/vm/egress"
	"cohort/vm/egress/match"
)

// checkRule tries one key at a time, so that an error has that key's line.
func (p Project) checkRule(key string, r Rule) error {
	if strings.Contains(r.Host+r.Via, "@") {
		return p.file.Errorf(key+".host", "the rule has a user or a password in it").Hint("Write the host alone, and add a [[credential]] to sign in.")
	}
	for _, part := range []struct {
		key  string
		rule egress.Rule
	}{
		{".host", egress.Rule{Host: r.Host}},
		{".ports", egress.Rule{Host: "*", Ports: r.Ports}},
		{".methods", egress.Rule{Host: "*", Methods: r.Methods}},
		{".paths", egress.Rule{Host: "*", Paths: r.Paths}},
		{".refs", egress.Rule{Host: "*", Refs: r.Refs}},
		{".tools", egress.Rule{Host: "*", Tools: r.Tools}},
		{".repositories", egress.Rule{Host: "*", Repositories: r.Repositories}},
		{".via", egress.Rule{Host: "*", Via: r.Via}},
		{".inspect", r.egress("")},
	} {
		if err := part.rule.Validate(); err != nil {
			return p.file.Errorf(key+part.key, "%.600w", err)
		}
	}
	return p.checkNotEmpty(key, "ports", "methods", "paths", "refs", "tools", "repositories")
}

func (p Project) checkDeny(key string, r Rule) error {
	for _, name := range []string{"via", "private", "inspect"} {
		if p.file.Has(key + "." + name) {
			return p.file.Errorf(key+"."+name, "a deny has no use for %s", name).Hint("Remove the line, or make this an [[egress.allow]].")
		}
	}
	return p.checkRule(key, r)
}

// checkNotEmpty refuses an empty list, which reads as "none" and would act as "any".
func (p Project) checkNotEmpty(table string, lists ...string) error {
	for _, name := range lists {
		if key := table + "." + name; p.file.Has(key) && !p.file.Has(key+".0") {
			return p.file.Errorf(key, "%s is an empty list", name).Hint("List at least one, or remove the line for the default.")
		}
	}
	return nil
}

func (r Rule) egress(source string) egress.Rule {
	return canonical(egress.Rule{
		Host: r.Host, Ports: r.Ports, Methods: r.Methods, Paths: r.Paths, Via: r.Via, Private: r.Private, Source: source,
		Refs: asSet(r.Refs), Tools: asSet(r.Tools), Repositories: asSet(r.Repositories), Unread: r.Inspect != nil && !*r.Inspect,
	})
}

// rules returns p's rules with those of its presets. Where two allows tie, the
// gateway takes the first, so they are sorted: moving one must change nothing.
func (p Project) rules(presets preset.Set) egress.Rules {
	var rules egress.Rules
	for i, rule := range p.Egress.Allow {
		rules.Allow = append(rules.Allow, rule.egress(p.where("egress.allow", i)))
	}
	slices.SortStableFunc(rules.Allow, func(a, b egress.Rule) int { return strings.Compare(a.Via, b.Via) })
	for _, name := range p.presets() {
		for _, rule := range presets[name].Allow {
			rule.Source = "preset " + name
			rules.Allow = append(rules.Allow, canonical(rule))
		}
	}
	for i, rule := range p.Egress.Deny {
		rules.Deny = append(rules.Deny, rule.egress(p.where("egress.deny", i)))
	}
	return rules
}

// canonical gives all the spellings of a rule one form.
func canonical(r egress.Rule) egress.Rule {
	r.Host, r.Ports, r.Methods, r.Paths = canonicalHost(r.Host), asSet(r.Ports), canonicalMethods(r.Methods), asSet(r.Paths)
	return r
}

// canonicalHost also turns a look-alike of a known name into visible punycode.
func canonicalHost(host string) string {
	if pattern, err := match.ParseHostPattern(host); err == nil {
		return pattern.String()
	}
	return host
}

func canonicalMethods(methods []string) []string { return asSet(mapped(methods, strings.ToUpper)) }

// ruleIdentity is equal for two canonical rules only if they act alike.
func ruleIdentity(r egress.Rule) string {
	r.Source = ""
	return identity(r)
}

// reachesHost reports whether an allow can lead to the host or its private network.
func reachesHost(r egress.Rule) bool {
	if r.Via != "" || r.Private {
		return true
	}
	addr, err := netip.ParseAddr(strings.Split(r.Host, "/")[0])
	return err == nil && preset.IsPrivate(addr)
}

// asSet returns items sorted and without repeats; nil if there are none.
func asSet[T cmp.Ordered](items []T) []T { return slices.Compact(slices.Sorted(slices.Values(items))) }

func mapped[T, U any](items []T, f func(T) U) []U {
	var results []U
	for _, item := range items {
		results = append(results, f(item))
	}
	return results
}
