package provider

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"cohort/session/config"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// A Route is a provider as the user has chosen it for one agent.
type Route struct {
	// Title names the provider, or its gateway, in a sentence.
	Title string
	API   string
	// Secret is the provider's own only at its own host. A gateway's is pinned to the gateway by its name.
	Secret string
	// Host is where the secret goes.
	Host    string
	Gateway bool

	provider *Provider
	choice   config.Provider // with the header that holds, and the URL that a sandbox uses
	address  address
}

// A valueError is a fault in one key of the user's choice, which a flag of that name gives too.
type valueError struct {
	error
	key string
}

func (e valueError) Unwrap() error { return e.error }

// valueSyntax keeps a value from being more than a value in an address, a pattern, JSON or TOML.
var valueSyntax = map[string]lazy.Regexp{
	"region":  lazy.Compile(`^[a-z][a-z0-9-]{0,39}$`),
	"project": lazy.Compile(`^[a-z0-9][a-z0-9.:-]{0,99}$`),
	"model":   lazy.Compile(`^\w[\w.:/@~+\[\]-]{0,299}$`),
}

// headers are those in which a gateway may want its secret.
var headers = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}

// CheckValues refuses a choice with a value that is not fit for any provider.
func CheckValues(choice config.Provider) error {
	values := choice.Values()
	for _, key := range slices.Sorted(maps.Keys(valueSyntax)) {
		if value := *values[key]; value != "" && !valueSyntax[key]().MatchString(value) {
			return valueError{problem.New("%.60q is not the name of a %s", value, key).Hint("Write it as the provider does, with no spaces or quotes"), key}
		}
	}
	return nil
}

// Route returns the way to the provider for an agent that speaks some APIs.
func (p *Provider) Route(choice config.Provider, speaks []string) (*Route, error) {
	if err := CheckValues(choice); err != nil {
		return nil, err
	}
	r := &Route{Title: p.Title, Secret: p.Secret, provider: p, choice: choice}
	shared := p.shared(speaks)
	if len(shared) == 0 {
		return nil, valueError{problem.New("the agent speaks no API that %s serves", p.Title).Hint("`cohort agent providers` shows which agents can use each"), "use"}
	}
	if r.API = cmp.Or(choice.API, shared[0]); !slices.Contains(shared, r.API) {
		return nil, valueError{problem.New("the agent cannot use the API %.60q of %s", r.API, p.Title).Hint("It can use %s", strings.Join(shared, " or ")), "api"}
	}
	header := slices.IndexFunc(headers, func(h string) bool { return strings.EqualFold(h, cmp.Or(choice.Header, p.Header, "Authorization")) })
	if header < 0 || p.SigV4 && header > 0 {
		return nil, valueError{problem.New("the secret cannot go in the header %.60q", cmp.Or(choice.Header, p.Header)).Hint("A key goes in %s", strings.Join(headers, ", ")), "header"}
	}
	r.choice.Header = headers[header]
	return r, r.locate()
}

// shared lists the provider's APIs that an agent speaks, the best first.
func (p *Provider) shared(speaks []string) []string {
	return slices.DeleteFunc(slices.Clone(p.APIs), func(api string) bool { return !slices.Contains(speaks, api) })
}

// Serves reports whether an agent that speaks some APIs can use the provider.
func (p *Provider) Serves(speaks []string) bool { return len(p.shared(speaks)) > 0 }

func (r *Route) locate() error {
	p := r.provider
	own, err := r.Fill(cmp.Or(p.Regions[r.choice.Region], p.URL))
	if err != nil {
		return err
	}
	home, err := parseAddress(own)
	if err == nil {
		r.address, err = parseAddress(cmp.Or(r.choice.URL, own))
	}
	if err != nil {
		return valueError{err, "url"}
	}
	r.address.path = strings.TrimSuffix(r.address.path, p.Trim)
	if r.Gateway = r.address.host != home.host || r.address.port != home.port; r.Gateway {
		r.Title, r.Secret = "the gateway "+r.address.name(), p.Name+"@"+r.address.host
	} else {
		r.address = home
	}
	r.Host, r.choice.URL = r.address.host, r.address.inSandbox()
	return nil
}

