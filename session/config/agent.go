package config

import (
	"cmp"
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
	for name := range s.Env {
		taken[name] = true
	}
	for _, c := range s.Credentials {
		taken[c.Env] = true
	}
	for _, c := range mapped(n.Credentials, Credential.lease) {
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
