package provider

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// An Offer is a way of paying that the user's environment is set up for.
type Offer struct {
	// Choice is for [provider.AGENT]. It is zero for the agent's own way.
	Choice config.Provider
	// Title says where the secret would go.
	Title  string
	Secret string
	// Value or Source is the secret, and Origin says where that was found. All are empty if it was not.
	Value  []byte
	Source lease.Source
	Origin string
}

// HasKey reports whether the secret was found.
func (o Offer) HasKey() bool { return o.Origin != "" }

// WithoutKey returns the offer's choice alone.
func (o Offer) WithoutKey() Offer { return Offer{Choice: o.Choice, Title: o.Title, Secret: o.Secret} }

// WithKey returns the offer with a key that the user has typed, if that is not blank.
func (o Offer) WithKey(key string) Offer {
	if o = o.WithoutKey(); strings.TrimSpace(key) != "" {
		o.Value, o.Origin = []byte(key), "the key"
	}
	return o
}

// Save makes the offer the agent's way of paying in the user's config.toml, and has store keep its
// Value, if any. The secret goes first, so that the agent is never seen to lack it.
func (o Offer) Save(configDir, agent string, store func(secret string, value []byte) error) error {
	if o.Value != nil {
		if _, err := lease.NewSecret(string(o.Value)); err != nil {
			return err
		}
	}
	if o.HasKey() { // A source would go before the value.
		if err := config.SetSource(configDir, o.Secret, o.Source); err != nil {
			return err
		}
	}
	if o.Value != nil {
		if err := store(o.Secret, o.Value); err != nil {
			return err
		}
	}
	return config.SetProvider(configDir, agent, o.Choice)
}

// HasKey reports whether the environment has a key for the provider. One that is Ambient does not count.
func (p *Provider) HasKey(env Environment) bool {
	return !p.Ambient && slices.ContainsFunc(p.Keys, func(key Key) bool { return p.applies(key, env) && key.find(env).HasKey() })
}

// Reads reports whether one of the provider's keys is kept in a variable.
func (p *Provider) Reads(variable string) bool {
	return slices.ContainsFunc(p.Keys, func(key Key) bool { return !key.Gateway && slices.Contains(key.Env, variable) })
}

// AlsoFrom returns the provider with more variables for its values, which go before its own.
func (p *Provider) AlsoFrom(from map[string][]string) *Provider {
	q := *p
	q.From = map[string][]string{}
	for name := range new(config.Provider).Values() {
		if variables := slices.Concat(from[name], p.From[name]); len(variables) > 0 {
			q.From[name] = variables
		}
	}
	return &q
}

// Offer completes what the user wants from their environment. The offer has a key
// only if the environment sends that key to the very host that the offer does.
func (p *Provider) Offer(wanted config.Provider, speaks []string, env Environment) (Offer, error) {
	choice := wanted
	choice.Use = p.Name
	for name, value := range choice.Values() {
		*value = cmp.Or(*value, env.Get(env.First(p.From[name]...)))
	}
	route, err := p.Route(choice, speaks)
	if err != nil {
		return Offer{}, err
	}
	var offer Offer
	for _, key := range p.Keys {
		if found := key.find(env); found.HasKey() && p.applies(key, env) && p.isFor(key, route.Host, route.Gateway, env) {
			offer, choice.Header = found, cmp.Or(choice.Header, key.Header)
			break
		}
	}
	if choice.URL = ""; route.Gateway {
		choice.URL = route.address.onHost()
	}
	offer.Choice, offer.Title, offer.Secret = choice, route.Title, route.Secret
	return offer, nil
}

// Explain names the variable that a bad value came from, or that would give a missing one.
func (p *Provider) Explain(err error, wanted config.Provider, env Environment) error {
	for key, variables := range p.From {
		if KeyOf(err) != key || *wanted.Values()[key] != "" {
			continue
		}
		if name := env.First(variables...); name != "" {
			return problem.New("%s cannot be used: %w", env.Origin(name), err)
		}
		return problem.New("%s needs a %s", p.Title, key).Hint("Set $%s, or give --%s to `cohort agent use`", variables[0], key)
	}
	return err
}

func (p *Provider) applies(key Key, env Environment) bool {
	return (key.When == "" || env.IsOn(key.When)) && !env.IsOn(key.Unless)
}

// isFor reports whether the environment means a key for a host, which is the provider's own or a gateway.
func (p *Provider) isFor(key Key, host string, gateway bool, env Environment) bool {
	switch address := env.First(p.From["url"]...); {
	case address != "":
		return hostOf(env.Get(address)) == host && (gateway || !key.Gateway)
	default:
		return !gateway && !key.Gateway && (len(key.Env) == 0 || env.Elsewhere(key.Env[0], host) == "")
	}
}

func (k Key) find(env Environment) Offer {
	if len(k.Command) > 0 {
		command := env.expand(k.Command)
		return Offer{Source: lease.Source{Command: command}, Origin: "`" + strings.Join(command, " ") + "`"}
	}
	if files := env.expand(k.Google); len(files) > 0 { // Another account never stands in for the one that is named.
		if _, err := os.Stat(files[0]); err == nil && filepath.IsAbs(files[0]) {
			return Offer{Source: lease.Source{Google: files[0]}, Origin: "the Google account in " + files[0]}
		}
	}
	if len(k.Env) == 0 || env.Get(k.Env[0]) == "" || k.Never != "" && strings.HasPrefix(env.Get(k.Env[0]), k.Never) {
		return Offer{}
	}
	var values []string
	for _, name := range k.Env {
		values = append(values, env.Get(name))
	}
	return Offer{Value: []byte(strings.TrimRight(strings.Join(values, ":"), ":")), Origin: env.Origin(k.Env[0])}
}

// OfferKey is Offer for an agent's own credential, which names no provider.
func OfferKey(own config.Credential, all []*Provider, env Environment) (Offer, error) {
	none := Offer{Secret: own.Secret, Title: strings.Join(own.Hosts, ", ")}
	offer := Key{Env: []string{own.Env}}.find(env)
	if offer.Secret, offer.Title = none.Secret, none.Title; !offer.HasKey() {
		return none, nil
	}
	var maker *Provider
	if i := slices.IndexFunc(all, func(p *Provider) bool { return p.Reads(own.Env) }); i >= 0 {
		maker = all[i]
	}
	isMeant := func(host string) bool { return env.Elsewhere(own.Env, host) == "" }
	if maker != nil { // A maker's variable is for that maker, unless the environment has another address for it.
		isMeant = func(host string) bool {
			return slices.ContainsFunc(maker.Keys, func(key Key) bool {
				return slices.Contains(key.Env, own.Env) && key.find(env).HasKey() && maker.isFor(key, host, host != hostOf(maker.URL), env)
			})
		}
	}
	if !slices.ContainsFunc(own.Hosts, isMeant) {
		return none, problem.New("%s is not offered, as your environment does not mean it for %s", offer.Origin, none.Title).
			Hint("If it is for that host, give it with: cohort secret set %s", own.Secret)
	}
	return offer, nil
}