var placeholder = lazy.Compile(`\{(url|gateway|region|project|model)(\??)\}`)

// Fill puts the route's values in place of {url}, {region}, {project}, {model}, and {gateway}, which is
// the url if that is a gateway's. One that is missing is an error, unless it is written like {model?}:
// then its line is left out.
func (r *Route) Fill(text string) (string, error) {
	var filled strings.Builder
	values := r.choice.Values()
	if values["gateway"] = new(""); r.Gateway {
		values["gateway"] = values["url"]
	}
lines:
	for line := range strings.Lines(text) {
		for _, found := range placeholder().FindAllStringSubmatch(line, -1) {
			switch key := found[1]; {
			case *values[key] != "":
				line = strings.ReplaceAll(line, found[0], *values[key])
			case found[2] == "?":
				continue lines
			default:
				return "", valueError{problem.New("the provider %s needs a %s", r.provider.Name, key).Hint("Give it with --%s to `cohort agent use`", key), key}
			}
		}
		filled.WriteString(line)
	}
	return filled.String(), nil
}

// Needs returns the narrowest rules and lease for the route. The agent finds its
// token in the variable env, and sends it in header or else in the API's usual one.
// more has further requests that need the secret, at the provider itself.
func (r *Route) Needs(env, header string, more []config.Rule) (needs config.Needs, err error) {
	api, at := apis()[r.API], r.address
	needs.PlainVia = at.via
	var rules []config.Rule
	for method, paths := range map[string][]string{"GET": api.Get, "POST": api.Post} {
		// A company's gateway is often on its own network. Its certificate still has to be good.
		rule := config.Rule{Host: r.Host, Ports: []int{at.port}, Methods: []string{method}, Private: r.Gateway && at.via == "", Via: at.via}
		for _, path := range paths {
			rule.Paths = append(rule.Paths, at.path+path)
		}
		if len(paths) > 0 {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b config.Rule) int { return slices.Compare(b.Methods, a.Methods) })
	if !r.Gateway {
		rules = append(rules, more...)
	}
	credential := config.Credential{Secret: r.Secret, Env: env, SigV4: r.provider.SigV4, TTL: r.provider.TTL}
	if !credential.SigV4 {
		credential.Header = cmp.Or(header, api.Header)
		if !strings.EqualFold(credential.Header, r.choice.Header) {
			needs.SendIn = r.choice.Header
		}
	}
	for _, rule := range rules {
		if rule, err = r.fillRule(rule); err != nil {
			return config.Needs{}, err
		}
		// No wider rule, such as a project's for the whole host, lends the secret for more.
		credential.Hosts, credential.Methods, credential.Paths = []string{rule.Host}, rule.Methods, rule.Paths
		needs.Allow, needs.Credentials = append(needs.Allow, rule), append(needs.Credentials, credential)
	}
	needs.Models = []config.Rule{{Host: r.Host, Ports: []int{at.port}, Paths: []string{at.path + "/**"}}}
	return needs, nil
}

// AnyEndpoints returns patterns for the APIs' requests to models, below any address.
func AnyEndpoints(names []string) (paths []string) {
	for _, name := range names {
		for _, path := range apis()[name].Post {
			paths = append(paths, "**"+placeholder().ReplaceAllString(path, "*"))
		}
	}
	return paths
}

func (r *Route) fillRule(rule config.Rule) (_ config.Rule, err error) {
	rule.Paths = slices.Clone(rule.Paths)
	rule.Host, err = r.Fill(rule.Host)
	for i := 0; i < len(rule.Paths) && err == nil; i++ {
		rule.Paths[i], err = r.Fill(rule.Paths[i])
	}
	return rule, err
}

// KeyOf returns the key of the user's choice that an error is about, if any.
func KeyOf(err error) string {
	value, _ := errors.AsType[valueError](err)
	return value.key
}
