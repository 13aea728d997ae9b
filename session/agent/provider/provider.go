// Package provider knows the ways of paying for a model: who serves which API at
// which address, and with which secret. A provider is a data file, Cohort's or the
// user's, and a gateway is a provider at another address. An agent's profile only
// says how to point it at each API.
//
// The package holds no state and starts no goroutines.
package provider

import (
	"cmp"
	"embed"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cohort/session/config"
	"cohort/session/config/tomlfile"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// Folder, in the user's config folder, has the user's own providers.
const Folder = "providers"

// A Provider serves model APIs. It never changes once it is loaded.
type Provider struct {
	Name  string `json:"name"`
	Title string `toml:"title" json:"title"`
	// URL may have {region} in it, and Regions has the addresses that break its pattern.
	URL     string            `toml:"url" json:"url"`
	Regions map[string]string `toml:"regions" json:"-"`
	// Trim is an end that some clients want on a gateway's address, and the APIs' paths have too.
	Trim string `toml:"trim" json:"-"`
	// APIs are in the order of preference.
	APIs []string `toml:"apis" json:"apis"`

	// These are as in a credential.
	Secret string          `toml:"secret" json:"secret"`
	Header string          `toml:"header" json:"-"`
	SigV4  bool            `toml:"sigv4" json:"-"`
	TTL    config.Duration `toml:"ttl" json:"-"`

	// From has the variables in which people keep its url, region and project.
	From map[string][]string `toml:"from" json:"-"`
	Keys []Key               `toml:"key" json:"-"`
	// Ambient marks keys that people have for other ends too, so that having one chooses nothing.
	Ambient bool `toml:"ambient" json:"-"`
}

// A Key is one place where people keep a provider's secret. It has one of Env, Command and Google.
type Key struct {
	// Env has the variables whose values, joined by colons, are the secret.
	Env []string `toml:"env"`
	// Command and Google are as in a secret's source. Google lists files, of which the
	// first counts. A word with a $VARIABLE that is not set is left out.
	Command []string `toml:"command"`
	Google  []string `toml:"google"`
	// Header goes before the provider's.
	Header string `toml:"header"`
	// When and Unless are switches in the environment, as NAME or NAME=VALUE.
	When   string `toml:"when"`
	Unless string `toml:"unless"`
	// Gateway marks a key that is never the provider's own.
	Gateway bool `toml:"gateway"`
	// Never is the start of a value that must not be taken.
	Never string `toml:"never"`
}

// An api is one entry of apis.toml.
type api struct {
	Header string   `toml:"header"`
	Post   []string `toml:"post"`
	Get    []string `toml:"get"`
}

var (
	//go:embed data/*.toml
	builtIn embed.FS
	//go:embed apis.toml
	apisFile []byte

	apis = sync.OnceValue(func() (all map[string]api) {
		_, _ = tomlfile.Decode("apis.toml", apisFile, &all, nil) // No provider would load, which a test shows.
		return all
	})
)

// APIs lists the names of the APIs, sorted.
func APIs() []string { return slices.Sorted(maps.Keys(apis())) }

// Names lists Cohort's providers and those in the user's config folder, sorted.
func Names(configDir string) []string {
	ours, _ := fs.Glob(builtIn, "data/*.toml") // The patterns are valid.
	users, _ := fs.Glob(os.DirFS(configDir), Folder+"/*.toml")
	var names []string
	for _, file := range slices.Concat(ours, users) {
		if name := strings.TrimSuffix(path.Base(file), ".toml"); config.IsAgentName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Load returns the named provider. The user's file goes before Cohort's.
func Load(configDir, name string) (*Provider, error) {
	if names := Names(configDir); !slices.Contains(names, name) {
		return nil, problem.New("unknown provider %.60q", name).Hint("%s", tomlfile.Choices(name, names))
	}
	filename := filepath.Join(configDir, Folder, name+".toml")
	data, err := config.ReadFile(filename)
	if err != nil {
		return nil, err
	}
	if data == nil {
		data, _ = builtIn.ReadFile("data/" + name + ".toml") // An empty file is refused below.
	}
	p := &Provider{}
	file, err := tomlfile.Decode(filename, data, p, nil)
	if err != nil {
		return nil, err
	}
	p.Name, p.Title, p.Secret = name, cmp.Or(p.Title, name), cmp.Or(p.Secret, name)
	if err := p.check(file); err != nil {
		return nil, err
	}
	return p, nil
}

// All returns every provider.
func All(configDir string) (all []*Provider, err error) {
	for _, name := range Names(configDir) {
		p, err := Load(configDir, name)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// Hosts returns patterns for the provider's own hosts.
func (p *Provider) Hosts() (hosts []string) {
	for _, url := range append(slices.Sorted(maps.Values(p.Regions)), p.URL) {
		host := hostOf(strings.ReplaceAll(url, "{region}", "_"))
		if _, rest, varies := strings.Cut(host, "_"); varies {
			_, domain, _ := strings.Cut(rest, ".")
			host = "*." + domain
		}
		hosts = append(hosts, host)
	}
	return hosts
}

func (p *Provider) check(file *tomlfile.File) error {
	if _, err := parseAddress(strings.ReplaceAll(p.URL, "{region}", "region")); err != nil {
		return file.Errorf("url", "%w", err)
	}
	if len(p.APIs) == 0 {
		return file.Errorf("apis", "the provider has no API").Hint("List those that it serves, as in apis = [\"chat\"].")
	}
	for i, name := range p.APIs {
		if err := file.OneOf(tomlfile.Key("apis", i), "API", name, APIs()...); err != nil {
			return err
		}
	}
	if err := lease.ValidateName(p.Secret); err != nil {
		return file.Errorf("secret", "%w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(p.From)) {
		if err := file.OneOf(tomlfile.Key("from", name), "value", name, "url", "region", "project"); err != nil {
			return err
		}
	}
	for i, key := range p.Keys {
		if min(len(key.Env), 1)+min(len(key.Command), 1)+min(len(key.Google), 1) != 1 {
			return file.Errorf(tomlfile.Key("key", i), "a key needs exactly one of env, command and google").Hint("Write, for example, env = [\"EXAMPLE_API_KEY\"].")
		}
	}
	return nil
}
