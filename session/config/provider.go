package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/vm/lease"
)

// Provider is one [provider.AGENT] of the user's config.toml: whose models that
// agent uses, in place of its maker's. No project has a say in it.
type Provider struct {
	// Use names the provider.
	Use string `toml:"use"`
	// URL is a gateway that stands in for the provider's own address.
	URL string `toml:"url"`
	// Header is where the secret goes, and API which of the provider's the agent speaks.
	Header  string `toml:"header"`
	API     string `toml:"api"`
	Region  string `toml:"region"`
	Project string `toml:"project"`
	Model   string `toml:"model"`
	// Env has further variables that only make sense with this provider, such as the names of its models.
	Env map[string]string `toml:"env" text:"raw"`
}

// Values returns the provider's texts by their keys.
func (p *Provider) Values() map[string]*string {
	return map[string]*string{"url": &p.URL, "header": &p.Header, "api": &p.API, "region": &p.Region, "project": &p.Project, "model": &p.Model}
}

// ProviderError places an error at a key of [provider.AGENT], or for "" at the table.
func (u User) ProviderError(agent, key string, err error) error {
	at := tomlfile.Key("provider", agent)
	if u.defaults.file.Has(tomlfile.Key(at, key)) {
		at = tomlfile.Key(at, key)
	}
	return u.defaults.file.Errorf(at, "%w", err)
}

// Variable returns a value of the user's own [env].
func (u User) Variable(name string) string { return u.defaults.Env[name] }

// SetProvider replaces [provider.AGENT] in the config.toml in dir. The zero Provider removes it.
func SetProvider(dir, agent string, p Provider) error {
	user, err := LoadUser(dir)
	if old := user.Providers[agent]; err != nil || fmt.Sprint(old) == fmt.Sprint(p) {
		return err
	}
	var body strings.Builder
	write := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&body, "%s = %s\n", key, tomlfile.Quote(value))
		}
	}
	write("use", p.Use)
	values := p.Values()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		write(key, *values[key])
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		write("env."+name, p.Env[name])
	}
	return setUserTable(dir, "provider", agent, body.String())
}

// SetSource replaces [secrets.NAME] in the config.toml in dir. The zero Source removes it.
func SetSource(dir, name string, source lease.Source) error {
	user, err := LoadUser(dir)
	if err != nil || reflect.DeepEqual(user.Secrets[name], source) {
		return err
	}
	var body string
	switch {
	case source.Google != "":
		body = "google = " + tomlfile.Quote(source.Google) + "\n"
	case len(source.Command) > 0:
		body = "command = [" + strings.Join(mapped(source.Command, tomlfile.Quote), ", ") + "]\n"
	}
	return setUserTable(dir, "secrets", name, body)
}
