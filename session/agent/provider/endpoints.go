package provider

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cohort/vm/lazy"
)

// This file turns each agent's settings into the variables that they stand for.

// An endpoint is one server in an agent's settings. Its address and key may name variables, as $NAME or {env:NAME}.
type endpoint struct {
	// name is that of a maker if the endpoint takes that maker's place. With no key it then has the maker's usual one.
	name, address, key, model string
}

// noKey is the key of an endpoint that has none. Pi's commands start this way, and are not run.
const noKey = "!"

// A maker has the variables that an endpoint stands for.
type maker struct {
	address, model string
	keys           []string
}

var makers = map[string]maker{
	"anthropic":  {"ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}},
	"openai":     {"OPENAI_BASE_URL", "OPENAI_MODEL", []string{"OPENAI_API_KEY"}},
	"google":     {"GOOGLE_GEMINI_BASE_URL", "GEMINI_MODEL", []string{"GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"}},
	"openrouter": {"OPENROUTER_BASE_URL", "OPENROUTER_MODEL", []string{"OPENROUTER_API_KEY"}},
	"dashscope":  {"DASHSCOPE_BASE_URL", "DASHSCOPE_MODEL", []string{"DASHSCOPE_API_KEY"}},
}

var (
	opencodeReference = lazy.Compile(`\{env:(\w+)\}`)
	wholeReference    = lazy.Compile(`^(?:\$|\$\{|\{env:)(\w+)\}?$`)
)

// variable returns the one that the endpoint's key is taken from, or "".
func (p endpoint) variable() string {
	if found := wholeReference().FindStringSubmatch(p.key); found != nil {
		return found[1]
	}
	return ""
}

// resolve is empty for a text that needs a file, a command, or a variable that is not set.
func (e Environment) resolve(text string) string {
	filled := strings.Join(e.expand([]string{opencodeReference().ReplaceAllString(text, "$${$1}")}), "")
	if strings.HasPrefix(text, noKey) || strings.Contains(filled, "{") {
		return ""
	}
	return filled
}

// follow has each maker's variables stand for the endpoint that takes its place, or else
// for the first that borrows its key. A key and an address are only ever replaced together.
func (e *Environment) follow(endpoints []endpoint, origin string) {
	before := Environment{e.getenv, maps.Clone(e.settings)}
	for name, m := range makers {
		borrows := func(p endpoint) bool { return slices.Contains(m.keys, p.variable()) }
		i := slices.IndexFunc(endpoints, func(p endpoint) bool { return p.name == name && (p.address != "" || p.key != "" && !borrows(p)) })
		if i < 0 {
			i = slices.IndexFunc(endpoints, func(p endpoint) bool { return p.name != name && borrows(p) })
		}
		if i < 0 {
			continue
		}
		p := endpoints[i]
		address, usual := before.resolve(p.address), before.Get(m.address)
		if address != "" {
			e.settings[m.address] = setting{address, "the address in " + origin}
		}
		if p.model != "" {
			e.settings[m.model] = setting{p.model, "the model in " + origin}
		}
		if p.key == "" && address != "" && (usual == "" || hostOf(usual) == hostOf(address)) {
			continue // The maker's usual keys go there.
		}
		for _, key := range m.keys {
			e.settings[key] = setting{}
		}
		if atMaker := p.name == name && p.address+usual == ""; address != "" || atMaker {
			key := setting{before.resolve(p.key), "the key in " + origin}
			if p.variable() != "" {
				key.origin = before.Origin(p.variable())
			}
			e.settings[m.keys[0]] = key
		}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// fromVariable returns an endpoint's key for the name of a variable, which may be empty.
func fromVariable(name string) string {
	if name == "" {
		return ""
	}
	return "${" + name + "}"
}

// setAll takes a table of variables. Those that are set already stay, unless override.
func (e *Environment) setAll(variables map[string]any, origin string, override bool) {
	for name, value := range variables {
		if value != nil && (override || e.Get(name) == "") {
			e.settings[name] = setting{fmt.Sprint(value), name + " in " + origin}
		}
	}
}

func readClaude(e *Environment, s hostSettings) error {
	var file struct{ Env map[string]any }
	err := s.decode(&file)
	e.setAll(file.Env, s.origin, true)
	return err
}

func readCodex(e *Environment, s hostSettings) error {
	type choice struct {
		Model    string
		Provider string `json:"model_provider"`
	}
	var file struct {
		choice
		BaseURL   string `json:"openai_base_url"`
		Profile   string
		Profiles  map[string]choice
		Providers map[string]struct {
			BaseURL    string `json:"base_url"`
			EnvKey     string `json:"env_key"`
			Token      string `json:"experimental_bearer_token"`
			OpenAIAuth bool   `json:"requires_openai_auth"`
		} `json:"model_providers"`
	}
	err := s.decode(&file)
	profile := file.Profiles[file.Profile]
	model := cmp.Or(profile.Model, file.Model)
	var endpoints []endpoint
	for _, name := range sortedKeys(file.Providers) { // One that a flag chooses may be what the key is for.
		listed := file.Providers[name]
		p := endpoint{address: listed.BaseURL, key: cmp.Or(fromVariable(listed.EnvKey), listed.Token)}
		if p.key == "" && !listed.OpenAIAuth {
			p.key = noKey
		}
		if name == cmp.Or(profile.Provider, file.Provider) {
			p.name, p.model = "openai", model
		}
		endpoints = append(endpoints, p)
	}
	e.follow(append(endpoints, endpoint{name: "openai", address: file.BaseURL, model: model}), s.origin)
	return err
}

func readOpencode(e *Environment, s hostSettings) error {
	var file struct {
		Provider map[string]struct {
			Options struct{ BaseURL, APIKey string }
		}
	}
	err := s.decode(&file)
	var endpoints []endpoint
	for _, name := range sortedKeys(file.Provider) {
		options := file.Provider[name].Options
		endpoints = append(endpoints, endpoint{name: name, address: options.BaseURL, key: options.APIKey})
	}
	e.follow(endpoints, s.origin)
	return err
}

func readPi(e *Environment, s hostSettings) error {
	var file struct {
		Providers map[string]struct{ BaseURL, APIKey string }
	}
	err := s.decode(&file)
	var endpoints []endpoint
	for _, name := range sortedKeys(file.Providers) {
		endpoints = append(endpoints, endpoint{name: name, address: file.Providers[name].BaseURL, key: file.Providers[name].APIKey})
	}
	e.follow(endpoints, s.origin)
	return err
}

func readQwen(e *Environment, s hostSettings) error {
	var file struct {
		Env            map[string]any
		Model          struct{ Name string }
		ModelProviders map[string][]struct{ ID, BaseURL, EnvKey string }
		Security       struct {
			Auth struct{ BaseURL, APIKey string }
		}
	}
	err := s.decode(&file)
	e.setAll(file.Env, s.origin, false)
	var chosen, others []endpoint
	for _, protocol := range sortedKeys(file.ModelProviders) {
		name := strings.Replace(protocol, "gemini", "google", 1)
		for _, model := range file.ModelProviders[protocol] {
			p := endpoint{address: model.BaseURL, key: fromVariable(model.EnvKey), model: model.ID}
			if keys := makers[name].keys; p.key == "" && len(keys) > 0 {
				p.key = fromVariable(keys[0])
			}
			if model.ID == file.Model.Name {
				p.name = name
				chosen = append(chosen, p)
			} else {
				others = append(others, p)
			}
		}
	}
	auth := file.Security.Auth
	e.follow(slices.Concat(chosen, []endpoint{{"openai", auth.BaseURL, auth.APIKey, file.Model.Name}}, others), s.origin)
	return err
}
