package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/session/config"
	"cohort/store"
	"cohort/vm/egress"
)

func (m *Manager) authorityFile(id string) string {
	return filepath.Join(m.home.Keys(), "authority-"+id+".pem")
}

// newGateway makes the gateway for a sandbox's next connection. From here on it
// hears of every change to the policy.
func (m *Manager) newGateway(sb *sandbox) (*egress.Gateway, *egress.Authority, error) {
	m.keying.Lock()
	authority, err := egress.OpenAuthority(m.authorityFile(sb.record.Authority))
	m.keying.Unlock()
	network, networkErr := m.stagingOf(sb).network()
	if err := errors.Join(err, networkErr); err != nil {
		return nil, nil, err
	}
	m.ruling.Lock()
	defer m.ruling.Unlock()
	// Nothing changes these while m.ruling is held.
	gateway := egress.NewGateway(egress.Config{
		Sandbox: sb.name, Policy: sb.policy, Authority: authority, Leases: m.leases, Log: m.log, Approvals: m.desk, Network: network,
		Reply: sb.meter.Reply, CheckSignIn: func() { m.adoptSignIn(sb) },
	})
	gateway.SetCutOff(sb.cutOff)
	m.edit(func() { sb.gateway = gateway })
	return gateway, authority, nil
}

// collectAuthorities deletes the keys that no sandbox trusts any more.
func (m *Manager) collectAuthorities() error {
	m.keying.Lock()
	defer m.keying.Unlock()
	entries, err := os.ReadDir(m.home.Keys())
	for _, entry := range entries {
		path := filepath.Join(m.home.Keys(), entry.Name())
		isAuthority, _ := filepath.Match(filepath.Base(m.authorityFile("*")), entry.Name())
		if isAuthority && len(m.sandboxesWhere(func(sb *sandbox) bool { return m.authorityFile(sb.record.Authority) == path })) == 0 {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// forgetName keeps a later sandbox of the same name from inheriting anything.
func (m *Manager) forgetName(name string) error {
	return errors.Join(m.leases.Remove(name), m.log.Remove(name), m.recordings.Forget(name), os.RemoveAll(m.undoFolder(name)),
		m.db.Update(func(tx *store.Tx) error { return store.CutOff.Delete(tx, name) }))
}

// CutOff closes all of a sandbox's connections and refuses new ones, or ends that.
func (m *Manager) CutOff(name string, on bool) error {
	sb, err := m.sandbox(name)
	if err != nil {
		return err
	}
	m.ruling.Lock()
	defer m.ruling.Unlock()
	var gateway *egress.Gateway
	m.edit(func() { sb.cutOff, gateway = on, sb.gateway })
	if gateway != nil {
		gateway.SetCutOff(on)
	}
	return m.db.Update(func(tx *store.Tx) error {
		if on {
			return store.CutOff.Put(tx, name, name)
		}
		return store.CutOff.Delete(tx, name)
	})
}

// Grant adds a rule of the user's own, and settles the questions that it covers.
func (m *Manager) Grant(g Grant) error {
	sb, err := m.sandbox(g.Sandbox)
	if err != nil {
		return err
	}
	grant := config.Grant{Verdict: egress.Allow, Host: g.Host, Port: g.Port, Tool: g.Tool}
	if g.Unread {
		grant.Inspect = new(false)
	}
	if g.Deny {
		grant.Verdict = egress.Deny
	}
	if !g.AllProjects {
		grant.Project = sb.project.dir
	}
	if g.For > 0 {
		grant.Expires = time.Now().Add(g.For)
	}
	file := &m.userFiles.grants
	file.Lock()
	defer file.Unlock()
	grants, err := config.AddGrant(m.home.Config, grant, time.Now())
	if err != nil {
		return err
	}
	file.applied = nil
	m.edit(func() { m.grants = grants })
	for _, sb := range m.sandboxesWhere(func(sb *sandbox) bool { return sb.policy != nil }) {
		err = errors.Join(err, m.grantNetwork(sb))
	}
	return err
}

// Check says what the gateway would decide about a URL. It sends nothing.
func (m *Manager) Check(ctx context.Context, name, method, url string) (egress.Decision, error) {
	sb, err := m.sandbox(name)
	if err != nil {
		return egress.Decision{}, err
	}
	_ = m.readFiles(ctx, sb.project) // A bad file leaves the last good policy, as it does for the gateway.
	settings, _ := m.sandboxSettings(sb)
	policy, err := egress.Compile(settings.Rules)
	if err != nil {
		return egress.Decision{}, err
	}
	decision, err := policy.Check(name, method, url, time.Now())
	m.mu.Lock()
	defer m.mu.Unlock()
	if sb.cutOff {
		decision.Verdict, decision.Reason, decision.Rule, decision.Detail = egress.Deny, egress.ReasonCutOff, "", ""
	}
	return decision, err
}

// Answer allows what a question holds, this once, or denies it.
func (m *Manager) Answer(question int, allow bool) error { return m.desk.Answer(question, allow) }

// Decisions returns the latest decisions of all sandboxes, oldest first, with repeats folded.
func (m *Manager) Decisions() []egress.Decision {
	recent := m.log.Recent()
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(recent, func(d egress.Decision) bool { return m.isQuiet(d.Sandbox) })
}

// ReadLog gives emit a sandbox's decisions, oldest first. With follow it goes on until ctx ends.
func (m *Manager) ReadLog(ctx context.Context, name string, follow bool, emit func(egress.Decision) error) error {
	if _, err := m.sandbox(name); err != nil {
		return err
	}
	if follow {
		return m.log.Follow(ctx, name, emit)
	}
	history, err := m.log.History(name)
	for _, decision := range history {
		if err := emit(decision); err != nil {
			return err
		}
	}
	return err
}
