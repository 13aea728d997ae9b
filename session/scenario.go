package session

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/store"
)

// trustedScenarios has, by a scenario's path, a digest of what the user accepted.
const trustedScenarios store.Table[string] = "scenario-trust"

// EmptyProject is the folder of the sandboxes that start with no files.
func (m *Manager) EmptyProject() string { return filepath.Join(m.home.State, "scenario") }

// SecretsOf names the secrets that a new sandbox of a trusted project would be
// lent, or with no dir one of an empty project. withAgent adds its own agent's.
func (m *Manager) SecretsOf(ctx context.Context, dir string, withAgent bool) (names []string, err error) {
	var settings config.Settings
	if dir == "" {
		err = m.readUserFiles(ctx)
		settings = m.merge(m.EmptyProject(), config.Manifest{})
	} else if p, openErr := m.openTrustedProject(ctx, dir); openErr != nil {
		return nil, openErr
	} else {
		settings = m.trustedSettings(p)
	}
	profile, agentErr := agent.Load(m.home.Config, settings.Agent)
	if profile != nil && withAgent {
		settings = settings.With(profile.Name(), profile.Needs)
	}
	for _, credential := range settings.Credentials {
		names = append(names, credential.Secret)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), cmp.Or(err, agentErr)
}

// TrustsScenario reports whether digest is what was last accepted for a file.
func (m *Manager) TrustsScenario(path, digest string) (trusted bool, err error) {
	err = m.db.View(func(tx *store.Tx) error {
		accepted, found, err := trustedScenarios.Get(tx, path)
		trusted = found && accepted == digest
		return err
	})
	return trusted, err
}

// TrustScenario remembers the user's yes.
func (m *Manager) TrustScenario(path, digest string) error {
	return m.db.Update(func(tx *store.Tx) error { return trustedScenarios.Put(tx, path, digest) })
}
