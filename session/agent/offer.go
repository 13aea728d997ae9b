package agent

import (
	"cmp"
	"maps"
	"slices"

	"cohort/session/agent/provider"
	"cohort/session/config"
	"cohort/vm/problem"
)

// FindKey returns what the user's environment has for an agent that lacks its key. Unless
// they have chosen a provider, the offer may choose one. It is for the agent's present
// secret if an error says why nothing was found, and zero if that secret has a source.
func FindKey(configDir string, a Info, getenv func(string) string) (provider.Offer, error) {
	user, err := config.LoadUser(configDir)
	if _, hasSource := user.Secrets[a.Secret]; hasSource {
		return provider.Offer{}, nil
	}
	chosen := user.Providers[a.Name]
	present := provider.Offer{Choice: chosen, Title: a.KeyFor, Secret: a.Secret}
	if err != nil {
		return present, err
	}
	offer, err := Offer(configDir, a.Name, chosen, getenv)
	if err != nil || chosen.Use != "" && offer.Secret != a.Secret {
		return present, err
	}
	if chosen.Use != "" || offer.Choice.Use == "" {
		chosen.Header = offer.Choice.Header // It goes with the kind of key.
		offer.Choice = chosen
	}
	if source, hasSource := user.Secrets[offer.Secret]; hasSource { // What the user has written stays.
		offer.Value, offer.Source, offer.Origin = nil, source, "the "+source.String()
	}
	return offer, nil
}

// Offer completes the user's wish for an agent's provider from their environment.
// If that names none, it takes the one that the agent would use on the host.
func Offer(configDir, name string, wanted config.Provider, getenv func(string) string) (provider.Offer, error) {
	p, err := loadAgent(configDir, name)
	if err != nil {
		return provider.Offer{}, err
	}
	env, err := provider.ReadEnvironment(getenv, p.HostSettings)
	if err != nil {
		return provider.Offer{}, err
	}
	all, err := provider.All(configDir)
	if err != nil {
		return provider.Offer{}, err
	}
	found := p.providerIn(env, all, wanted)
	if wanted.Use != "" {
		if found, err = provider.Load(configDir, wanted.Use); err != nil {
			return provider.Offer{}, err
		}
	}
	if found == nil {
		if cmp.Or(wanted.URL, wanted.Header, wanted.API, wanted.Region, wanted.Model) != "" {
			return provider.Offer{}, problem.New("%s needs a provider's name for that", p.Title).Hint("`cohort agent providers` shows which it can use")
		}
		return provider.OfferKey(p.Key(), all, env)
	}
	found = found.AlsoFrom(p.apiFor(found).From)
	offer, err := found.Offer(wanted, p.Speaks(), env)
	if err != nil {
		return provider.Offer{}, found.Explain(err, wanted, env)
	}
	if offer.Secret == p.Key().Secret && offer.Choice.Header+wanted.API+wanted.Model == "" {
		offer.Choice = config.Provider{Project: wanted.Project} // It is the agent's own way.
		return offer, nil
	}
	offer.Choice.Env = p.modelEnv(env, offer.Choice)
	_, err = p.Using(configDir, offer.Choice)
	return offer, found.Explain(err, wanted, env)
}

// SecretHosts returns the hosts that agents' profiles and providers name for each secret.
func SecretHosts(configDir string) map[string][]string {
	hosts := map[string][]string{}
	for _, name := range Names(configDir) {
		if p, err := Load(configDir, name); err == nil { // One that cannot be read is offered no key.
			for _, c := range p.Credentials {
				hosts[c.Secret] = append(hosts[c.Secret], c.Hosts...)
			}
		}
	}
	for _, name := range provider.Names(configDir) {
		if p, err := provider.Load(configDir, name); err == nil {
			hosts[p.Secret] = append(hosts[p.Secret], p.Hosts()...)
		}
	}
	return hosts
}

// loadAgent is Load for a name that must be an agent's.
func loadAgent(configDir, name string) (*Profile, error) {
	p, err := Load(configDir, name)
	if p == nil && err == nil {
		err = problem.New("a shell uses no model").Hint("`cohort agent ls` lists the agents")
	}
	return p, err
}

// providerIn returns the provider that an environment is set up for, or nil for the agent's own credential.
func (p *Profile) providerIn(env provider.Environment, all []*provider.Provider, wanted config.Provider) *provider.Provider {
	var own, switched, withKey *provider.Provider
	namesModel := func(other *provider.Provider) bool { return env.First(p.apiFor(other).From["model"]...) != "" }
	for _, other := range all {
		switch when := p.apiFor(other).When; {
		case !other.Serves(p.Speaks()), wanted.API != "" && !slices.Contains(other.APIs, wanted.API):
		case other.Secret == p.Key().Secret, own == nil && wanted.API != "":
			own = other
		case env.IsOn(when) && (switched == nil || other.HasKey(env)):
			switched = other
		case when == "" && other.HasKey(env) && (withKey == nil || namesModel(other) && !namesModel(withKey)):
			withKey = other
		}
	}
	key := p.Key()
	hasOwnKey := env.Get(key.Env) != "" && env.Elsewhere(key.Env, key.Hosts[0]) == "" && (withKey == nil || !withKey.Reads(key.Env))
	if wanted.URL != "" || own != nil && own.HasKey(env) || hasOwnKey {
		return cmp.Or(switched, own)
	}
	return cmp.Or(switched, withKey, own)
}

// apiFor returns the API by which the agent uses a provider, or the zero one.
func (p *Profile) apiFor(other *provider.Provider) API {
	for _, name := range other.APIs {
		if api, ok := p.APIs[name]; ok {
			return api
		}
	}
	return API{}
}

// modelEnv adds the user's names for models to a choice's variables.
func (p *Profile) modelEnv(env provider.Environment, choice config.Provider) map[string]string {
	all := map[string]string{}
	for _, name := range slices.DeleteFunc(slices.Clone(p.ModelEnv), func(name string) bool { return env.Get(name) == "" }) {
		all[name] = env.Get(name)
	}
	maps.Copy(all, choice.Env)
	return all
}
