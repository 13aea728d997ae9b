package session

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"cohort/vm/lease"
)

// SetSecret stores a secret's value. If hosts are given, it may go to those alone.
func (m *Manager) SetSecret(ctx context.Context, name string, value []byte, hosts []string) (lease.SecretInfo, error) {
	if err := m.readUserFiles(ctx); err != nil {
		return lease.SecretInfo{}, err
	}
	m.mu.Lock()
	_, hasSource := m.user.Secrets[name]
	m.mu.Unlock()
	if hasSource && len(bytes.TrimSpace(value)) == 0 {
		return m.leases.SetSecret(name, lease.Secret{}, hosts)
	}
	secret, err := lease.NewSecret(string(value))
	if err != nil {
		return lease.SecretInfo{}, err
	}
	return m.leases.SetSecret(name, secret, hosts)
}

// Secrets lists the secrets, without their values.
func (m *Manager) Secrets(ctx context.Context) ([]lease.SecretInfo, error) {
	if err := m.readUserFiles(ctx); err != nil {
		return nil, err
	}
	return m.leases.Secrets()
}

// RemoveSecret deletes a secret's value, so that its leases stop working.
func (m *Manager) RemoveSecret(name string) error { return m.leases.RemoveSecret(name) }

// allLeases has the sign-ins too, and nothing of a quiet trial's.
func (m *Manager) allLeases() []lease.Lease {
	leases := m.leases.List()
	m.mu.Lock()
	defer m.mu.Unlock()
	return append(slices.DeleteFunc(leases, func(l lease.Lease) bool { return m.isQuiet(l.Sandbox) }), m.signIns()...)
}

// Leases lists one sandbox's leases, or everyone's if name is empty.
func (m *Manager) Leases(name string) ([]lease.Lease, error) {
	leases := m.allLeases()
	if name == "" {
		return leases, nil
	}
	_, err := m.sandbox(name)
	return slices.DeleteFunc(leases, func(l lease.Lease) bool { return l.Sandbox != name }), err
}

// Revoke ends a lease until it is renewed.
func (m *Manager) Revoke(lease string) error { return cmp.Or(notALease(lease), m.leases.Revoke(lease)) }

// Renew ends a lease's revocation and starts a new term.
func (m *Manager) Renew(lease string) error { return cmp.Or(notALease(lease), m.leases.Renew(lease)) }
