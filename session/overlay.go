package session

import (
	"crypto/x509"
	"errors"
	"maps"
	"slices"

	"cohort/session/config"
	"cohort/vm/egress"
	"cohort/vm/egress/match"
	"cohort/vm/lease"
)

// An Overlay is what one Trial gets beyond its project's settings. It lives in
// memory, and touches no trust, grant, secret or pin of the user's.
type Overlay struct {
	// Rules go before the project's. A deny still beats any allow, and nobody is asked.
	Rules       egress.Rules
	Credentials []DecoyCredential
	Env         map[string]string
}

// A DecoyCredential is a credential whose secret is made up. Its Secret is only a label.
type DecoyCredential struct {
	lease.Credential
	Value string
}

// staging is how a trial's sandbox differs from an ordinary one. It is replaced, never changed.
type staging struct {
	TrialOptions
	// decoys has the overlay's credentials, with the broker's names for their secrets.
	decoys []lease.Credential
}

// over returns settings as the trial has them. It may be called on nil.
func (s *staging) over(settings config.Settings) config.Settings {
	if s == nil {
		return settings
	}
	settings.Ports = nil // They are the original's.
	if s.Adjust != nil {
		s.Adjust(&settings)
	}
	rules := s.Overlay.Rules
	settings.Rules = egress.Rules{Allow: slices.Concat(rules.Allow, settings.Rules.Allow), Deny: slices.Concat(rules.Deny, settings.Rules.Deny)}
	settings.Credentials = slices.Concat(s.decoys, slices.DeleteFunc(slices.Clone(settings.Credentials), s.displaces))
	env := map[string]string{}
	maps.Copy(env, settings.Env)
	maps.Copy(env, s.Overlay.Env)
	settings.Env = env
	return settings
}

// displaces reports whether a credential of the user's must stay out: its
// variable is taken, or its secret could arrive at one of the overlay's servers.
func (s *staging) displaces(real lease.Credential) bool {
	_, taken := s.Overlay.Env[real.Env]
	return taken || slices.ContainsFunc(s.decoys, func(decoy lease.Credential) bool { return decoy.Env == real.Env }) ||
		slices.ContainsFunc(s.Overlay.Rules.Allow, func(rule egress.Rule) bool {
			return rule.Via != "" && slices.ContainsFunc(real.Hosts, func(host string) bool { return overlap(host, rule.Host) })
		})
}

func overlap(one, other string) bool {
	a, aErr := match.ParseHostPattern(one)
	b, bErr := match.ParseHostPattern(other)
	return aErr != nil || bErr != nil || a.Covers(b) || b.Covers(a)
}

// network returns the gateway's way out. It may be called on nil.
func (s *staging) network() (egress.Network, error) {
	if s == nil {
		return egress.Network{}, nil
	}
	network := s.Network
	if len(s.Roots) == 0 || network.Roots != nil {
		return network, nil
	}
	var err error
	if network.Roots, err = x509.SystemCertPool(); err == nil && !network.Roots.AppendCertsFromPEM(s.Roots) {
		err = errors.New("the trial's roots hold no certificate")
	}
	return network, err
}

// stagingOf returns nil for an ordinary sandbox.
func (m *Manager) stagingOf(sb *sandbox) *staging {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sb.staging
}

// isQuiet reports whether the panel leaves a sandbox out. The caller holds m.mu.
func (m *Manager) isQuiet(name string) bool {
	sb := m.sandboxes[name]
	return sb != nil && sb.staging != nil && sb.staging.Quiet
}

// filesOf returns the folder that a sandbox's workspace is a copy of.
func (m *Manager) filesOf(sb *sandbox) string {
	if s := m.stagingOf(sb); s != nil && s.Files != "" {
		return s.Files
	}
	return sb.project.dir
}
