package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"cohort/session/config/tomlfile"
	"cohort/vm/egress"
	"cohort/vm/egress/match"
)

// Needs is what an agent's profile adds to a sandbox's Settings.
type Needs struct {
	Allow       []Rule            `toml:"allow"`
	Credentials []Credential      `toml:"credential"`
	Env         map[string]string `toml:"env" text:"raw"`

	// Only the user's choice of a provider sets the rest. Chosen has variables that go
	// before those of any file. With it, so does the variable of the first credential.
	Chosen map[string]string
	// SendIn and PlainVia are as in lease.Credential, for that credential's secret, and Models as in egress.Rules.
	SendIn, PlainVia string
	Models           []Rule
}

// CheckUnder holds what was decoded from a table of file to the rules of a cohort.toml.
func (n Needs) CheckUnder(file *tomlfile.File, table string) error {
	p := Project{Credentials: n.Credentials, Env: n.Env, file: file}
	return cmp.Or(each(tomlfile.Key(table, "allow"), n.Allow, p.checkRule), p.checkCredentials(), p.checkEnv())
}

// Changes lists what a project gains by naming the agent.
func (n Needs) Changes(agent string) []Change {
	var d diff
	for _, r := range n.Allow {
		rule := r.egress("")
		d.add(allowing(rule), "allow %s (agent %s)", describeRule(rule), agent)
	}
	for _, c := range n.Credentials {
		d.addCredential(c.lease(), " (agent "+agent+")")
	}
	return d
}

// With returns s with what an agent needs. What the files say goes first: a host
// that they route with via is reached in no other way, and their variables stay.
func (s Settings) With(agent string, n Needs) Settings {
	written, taken := s.Rules.Allow, map[string]bool{}
	s.Rules.Allow, s.Credentials, s.Env = slices.Clone(written), slices.Clone(s.Credentials), maps.Clone(s.Env)
	for _, r := range n.Allow {
		if !slices.ContainsFunc(written, func(other egress.Rule) bool { return other.Via != "" && covers(other.Host, r.Host) }) {
			s.Rules.Allow = append(s.Rules.Allow, r.egress("agent "+agent))
		}
	}
	s.Rules.Models = mapped(n.Models, func(r Rule) egress.Rule { return r.egress("") })
	if n.Chosen != nil {
		s.makeWayFor(n, agent)
	}
	for name := range s.Env {
		taken[name] = true
	}
	for _, c := range s.Credentials {
		taken[c.Env] = true
	}
	for _, c := range mapped(n.Credentials, Credential.lease) {
		if c.Env == n.Credentials[0].Env {
			c.SendIn, c.PlainVia = n.SendIn, n.PlainVia
		}
		if !taken[c.Env] {
			s.Credentials = append(s.Credentials, c)
		}
	}
	for name, value := range n.Env {
		if !taken[name] {
			s.Env[name] = value
		}
	}
	return s
}

// makeWayFor keeps any file from undoing the user's choice of a provider. A credential
// that had one of its variables gets another, as it must go on guarding its hosts.
func (s *Settings) makeWayFor(n Needs, agent string) {
	key := n.Credentials[0].Env
	delete(s.Env, key)
	maps.Copy(s.Env, n.Chosen)
	for i, c := range s.Credentials {
		if _, chosen := n.Chosen[c.Env]; chosen || c.Env == key {
			s.Credentials[i].Env = "COHORT_" + c.Env
			s.Withheld = append(slices.Clip(s.Withheld), fmt.Sprintf("The token for the secret %q is in $COHORT_%s, as the provider of %s needs $%[2]s", c.Secret, c.Env, agent))
		}
	}
}

// HostsLentThrough lists the hosts of the credentials whose token is in one of some variables.
func (s Settings) HostsLentThrough(variables []string) (hosts []string) {
	for _, c := range s.Credentials {
		if slices.Contains(variables, c.Env) {
			hosts = append(hosts, c.Hosts...)
		}
	}
	return hosts
}

func covers(wide, narrow string) bool {
	outer, outerErr := match.ParseHostPattern(wide)
	inner, innerErr := match.ParseHostPattern(narrow)
	return outerErr == nil && innerErr == nil && outer.Covers(inner)
}

// Agent is the agent that the file names, if any.
func (m Manifest) Agent() string { return m.project.Agent }

// Agent is the agent that the file names, if any.
func (u User) Agent() string { return u.defaults.Agent }

// CheckAgent refuses a file whose agent is not among the known ones.
func (m Manifest) CheckAgent(known []string) error { return m.project.agentAmong(known) }

// CheckAgent refuses a file whose agent is not among the known ones.
func (u User) CheckAgent(known []string) error { return u.defaults.agentAmong(known) }

func (p Project) agentAmong(known []string) error {
	if p.Agent == "" {
		return nil
	}
	return p.file.OneOf("agent", "agent", p.Agent, known...)
}
