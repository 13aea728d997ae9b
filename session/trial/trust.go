package trial

import (
	"context"
	"path/filepath"
	"slices"

	"cohort/store"
)

// trustedScenarios has, by a scenario's path, a digest of what the user accepted.
const trustedScenarios store.Table[string] = "scenario-trust"

// EmptyProject is the folder of the sandboxes that start with no files.
func (ts *Trials) EmptyProject() string { return filepath.Join(ts.Home.State, "scenario") }

// SecretsOf names the secrets that a new sandbox of a trusted project would be
// lent, or with no dir one of an empty project. withAgent adds its own agent's.
func (ts *Trials) SecretsOf(ctx context.Context, dir string, withAgent bool) (names []string, err error) {
	p, err := ts.project(ctx, Options{Dir: dir, Files: ts.EmptyProject()})
	if err != nil {
		return nil, err
	}
	settings := p.Trusted()
	profile, err := ts.Projects.LoadAgent(settings.Agent, store.Sandbox{})
	if profile != nil && withAgent {
		settings = settings.With(profile.Name(), profile.Needs)
	}
	for _, credential := range settings.Credentials {
		names = append(names, credential.Secret)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// TrustsScenario reports whether digest is what was last accepted for a file.
func (ts *Trials) TrustsScenario(path, digest string) (trusted bool, err error) {
	err = ts.DB.View(func(tx *store.Tx) error {
		accepted, found, err := trustedScenarios.Get(tx, path)
		trusted = found && accepted == digest
		return err
	})
	return trusted, err
}

// TrustScenario remembers the user's yes.
func (ts *Trials) TrustScenario(path, digest string) error {
	return ts.DB.Update(func(tx *store.Tx) error { return trustedScenarios.Put(tx, path, digest) })
}
