package project

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/store"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// trustedFiles has, by a project's real path, the cohort.toml that it runs from.
const trustedFiles store.Table[config.Manifest] = "trust"

// ErrUntrusted marks a refusal to start from a cohort.toml that waits for consent.
var ErrUntrusted = errors.New("has not been accepted")

// TrustRequest is a cohort.toml that waits for the user's consent.
type TrustRequest struct {
	Project string `json:"project"`
	// Digest names the bytes that Changes describes, so that consent cannot
	// land on a file that was edited in the meantime.
	Digest  string          `json:"digest"`
	Changes []config.Change `json:"changes"`
}

// proposal is a cohort.toml that asks for more than the trusted one.
type proposal struct {
	manifest config.Manifest
	request  TrustRequest
}

func (p *Project) untrusted() error {
	return problem.New("%s %w", p.file(), ErrUntrusted).Hint("Run `cohort trust` on its folder to see what it asks for")
}

// AwaitsConsent reports whether the project's file asks for more than was accepted.
func (p *Project) AwaitsConsent() bool {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	return p.proposed != nil
}

// Question returns what a deck should ask the user, or nil.
func (p *Project) Question() *TrustRequest {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	if p.proposed == nil || p.declined {
		return nil
	}
	return &p.proposed.request
}

// Decline stops asking about a project's file, until it changes or one of the
// project's sandboxes is started. They keep to what was accepted before.
func (ps *Projects) Decline(dir string) {
	if p := ps.known(dir); p != nil {
		ps.edit(func() { p.declined = true })
	}
}

// AskAgain takes back Decline.
func (p *Project) AskAgain() { p.all.edit(func() { p.declined = false }) }

// CheckTrust says whether a sandbox may start. One that has a disk can run from
// the file as it was last accepted; a new one is made from the file as it is.
func (p *Project) CheckTrust(ctx context.Context, isNew bool) error {
	err := p.ReadFiles(ctx)
	p.all.edit(func() {
		if p.accepted && !isNew {
			err = nil
		} else if p.proposed != nil {
			p.declined, err = false, p.untrusted()
		}
	})
	return err
}

// Review returns what a project's cohort.toml asks for beyond what the user has
// accepted, or nil. With relearn, its presets' hosts are looked up afresh.
func (ps *Projects) Review(ctx context.Context, dir string, relearn bool) (*TrustRequest, error) {
	p, err := ps.Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	if relearn {
		manifest, err := config.Load(ctx, p.Dir, config.Manifest{}, ps.Registries)
		if err != nil {
			return nil, err
		}
		if err := p.propose(manifest); err != nil {
			return nil, err
		}
	}
	if p.proposed == nil {
		return nil, nil
	}
	return &p.proposed.request, nil
}

// Trust accepts the cohort.toml that a TrustRequest described. It returns warnings,
// such as of secrets that stay pinned to other hosts than the file names.
func (ps *Projects) Trust(dir, digest string) (warnings []string, err error) {
	changed := problem.New("the cohort.toml in %s has changed since you saw it", dir).Hint("Look at it again")
	p := ps.known(dir)
	if p == nil {
		return nil, changed
	}
	p.reviewing.Lock()
	defer p.reviewing.Unlock()
	if p.accepted && p.trusted.Digest() == digest {
		return nil, nil
	}
	if p.proposed == nil || p.proposed.request.Digest != digest {
		return nil, changed
	}
	settings := p.Proposed()
	if warnings, err = ps.pin(settings.Credentials); err != nil {
		return nil, err
	}
	if err := p.accept(p.proposed.manifest); err != nil {
		return nil, err
	}
	return slices.Concat(warnings, settings.Warnings, settings.Withheld), p.keepGuards(false)
}

