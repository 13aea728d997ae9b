package install

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"cohort/session/agent"
	"cohort/session/config/preset"
	"cohort/session/sandbox"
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

// List has Cohort's agents and the user's.
func (in *Installer) List() (agents []agent.Info) {
	for _, name := range agent.Names(in.Home.Config) {
		described := agent.Info{Name: name, Title: name}
		var pin agent.Release
		p, err := in.Projects.LoadAgent(name, store.Sandbox{})
		if err == nil {
			described = p.Describe()
			pin, err = in.pinOf(p)
			described.Version = pin.Version
		}
		if err != nil {
			described.Problem = problem.Text(err)
		}
		agents = append(agents, described)
	}
	return agents
}

func (in *Installer) cache() agent.Cache { return agent.Cache(filepath.Join(in.Home.Cache, "agents")) }

func (in *Installer) pinOf(p *agent.Profile) (pin agent.Release, err error) {
	err = in.DB.View(func(tx *store.Tx) (err error) {
		pin, _, err = pinnedAgents.Get(tx, pinKey(p))
		return err
	})
	return pin, err
}

// Update pins an agent to a version, or to the latest, and returns the
// version. Each sandbox gets it at its next boot.
func (in *Installer) Update(ctx context.Context, name, version string) (string, error) {
	p, err := agent.Load(in.Home.Config, name)
	if err != nil {
		return "", err
	}
	if p == nil || p.Package == "" {
		return "", problem.New("%s has no package, so Cohort does not fetch it", name).Hint("`cohort agent ls` shows those that have")
	}
	release, err := in.fetch(ctx, p, cmp.Or(version, "latest"), vm.ProgressOf(ctx))
	// A host with another processor has a pin of its own.
	for _, sb := range in.Sandboxes.Where(func(sb *sandbox.Sandbox) bool { return sb.Record().Arch != "" }) {
		there := p.For(sb.Record().Arch)
		if pin, _ := in.pinOf(there); err == nil && pin.Version != "" && pin.Version != release.Version {
			_, err = in.fetch(ctx, there, release.Version, vm.ProgressOf(ctx))
		}
	}
	return release.Version, err
}

// fetch puts a version of an agent in the cache and pins it. With no
// version it takes the pinned one, which is the latest if there is none yet.
func (in *Installer) fetch(ctx context.Context, p *agent.Profile, version string, report vm.Progress) (agent.Release, error) {
	if p.Package == "" {
		return agent.Release{}, nil
	}
	lock, _ := in.fetching.LoadOrStore(p.Name(), make(chan struct{}, 1))
	select {
	case lock.(chan struct{}) <- struct{}{}:
		defer func() { <-lock.(chan struct{}) }()
	case <-ctx.Done():
		return agent.Release{}, context.Cause(ctx)
	}
	pin, err := in.pinOf(p)
	if err != nil {
		return pin, err
	}
	cache, release := in.cache(), pin
	if version != "" || pin.Version == "" || !cache.Has(pin) {
		if release, err = in.download(ctx, p, pin, version, report); err != nil {
			return release, err
		}
	}
	if release.Program, err = cache.Program(p, release); err != nil || cache.Dir(release) == cache.Dir(pin) {
		return release, err
	}
	if err := in.DB.Update(func(tx *store.Tx) error { return pinnedAgents.Put(tx, pinKey(p), release) }); err != nil {
		return release, err
	}
	return release, cache.Remove(pin)
}

func (in *Installer) download(ctx context.Context, p *agent.Profile, release agent.Release, version string, report vm.Progress) (agent.Release, error) {
	report(vm.Step{Text: "Looking up " + p.Title})
	address, err := preset.NPMRegistry(ctx, in.Hosts.Registries)
	// npm itself never tells a token. A file that cannot be read shows as the registry's refusal.
	npmrc, _ := os.ReadFile(cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), os.Getenv("npm_config_userconfig"), os.ExpandEnv("$HOME/.npmrc")))
	registry := agent.NewRegistry(address, string(npmrc))
	if err == nil && (version != "" || release.Version == "") {
		release, err = registry.Resolve(ctx, p, cmp.Or(version, "latest"))
	}
	if err != nil || in.cache().Has(release) {
		return release, err
	}
	return release, in.cache().Fetch(ctx, registry, p, release, report)
}
