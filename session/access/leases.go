package access

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"cohort/session/sandbox"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// SetCredentials implements sandbox.Access.
func (a *Access) SetCredentials(sb *sandbox.Sandbox) (added []string, err error) {
	s := a.of(sb)
	s.leasing.Lock()
	defer s.leasing.Unlock()
	if sb.Phase() == sandbox.PhaseRemoved {
		return nil, nil
	}
	settings, old := sb.Settings(), a.LeaseTokens(sb)
	tokens, err := a.Broker.SetCredentials(sb.Name, settings.Credentials)
	if err != nil {
		return nil, err
	}
	for variable := range tokens {
		// An agent's own key comes with the agent, which is always a new program.
		if _, had := old[variable]; !had && (settings.Profile == nil || variable != settings.Profile.Key().Env) {
			added = append(added, variable)
		}
	}
	s.tokens.Store(&tokens)
	return added, nil
}

// LeaseTokens implements sandbox.Access.
func (a *Access) LeaseTokens(sb *sandbox.Sandbox) map[string]string {
	if tokens := a.of(sb).tokens.Load(); tokens != nil {
		return *tokens
	}
	return nil
}

// AgentKey returns the lease of the key of a sandbox's agent, or the zero one if it needs none.
// It reports false while the settings have a key that has yet to be leased.
func (a *Access) AgentKey(sb *sandbox.Sandbox) (_ lease.Lease, settled bool) {
	s := a.of(sb)
	s.leasing.Lock() // Once a lease shows, this waits until its secret has been read and its token is known.
	defer s.leasing.Unlock()
	settings := sb.Settings()
	key := settings.Profile.Describe()
	if !slices.ContainsFunc(settings.Credentials, func(c lease.Credential) bool { return c.Secret == key.Secret && c.Env == key.Env }) {
		return lease.Lease{}, true
	}
	for _, l := range a.Broker.List() {
		if l.Sandbox == sb.Name && l.Secret == key.Secret && l.Env == key.Env {
			return l, true
		}
	}
	return lease.Lease{}, false
}

// Lapse implements sandbox.Access.
func (a *Access) Lapse(sb *sandbox.Sandbox) error { return a.Broker.Lapse(sb.Name) }

// SetSecret stores a secret's value. If hosts are given, it may go to those alone.
func (a *Access) SetSecret(ctx context.Context, name string, value []byte, hosts []string) (lease.SecretInfo, error) {
	if err := a.Projects.ReadUserFiles(ctx); err != nil {
		return lease.SecretInfo{}, err
	}
	if _, hasSource := a.Projects.User().Secrets[name]; hasSource && len(bytes.TrimSpace(value)) == 0 {
		return a.Broker.SetSecret(name, lease.Secret{}, hosts)
	}
	secret, err := lease.NewSecret(string(value))
	if err != nil {
		return lease.SecretInfo{}, err
	}
	return a.Broker.SetSecret(name, secret, hosts)
}

// Secrets lists the secrets, without their values.
func (a *Access) Secrets(ctx context.Context) ([]lease.SecretInfo, error) {
	if err := a.Projects.ReadUserFiles(ctx); err != nil {
		return nil, err
	}
	return a.Broker.Secrets()
}

// RemoveSecret deletes a secret's value, so that its leases stop working.
func (a *Access) RemoveSecret(name string) error { return a.Broker.RemoveSecret(name) }

// AllLeases has the sign-ins too, and nothing of a hidden sandbox's.
func (a *Access) AllLeases() []lease.Lease {
	leases, shown := a.Broker.List(), a.shownNames()
	return append(slices.DeleteFunc(leases, func(l lease.Lease) bool { return !shown[l.Sandbox] }), a.SignIns.AsLeases()...)
}

// Leases lists one sandbox's leases, or everyone's if name is empty.
func (a *Access) Leases(name string) ([]lease.Lease, error) {
	leases := a.AllLeases()
	if name == "" {
		return leases, nil
	}
	_, err := a.Sandboxes.Get(name)
	return slices.DeleteFunc(leases, func(l lease.Lease) bool { return l.Sandbox != name }), err
}

// Revoke ends a lease until it is renewed.
func (a *Access) Revoke(lease string) error { return cmp.Or(notALease(lease), a.Broker.Revoke(lease)) }

// Renew ends a lease's revocation and starts a new term.
func (a *Access) Renew(lease string) error { return cmp.Or(notALease(lease), a.Broker.Renew(lease)) }

// notALease refuses the ID of a sign-in, over which the gateway has no say.
func notALease(id string) error {
	if name, ok := strings.CutPrefix(id, lease.SignInPrefix); ok {
		return problem.New("that credential lives in the sandbox, so it has no lease to revoke or renew").Hint("`cohort agent sign-out %s` deletes it there. Only its issuer can revoke a copy", name)
	}
	return nil
}
