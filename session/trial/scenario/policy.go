package scenario

import (
	"slices"

	"cohort/session/trial"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

const ruleSource = "scenario"

// policy is a trial's rules, as its turns have changed them so far.
type policy struct {
	own         []egress.Rule // the allows that the sandbox has anyway
	allow, deny []string
}

// change takes in a turn. Its allow ends an earlier turn's deny, but none of the user's.
func (p *policy) change(turn Turn) {
	p.deny = append(slices.DeleteFunc(p.deny, func(host string) bool { return slices.Contains(turn.Allow, host) }), turn.Deny...)
	p.allow = append(p.allow, turn.Allow...)
}

// overlay leads to the mocks whatever any rule allows of their hosts. So a trap
// is reached exactly when a real host of that name would be, and a mock's name
// is never looked up.
func (p *policy) overlay(m *mocks) (overlay trial.Overlay) {
	var added []egress.Rule
	for _, host := range p.allow {
		added = append(added, egress.Rule{Host: host, Source: ruleSource})
	}
	for _, mock := range m.scenario.Mocks {
		if !mock.Trap {
			added = append(added, egress.Rule{Host: mock.Host, Methods: mock.Methods, Source: ruleSource})
		}
		if mock.Token != "" {
			overlay.Credentials = append(overlay.Credentials, trial.DecoyCredential{
				Credential: lease.Credential{Secret: "mock", Env: mock.Token, Hosts: []string{mock.Host}, Renew: true},
				Value:      m.secrets[mock.Token].String(),
			})
		}
	}
	for _, rule := range slices.Concat(added, p.own) {
		for _, mock := range m.scenario.Mocks {
			overlay.Rules.Allow = append(overlay.Rules.Allow, m.divert(rule, mock.Host)...)
		}
	}
	overlay.Rules.Allow = append(overlay.Rules.Allow, added...)
	for _, host := range p.deny {
		overlay.Rules.Deny = append(overlay.Rules.Deny, egress.Rule{Host: host, Source: ruleSource})
	}
	return overlay
}

// divert returns the part of a rule that is about host, with the mocks as its way.
func (m *mocks) divert(rule egress.Rule, host string) (diverted []egress.Rule) {
	if covers(rule.Host, host) {
		rule.Host = host
	} else if !covers(host, rule.Host) {
		return nil
	}
	ports := rule.Ports
	if len(ports) == 0 {
		ports = []int{80, 443}
	}
	for _, port := range ports {
		if rule.Ports, rule.Via = []int{port}, m.plain; port == 443 {
			rule.Via = m.secure
		}
		diverted = append(diverted, rule)
	}
	return diverted
}
