package agent

import (
	"cmp"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"cohort/session/agent/provider"
	"cohort/session/config"
	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// An API is how to point an agent at a provider that serves it. Its texts may have the values of provider.Route.Fill.
type API struct {
	// Key is the variable that holds the lease's token. The agent sends that in Header, or else in the API's usual one.
	Key    string            `toml:"key"`
	Header string            `toml:"header"`
	Env    map[string]string `toml:"env" text:"raw"`
	Args   []string          `toml:"args"`
	// Files replace the profile's of the same name, except that TOML goes before the profile's text.
	Files map[string]string `toml:"files" text:"raw"`
	// Allow has further requests that need the key, at the provider itself.
	Allow []config.Rule `toml:"allow"`

	// When is the switch by which the agent chooses this API on the host, and
	// From has its own variables for the provider's values.
	When string              `toml:"when"`
	From map[string][]string `toml:"from"`
}

func (p *Profile) checkAPIs(file *tomlfile.File) error {
	for _, name := range p.Speaks() {
		at := tomlfile.Key("api", name)
		if err := file.OneOf(at, "API", name, provider.APIs()...); err != nil {
			return err
		}
		if p.APIs[name].Key == "" {
			return file.Errorf(at, "the API has no key").Hint("Name the variable in which the agent looks for it, as in key = \"OPENAI_API_KEY\".")
		}
		if err := checkFiles(file, tomlfile.Key(at, "files"), p.APIs[name].Files); err != nil {
			return err
		}
	}
	return file.OneOf("host_settings", "format of settings", p.HostSettings, provider.SettingsFormats()...)
}

// Speaks lists the agent's APIs, sorted.
func (p *Profile) Speaks() []string { return slices.Sorted(maps.Keys(p.APIs)) }

// Using returns the agent as it runs with the user's choice of a provider, which
// takes the place of its key and of the rules for that key's hosts.
func (p *Profile) Using(configDir string, choice config.Provider) (*Profile, error) {
	if p == nil {
		return nil, nil
	}
	q := *p
	q.choice, q.unchosen = choice, p
	if choice.Use == "" {
		if cmp.Or(choice.URL, choice.Header, choice.API, choice.Region, choice.Model) != "" || len(choice.Env) > 0 {
			return nil, problem.New("the table names no provider").Hint("Add one, as in use = \"openai\"")
		}
		if err := provider.CheckValues(choice); err != nil { // A sign-in may have a project.
			return nil, err
		}
		return &q, nil
	}
	for name := range choice.Env {
		if !lease.IsVariableName(name) {
			return nil, problem.New("%.60q is not a variable's name", name).Hint("Use letters, digits and underscores, and start with no digit")
		}
	}
	chosen, err := provider.Load(configDir, choice.Use)
	if err == nil {
		q.route, err = chosen.Route(choice, p.Speaks())
	}
	if err == nil {
		err = q.point(p.APIs[q.route.API])
	}
	if err != nil {
		return nil, err
	}
	return &q, nil
}

var bareFlag = lazy.Compile(`^-[\w-]+$`)

// point changes a copy of a profile so that it follows its route.
func (p *Profile) point(api API) error {
	needs, err := p.route.Needs(api.Key, api.Header, api.Allow)
	if err != nil {
		return err
	}
	rest := p.withoutKey()
	if p.Key().Secret == p.route.Secret { // At its own maker it keeps the endpoints that only it knows.
		rest.Allow = p.Allow
		if own := p.Key(); own.Env == api.Key && needs.SendIn == "" {
			needs.Credentials = []config.Credential{own}
		} else {
			needs.Credentials = needs.Credentials[:1]
			needs.Credentials[0].Methods, needs.Credentials[0].Paths = own.Methods, own.Paths
		}
		needs.Allow = nil
	}
	needs.Allow, needs.Credentials = append(needs.Allow, rest.Allow...), append(needs.Credentials, rest.Credentials...)
	needs.Env, needs.Chosen = map[string]string{}, map[string]string{}
	maps.Copy(needs.Env, p.Env)
	fill := func(text string) string {
		filled, failure := p.route.Fill(text)
		err = cmp.Or(err, failure)
		return filled
	}
	for name, value := range api.Env {
		if value = fill(value); value != "" {
			needs.Chosen[name] = value
		}
	}
	maps.Copy(needs.Chosen, p.choice.Env)
	files := map[string]string{}
	maps.Copy(files, p.Files)
	for name, text := range api.Files {
		if files[name] = fill(text); path.Ext(name) == ".toml" {
			files[name] += p.Files[name]
		}
	}
	p.Needs, p.Files, p.Args = needs, files, slices.Clone(p.Args)
	for i, arg := range api.Args {
		if filled := fill(arg); filled != "" {
			p.Args = append(p.Args, filled)
		} else if i > 0 && !strings.HasPrefix(arg, "-") && bareFlag().MatchString(api.Args[i-1]) {
			p.Args = p.Args[:len(p.Args)-1] // A flag goes with its value.
		}
	}
	return err
}

// withoutKey returns what the agent needs beside its key and that key's hosts.
func (p *Profile) withoutKey() config.Needs {
	rest, hosts := p.Needs, p.Key().Hosts
	rest.Credentials = slices.DeleteFunc(slices.Clone(p.Credentials), func(c config.Credential) bool { return c.Env == p.Key().Env })
	rest.Allow = slices.DeleteFunc(slices.Clone(p.Allow), func(rule config.Rule) bool { return slices.Contains(hosts, rule.Host) })
	return rest
}

// Beside returns the agent as it runs under some settings. If they give it one of
// its OtherKeys it gets no key from Cohort, which it would prefer or send as well.
// Only the user can do that with a plain value, as no lease then guards the maker's host.
func (p *Profile) Beside(s config.Settings, user config.User) *Profile {
	if p == nil || p.route != nil || p.signsIn {
		return p
	}
	q, lent := *p, s.HostsLentThrough(p.OtherKeys)
	if len(lent) == 0 && !slices.ContainsFunc(p.OtherKeys, func(name string) bool { return s.Env[name] != "" && s.Env[name] == user.Variable(name) }) {
		return p
	}
	q.Needs, q.hasOtherKey = p.withoutKey(), true
	if len(lent) == 0 || slices.ContainsFunc(p.Key().Hosts, func(host string) bool { return slices.Contains(lent, host) }) {
		q.Allow = p.Allow
	}
	for _, host := range lent {
		q.Models = append(q.Models, config.Rule{Host: host, Paths: provider.AnyEndpoints(p.Speaks())})
	}
	return &q
}

// PaysLike reports whether two profiles, which may be nil, have the same choice of a provider.
func (p *Profile) PaysLike(other *Profile) bool {
	return reflect.DeepEqual(cmp.Or(p, &Profile{}).choice, cmp.Or(other, &Profile{}).choice)
}

// CheckProviders refuses a config.toml with a [provider.AGENT] that cannot work.
func CheckProviders(configDir string, user config.User) error {
	for _, name := range slices.Sorted(maps.Keys(user.Providers)) {
		p, err := loadAgent(configDir, name)
		if err == nil {
			_, err = p.Using(configDir, user.Providers[name])
		}
		if err != nil {
			return user.ProviderError(name, provider.KeyOf(err), err)
		}
	}
	return nil
}
