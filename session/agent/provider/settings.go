package provider

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"cohort/session/config"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// This file reads where an agent's settings on the host send its key. Most people
// set a gateway up there, and not in their shell.

// A settingsFormat has the places of one agent's files, and turns each into variables.
type settingsFormat struct {
	folders []string // the first that the environment can fill in counts
	files   []string // a later one goes before an earlier one
	read    func(e *Environment, file string, data []byte) error
}

var settingsFormats = map[string]settingsFormat{
	"claude":   {[]string{"$CLAUDE_CONFIG_DIR", "$HOME/.claude"}, []string{"settings.json"}, readClaude},
	"codex":    {[]string{"$CODEX_HOME", "$HOME/.codex"}, []string{"config.toml"}, readCodex},
	"gemini":   {[]string{"$GEMINI_CLI_HOME/.gemini", "$HOME/.gemini"}, []string{".env"}, readDotenv},
	"opencode": {[]string{"$XDG_CONFIG_HOME/opencode", "$HOME/.config/opencode"}, []string{"config.json", "opencode.json", "opencode.jsonc"}, readOpencode},
}

// SettingsFormats lists the agents whose settings ReadEnvironment knows.
func SettingsFormats() []string { return slices.Sorted(maps.Keys(settingsFormats)) }

// ReadEnvironment returns the user's variables with the settings of one of SettingsFormats, or for "" without.
// A file that cannot be read is an error, since it may send a key elsewhere.
func ReadEnvironment(getenv func(string) string, format string) (Environment, error) {
	e, f := Environment{getenv: getenv, settings: map[string]setting{}}, settingsFormats[format]
	folders := e.expand(f.folders)
	if len(folders) == 0 {
		return e, nil
	}
	for _, name := range f.files {
		file := filepath.Join(folders[0], name)
		data, err := config.ReadFile(file)
		if err != nil {
			return e, err
		}
		// A parser's error could quote a key.
		if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(data) > 0 && (bytes.IndexByte(data, 0) >= 0 || f.read(&e, file, data) != nil) {
			return e, problem.New("%s cannot be parsed, so it is not known which host your key is for", file).Hint("Mend that file, and save it as UTF-8")
		}
	}
	return e, nil
}

// setFrom has one variable stand for another.
func (e *Environment) setFrom(name, other string) {
	e.settings[name] = setting{e.Get(other), e.Origin(other)}
}

func unmarshalJSON(data []byte, into any) error {
	data, err := hujson.Standardize(append(data, '\n'))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func readClaude(e *Environment, file string, data []byte) error {
	var settings struct{ Env map[string]json.RawMessage }
	err := unmarshalJSON(data, &settings)
	for name, raw := range settings.Env {
		value := string(raw) // a number or a boolean, unless it is a string
		_ = json.Unmarshal(raw, &value)
		e.settings[name] = setting{value, name + " in " + file}
	}
	return err
}

func readCodex(e *Environment, file string, data []byte) error {
	type choice struct {
		Model    string `toml:"model"`
		Provider string `toml:"model_provider"`
	}
	var settings struct {
		choice
		BaseURL   string            `toml:"openai_base_url"`
		Profile   string            `toml:"profile"`
		Profiles  map[string]choice `toml:"profiles"`
		Providers map[string]struct {
			BaseURL    string `toml:"base_url"`
			EnvKey     string `toml:"env_key"`
			Token      string `toml:"experimental_bearer_token"`
			OpenAIAuth bool   `toml:"requires_openai_auth"`
		} `toml:"model_providers"`
	}
	if err := toml.Unmarshal(data, &settings); err != nil {
		return err
	}
	profile := settings.Profiles[settings.Profile]
	gateway := settings.Providers[cmp.Or(profile.Provider, settings.Provider)]
	for _, name := range slices.Sorted(maps.Keys(settings.Providers)) { // One that a flag chooses may be what the key is for.
		if gateway.BaseURL == "" && settings.Providers[name].EnvKey == "OPENAI_API_KEY" {
			gateway = settings.Providers[name]
		}
	}
	if address := cmp.Or(gateway.BaseURL, settings.BaseURL); address != "" {
		e.settings["OPENAI_BASE_URL"] = setting{address, "the address in " + file}
		e.settings["OPENAI_MODEL"] = setting{cmp.Or(profile.Model, settings.Model), "the model in " + file}
	}
	switch {
	case gateway.EnvKey != "":
		e.setFrom("OPENAI_API_KEY", gateway.EnvKey)
	case gateway.BaseURL != "" && !gateway.OpenAIAuth: // Then the variable is OpenAI's key, and not the gateway's.
		e.settings["OPENAI_API_KEY"] = setting{gateway.Token, "the token in " + file}
	}
	return nil
}

var dotenvLine = lazy.Compile(`(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]*))`)

func readDotenv(e *Environment, file string, data []byte) error {
	for _, line := range dotenvLine().FindAllStringSubmatch(string(data), -1) {
		if e.getenv(line[1]) == "" { // The shell's variables go first.
			e.settings[line[1]] = setting{line[2] + line[3] + line[4], line[1] + " in " + file}
		}
	}
	return nil
}

// opencodeVariables has, by opencode's name for a provider, its address's variable and its key's.
var opencodeVariables = map[string][2]string{
	"anthropic": {"ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"}, "openai": {"OPENAI_BASE_URL", "OPENAI_API_KEY"},
	"google": {"GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"}, "openrouter": {"OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"},
}

var opencodeVariable = lazy.Compile(`^\{env:(\w+)\}$`)

func readOpencode(e *Environment, file string, data []byte) error {
	var settings struct {
		Provider map[string]struct {
			Options struct{ BaseURL, APIKey string }
		}
	}
	err := unmarshalJSON(data, &settings)
	set := func(name, value string) {
		if found := opencodeVariable().FindStringSubmatch(value); found != nil {
			e.setFrom(name, found[1])
		} else if strings.HasPrefix(value, "{") { // A file, which is not followed.
			e.settings[name] = setting{}
		} else if value != "" {
			e.settings[name] = setting{value, "the provider in " + file}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Provider)) {
		options := settings.Provider[name].Options
		for known, variables := range opencodeVariables {
			// A provider of the user's own may borrow a maker's variable.
			if known == name || options.APIKey == "{env:"+variables[1]+"}" {
				set(variables[0], options.BaseURL)
				set(variables[1], options.APIKey)
			}
			if known == name && strings.HasPrefix(options.BaseURL, "{file:") {
				e.settings[variables[1]] = setting{}
			}
		}
	}
	return err
}
