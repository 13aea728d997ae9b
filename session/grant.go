package session

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

// grants is what a sandbox may do, as the config files stand. It is guarded by m.mu.
type grants struct {
	settings config.Settings
	agent    *agent.Profile // nil if it has none
	policy   *egress.Policy // nil until the first grant
	// trial has rules of Cohort's own, for as long as it tests the sandbox.
	trial   egress.Rules
	staging *staging // nil unless the sandbox is a Trial
	cutOff  bool
	gateway *egress.Gateway // the latest, which may be closed
	tokens  map[string]string

	leasing sync.Mutex // makes the broker hear of credentials in order
}

func (m *Manager) merge(dir string, manifest config.Manifest) config.Settings {
	m.mu.Lock()
	user, grants := m.user, m.grants
	m.mu.Unlock()
	return config.Merge(user, grants, dir, manifest, time.Now())
}

func (m *Manager) trustedSettings(p *project) config.Settings {
	m.mu.Lock()
	trusted := p.trusted
	m.mu.Unlock()
	return m.merge(p.dir, trusted)
}

func (m *Manager) settings(sb *sandbox) config.Settings {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sb.settings
}

// grantNetwork gives a sandbox today's policy, and closes what that forbids.
func (m *Manager) grantNetwork(sb *sandbox) error {
	m.ruling.Lock()
	defer m.ruling.Unlock()
	settings, profile := m.sandboxSettings(sb)
	m.mu.Lock()
	rules := egress.Rules{
		Allow: slices.Concat(sb.trial.Allow, settings.Rules.Allow),
		Deny:  slices.Concat(sb.trial.Deny, settings.Rules.Deny),
		Ask:   settings.Rules.Ask,
	}
	m.mu.Unlock()
	policy, err := egress.Compile(rules)
	if err == nil {
		err = m.leases.SetSignInHosts(sb.name, profile.GuardedHosts())
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	sb.settings, sb.agent, sb.policy = settings, profile, policy
	gateway := sb.gateway
	m.mu.Unlock()
	if gateway != nil {
		gateway.SetPolicy(policy)
	}
	return nil
}

// grantCredentials can wait for a keyring or a command, so it comes second.
func (m *Manager) grantCredentials(sb *sandbox) (added []string, err error) {
	sb.leasing.Lock()
	defer sb.leasing.Unlock()
	m.mu.Lock()
	credentials, removed := sb.settings.Credentials, sb.removed
	m.mu.Unlock()
	if removed {
		return nil, nil
	}
	tokens, err := m.leases.SetCredentials(sb.name, credentials)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for variable := range tokens {
		// An agent's own key comes with the agent, which is always a new program.
		if _, had := sb.tokens[variable]; !had && (sb.agent == nil || variable != sb.agent.Key().Env) {
			added = append(added, variable)
		}
	}
	sb.tokens = tokens
	return added, nil
}

// regrant applies changed files to sandboxes, with no restart. Those that have
// not started under this daemon get theirs when they do.
func (m *Manager) regrant(sandboxes []*sandbox) {
	before := map[*sandbox]config.Settings{}
	m.mu.Lock()
	for _, sb := range sandboxes {
		if sb.policy != nil {
			before[sb] = sb.settings
		}
	}
	m.mu.Unlock()
	for sb := range before {
		m.Events.Report(sb.name, m.grantNetwork(sb))
	}
	for sb, old := range before {
		added, err := m.grantCredentials(sb)
		m.Events.Report(sb.name, err)
		// This closes the tunnels to hosts that now have a credential.
		m.Events.Report(sb.name, m.grantNetwork(sb))
		for _, variable := range added {
			m.Events.Notify(events.Notice{Sandbox: sb.name, Text: fmt.Sprintf("$%s is set in new panes. Programs that already run keep their environment", variable)})
		}
		m.forwardPorts(sb)
		m.catchUpWithSettings(sb, old)
	}
}

// catchUpWithSettings does, or tells of, what a running sandbox's new settings need.
func (m *Manager) catchUpWithSettings(sb *sandbox, old config.Settings) {
	m.mu.Lock()
	now, running, isolation := sb.settings, sb.conn != nil && sb.conn.ready, sb.record.Isolation
	if running {
		sb.conn.pair.Reconsider()
	}
	if running && setUpDigest(now) != setUpDigest(old) {
		m.inBackground(sb, func(op *operation) {
			if sb.conn != nil {
				m.Events.Report(sb.name, op.abortably(m.ctx, op.catchUpSetUp))
			}
		})
	}
	if running && now.Backend != old.Backend {
		m.inBackground(sb, func(op *operation) { m.Events.Report(sb.name, op.followBackendSetting(m.ctx)) })
	}
	if running && now.Agent != old.Agent {
		m.inBackground(sb, func(op *operation) {
			if sb.conn != nil {
				m.Events.Report(sb.name, op.abortably(m.ctx, op.equip))
			}
		})
	}
	m.mu.Unlock()
	if running && now.Resources != old.Resources {
		m.Events.Notify(events.Notice{Sandbox: sb.name, Text: "Its new size applies once it has been stopped and started"})
	}
	if running && !slices.Equal(now.Mounts, old.Mounts) {
		m.Events.Notify(events.Notice{Sandbox: sb.name, Text: "Its mounts change once it has been stopped and started"})
	}
	if running && now.MinTier != old.MinTier && !isolation.Meets(now.MinTier) {
		m.Events.Report(sb.name, problem.New("it runs at %s, which is now below min_tier = %d", isolation, now.MinTier).Hint("Once stopped, it will not start again at that tier"))
	}
}

// environment is what every program in a sandbox starts with.
func (m *Manager) environment(sb *sandbox) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var env []string
	for _, variables := range []map[string]string{config.WithGitDefaults(sb.settings.Env, sb.gitIdentity), sb.tokens} {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			env = append(env, name+"="+variables[name])
		}
	}
	return env
}
