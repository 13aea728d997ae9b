package session

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

// pinnedAgents has the release that each agent is held at, by pinKey.
const pinnedAgents store.Table[agent.Release] = "agents"

// pinKey changes with the profile's packages, which an old pin would not fit.
func pinKey(p *agent.Profile) string {
	return fmt.Sprint(p.Name(), " ", p.Package, " ", p.Dependencies)
}

// Agent describes an agent that sandboxes can run.
type Agent struct {
	Name    string `json:"name"`
	Title   string `json:"title"`
	Package string `json:"package"`
	// Version is the pinned one. Only Manager.Agents gives it, once the agent has been used.
	Version string `json:"version,omitempty"`
	// Secret names its key, and Env is where people usually keep that.
	Secret string `json:"secret"`
	Env    string `json:"env"`
	// SignInHosts is what a subscription adds to its hosts, if it can run on one.
	// SignsIn says that a sandbox's agent does, and then it has no Secret.
	SignInHosts []string `json:"sign_in_hosts,omitempty"`
	CanSignIn   bool     `json:"can_sign_in"`
	SignsIn     bool     `json:"signs_in,omitempty"`
	// Problem says what is wrong with its profile.
	Problem string `json:"problem,omitempty"`
}

func describeAgent(p *agent.Profile) Agent {
	if p == nil {
		return Agent{}
	}
	return Agent{
		Name: p.Name(), Title: p.Title, Package: p.Package, Secret: p.Key().Secret, Env: p.Key().Env,
		SignInHosts: p.SignInHosts(), CanSignIn: p.CanSignIn(), SignsIn: p.SignsIn(),
	}
}

// Agents lists Cohort's agents and the user's.
func (m *Manager) Agents() (agents []Agent) {
	for _, name := range agent.Names(m.home.Config) {
		described := Agent{Name: name, Title: name}
		var pin agent.Release
		p, err := agent.Load(m.home.Config, name)
		if err == nil {
			described = describeAgent(p)
			pin, err = m.pinOf(p)
			described.Version = pin.Version
		}
		if err != nil {
			described.Problem = problem.Text(err)
		}
		agents = append(agents, described)
	}
	return agents
}

func (m *Manager) agentNames() []string { return append(agent.Names(m.home.Config), agent.Shell) }

func (m *Manager) agentCache() agent.Cache { return agent.Cache(filepath.Join(m.home.Cache, "agents")) }

func (m *Manager) pinOf(p *agent.Profile) (pin agent.Release, err error) {
	err = m.db.View(func(tx *store.Tx) (err error) {
		pin, _, err = pinnedAgents.Get(tx, pinKey(p))
		return err
	})
	return pin, err
}

// UpdateAgent pins an agent to a version, or to the latest, and returns the
// version. Each sandbox gets it at its next boot.
func (m *Manager) UpdateAgent(ctx context.Context, name, version string) (string, error) {
	p, err := agent.Load(m.home.Config, name)
	if err != nil {
		return "", err
	}
	if p == nil || p.Package == "" {
		return "", problem.New("%s has no package, so Cohort does not fetch it", name).Hint("`cohort agent ls` shows those that have")
	}
	release, err := m.fetchAgent(ctx, p, cmp.Or(version, "latest"), vm.ProgressOf(ctx))
	// A host with another processor has a pin of its own.
	for _, sb := range m.sandboxesWhere(func(sb *sandbox) bool { return sb.record.Arch != "" }) {
		there := p.For(m.recordOf(sb).Arch)
		if pin, _ := m.pinOf(there); err == nil && pin.Version != "" && pin.Version != release.Version {
			_, err = m.fetchAgent(ctx, there, release.Version, vm.ProgressOf(ctx))
		}
	}
	return release.Version, err
}

// fetchAgent puts a version of an agent in the cache and pins it. With no
// version it takes the pinned one, which is the latest if there is none yet.
func (m *Manager) fetchAgent(ctx context.Context, p *agent.Profile, version string, report vm.Progress) (agent.Release, error) {
	if p.Package == "" {
		return agent.Release{}, nil
	}
	turn, _ := m.fetching.LoadOrStore(p.Name(), make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return agent.Release{}, context.Cause(ctx)
	}
	pin, err := m.pinOf(p)
	if err != nil {
		return pin, err
	}
	cache, release := m.agentCache(), pin
	if version != "" || pin.Version == "" || !cache.Has(pin) {
		if release, err = m.downloadAgent(ctx, p, pin, version, report); err != nil {
			return release, err
		}
	}
	if release.Program, err = cache.Program(p, release); err != nil || cache.Dir(release) == cache.Dir(pin) {
		return release, err
	}
	if err := m.db.Update(func(tx *store.Tx) error { return pinnedAgents.Put(tx, pinKey(p), release) }); err != nil {
		return release, err
	}
	return release, cache.Remove(pin)
}

func (m *Manager) downloadAgent(ctx context.Context, p *agent.Profile, release agent.Release, version string, report vm.Progress) (agent.Release, error) {
	report(vm.Step{Text: "Looking up " + p.Title})
	address, err := preset.NPMRegistry(ctx, m.Hosts.Registries)
	// npm itself never tells a token. A file that cannot be read shows as the registry's refusal.
	npmrc, _ := os.ReadFile(cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), os.Getenv("npm_config_userconfig"), os.ExpandEnv("$HOME/.npmrc")))
	registry := agent.NewRegistry(address, string(npmrc))
	if err == nil && (version != "" || release.Version == "") {
		release, err = registry.Resolve(ctx, p, cmp.Or(version, "latest"))
	}
	if err != nil || m.agentCache().Has(release) {
		return release, err
	}
	return release, m.agentCache().Fetch(ctx, registry, p, release, report)
}

// sandboxSettings is a project's settings with what the sandbox's agent needs.
// The agent is nil if there is none, or if its profile cannot be read.
func (m *Manager) sandboxSettings(sb *sandbox) (config.Settings, *agent.Profile) {
	settings, p := m.withAgent(m.trustedSettings(sb.project), m.recordOf(sb))
	if settings = m.stagingOf(sb).over(settings); settings.Agent == "" {
		return settings, nil
	}
	return settings, p
}

func (m *Manager) withAgent(settings config.Settings, record store.Sandbox) (config.Settings, *agent.Profile) {
	settings.Agent = cmp.Or(record.Agent, settings.Agent)
	p, _ := m.loadAgent(settings.Agent, record) // equip reports the error.
	if p != nil {
		settings = settings.With(p.Name(), p.Needs)
	}
	return settings, p
}

// loadAgent returns the named agent as it runs in a sandbox, or nil for none.
func (m *Manager) loadAgent(name string, in store.Sandbox) (*agent.Profile, error) {
	p, err := agent.Load(m.home.Config, name)
	if p != nil && in.SignsIn == name {
		p = p.SigningIn()
	}
	return p.For(in.Arch), err
}

// withAgentChanges adds to a file's changes what the agent that it now names would get.
func (m *Manager) withAgentChanges(changes []config.Change, trusted, proposed config.Manifest) []config.Change {
	p, _ := agent.Load(m.home.Config, proposed.Agent()) // One that cannot be read gets nothing.
	if p == nil || trusted.Agent() == proposed.Agent() {
		return changes
	}
	afterGravest := slices.IndexFunc(changes, func(c config.Change) bool { return !c.HostAccess })
	return slices.Insert(changes, max(afterGravest, 0), p.Changes(p.Name())...)
}