// pin is lease.Broker.Pin. The key of an agent or a provider is for that one's hosts, whichever project names it first.
func (ps *Projects) pin(credentials []lease.Credential) (warnings []string, err error) {
	meant := agent.SecretHosts(ps.Home.Config)
	var keys []lease.Credential
	for _, c := range credentials {
		if c.Hosts = meant[c.Secret]; c.Hosts != nil {
			keys = append(keys, c)
		}
	}
	if _, err := ps.Leases.Pin(keys); err != nil {
		return nil, err
	}
	return ps.Leases.Pin(credentials)
}

// TrustInDeck is Trust, with the warnings shown as notices.
func (ps *Projects) TrustInDeck(dir, digest string) error {
	warnings, err := ps.Trust(dir, digest)
	for _, warning := range warnings {
		ps.Events.Notify(events.Notice{Text: warning, Problem: true})
	}
	return err
}

// The methods from here on need p.reviewing to be held.

// propose applies a manifest that needs no consent, and else holds it for the user.
func (p *Project) propose(manifest config.Manifest) error {
	if err := manifest.CheckHostPaths(p.Dir, p.trusted); err != nil {
		p.all.edit(func() { p.proposed = nil })
		return err
	}
	changes := config.Changes(p.trusted, manifest)
	if len(changes) == 0 {
		return p.accept(manifest)
	}
	if config.AppliesUnasked(changes) {
		changes = append(p.uncovered(manifest), changes...)
	}
	if config.AppliesUnasked(changes) {
		return errors.Join(p.keepGuards(true), p.accept(manifest))
	}
	if p.proposed == nil || p.proposed.request.Digest != manifest.Digest() {
		request := TrustRequest{Project: p.Dir, Digest: manifest.Digest(), Changes: p.withAgentChanges(changes, manifest)}
		p.all.edit(func() { p.proposed, p.declined = &proposal{manifest, request}, false })
	}
	return nil
}

// accept makes a manifest the one that the project runs from.
func (p *Project) accept(manifest config.Manifest) error {
	ps := p.all
	if !p.accepted || p.trusted.Digest() != manifest.Digest() {
		if err := ps.DB.Update(func(tx *store.Tx) error { return trustedFiles.Put(tx, p.Dir, manifest) }); err != nil {
			return problem.New("cannot store %s: %w", p.file(), err).Hint("Check that there is room in %s", ps.Home.State)
		}
		ps.edit(func() { p.trusted, p.accepted = manifest, true })
		ps.Sandboxes.Reapply(p)
	}
	ps.edit(func() { p.proposed = nil })
	ps.Sandboxes.StartUntrusted(p)
	return nil
}

// uncovered lists what the project's sandboxes, and any new one, would gain from
// the user's file or their agents through a manifest that only takes away.
func (p *Project) uncovered(proposed config.Manifest) (changes []config.Change) {
	for _, record := range append(p.all.Sandboxes.Records(p), store.Sandbox{}) {
		before, after := p.SettingsFor(record), p.withAgent(p.merge(proposed), record)
		changes = append(changes, config.Uncovered(before.Settings, after.Settings)...)
	}
	slices.SortFunc(changes, func(a, b config.Change) int { return cmp.Compare(a.Text, b.Text) })
	return slices.Compact(changes)
}

// keepGuards is lease.Broker.KeepGuards for the project's sandboxes.
func (p *Project) keepGuards(keep bool) (err error) {
	for _, record := range p.all.Sandboxes.Records(p) {
		err = errors.Join(err, p.all.Leases.KeepGuards(record.Name, keep))
	}
	return err
}

// withAgentChanges adds to a file's changes what the agent that it now names would get.
func (p *Project) withAgentChanges(changes []config.Change, proposed config.Manifest) []config.Change {
	profile, _ := p.all.LoadAgent(proposed.Agent(), store.Sandbox{}) // One that cannot be read gets nothing.
	if profile == nil || p.trusted.Agent() == proposed.Agent() {
		return changes
	}
	afterGravest := slices.IndexFunc(changes, func(c config.Change) bool { return !c.HostAccess })
	return slices.Insert(changes, max(afterGravest, 0), profile.Changes(profile.Name())...)
}
