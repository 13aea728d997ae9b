package provider

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/session/config"
	"cohort/session/personal/settings"
	"cohort/vm/problem"
)

// This file finds an agent's settings on the host, where most people set a gateway up.
// endpoints.go says what they mean for a key.

// A settingsFormat has the places of one agent's files. Each list of paths has
// alternatives, of which the first whose variables are set counts.
type settingsFormat struct {
	// dotenv has files of variables. The agent reads only the first that exists.
	dotenv [][]string
	// layers have its settings. A later one goes over an earlier one, and each may be a pattern in one folder.
	layers [][]string
	read   func(e *Environment, s hostSettings) error
}

// in returns a layer for each of some names in a folder.
func in(folder []string, names ...string) (layers [][]string) {
	for _, name := range names {
		var paths []string
		for _, alternative := range folder {
			paths = append(paths, alternative+"/"+name)
		}
		layers = append(layers, paths)
	}
	return layers
}

func settingsFormats() map[string]settingsFormat {
	managed := []string{"$CLAUDE_CODE_MANAGED_SETTINGS_PATH", "/etc/claude-code"} // by the user's company
	if runtime.GOOS == "darwin" {
		managed[1] = "/Library/Application Support/ClaudeCode"
	}
	qwen := []string{"$QWEN_HOME", "$HOME/.qwen"}
	return map[string]settingsFormat{
		"claude": {read: readClaude, layers: slices.Concat(
			in([]string{"$CLAUDE_CONFIG_DIR", "$HOME/.claude"}, "settings.json"),
			in(managed, "managed-settings.json", "managed-settings.d/*.json"))},
		"codex":  {read: readCodex, layers: in([]string{"$CODEX_HOME", "$HOME/.codex"}, "config.toml")},
		"gemini": {dotenv: in([]string{"$GEMINI_CLI_HOME", "$HOME"}, ".gemini/.env", ".env")},
		"opencode": {read: readOpencode, layers: slices.Concat(
			in([]string{"$XDG_CONFIG_HOME/opencode", "$HOME/.config/opencode"}, "config.json", "opencode.json", "opencode.jsonc"),
			[][]string{{"$OPENCODE_CONFIG"}},
			in([]string{"$OPENCODE_CONFIG_DIR"}, "opencode.json", "opencode.jsonc"))},
		"pi":   {read: readPi, layers: in([]string{"$PI_CODING_AGENT_DIR", "$HOME/.pi/agent"}, "models.json")},
		"qwen": {read: readQwen, layers: in(qwen, "settings.json"), dotenv: append(in(qwen, ".env"), []string{"$HOME/.env"})},
	}
}

// SettingsFormats lists the agents whose settings ReadEnvironment knows.
func SettingsFormats() []string { return slices.Sorted(maps.Keys(settingsFormats())) }

// hostSettings is all the layers of an agent's settings, in one table.
type hostSettings struct {
	table *settings.Table
	// origin names the file, if there is only one.
	origin string
}

func (s hostSettings) decode(into any) error {
	text, err := json.Marshal(s.table)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// ReadEnvironment returns the user's variables with the settings of one of SettingsFormats, or for "" without.
// A file that cannot be read is an error, since it may send a key elsewhere.
func ReadEnvironment(getenv func(string) string, format string) (Environment, error) {
	e, f := Environment{getenv: getenv, settings: map[string]setting{}}, settingsFormats()[format]
	dotenvs, err := e.existing(f.dotenv)
	if err != nil {
		return e, err
	}
	layers, err := e.existing(f.layers)
	if err == nil && len(dotenvs) > 0 {
		err = e.readDotenv(dotenvs[0])
	}
	if err != nil || len(layers) == 0 {
		return e, err
	}
	all := hostSettings{origin: layers[0]}
	if len(layers) > 1 {
		all.origin = "your " + format + " settings"
	}
	for _, file := range layers {
		data, err := config.ReadFile(file)
		if err != nil {
			return e, err
		}
		table, err := settings.Parse(file, data)
		if err != nil {
			return e, errUnknownHost(file, err.Error())
		}
		all.table = settings.Overlay(all.table, table)
	}
	if f.read(&e, all) != nil { // Its error could quote a key.
		return e, errUnknownHost(all.origin, "a provider's setting has a value of the wrong kind")
	}
	return e, nil
}

func errUnknownHost(file, why string) error {
	return problem.New("%s cannot be parsed, so it is not known which host your key is for: %s", file, why).Hint("Mend that file")
}

// existing returns those of a settingsFormat's files that there are.
func (e Environment) existing(places [][]string) (files []string, err error) {
	for _, alternatives := range places {
		paths := e.expand(alternatives)
		if len(paths) == 0 {
			continue
		}
		if !filepath.IsAbs(paths[0]) { // It would lead into a cloned repository, which could then ask for any variable.
			variable, _, _ := strings.Cut(alternatives[0], "/")
			return nil, problem.New("the agent's settings are at the relative path %s, so it is not known which host your key is for", paths[0]).
				Hint("Set %s to a full path", variable)
		}
		dir, pattern := filepath.Split(paths[0])
		names, _ := fs.Glob(os.DirFS(dir), pattern) // A missing folder has none.
		for _, name := range names {
			if info, err := os.Stat(dir + name); err != nil || !info.IsDir() { // ~/.env is often one of Python's.
				files = append(files, dir+name)
			}
		}
	}
	return files, nil
}

func (e *Environment) readDotenv(file string) error {
	data, err := config.ReadFile(file)
	if err != nil {
		return err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil || slices.Contains(data, 0) {
		return errUnknownHost(file, "it is not UTF-8 text")
	}
	for name, value := range config.ParseDotenv(string(data)) {
		if e.getenv(name) == "" { // The shell's variables go first.
			e.settings[name] = setting{value, name + " in " + file}
		}
	}
	return nil
}
