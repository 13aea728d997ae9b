package config

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config/preset"
	"cohort/session/config/tomlfile"
	"cohort/session/personal"
	"cohort/session/price"
	"cohort/vm/lease"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Clipboard says whether a pane may write the user's clipboard.
type Clipboard string

// The values of `clipboard`.
const (
	ClipboardAsk   Clipboard = "ask"
	ClipboardAllow Clipboard = "allow"
	ClipboardDeny  Clipboard = "deny"
)

// ThisMachine is the value of `host` and --host that names no other.
const ThisMachine = "local"

// Recording says how much of a sandbox's input is kept for a replay.
type Recording string

// The values of `record`. The zero value means RecordShown.
const (
	RecordShown Recording = "shown"
	RecordAll   Recording = "all"
	RecordOff   Recording = "off"
)

// AgentSettings says whether sandboxes get the instructions, skills and settings of the user's own agents.
type AgentSettings string

// The values of `agent_settings`. The zero value means that the user has yet to say, and brings nothing.
const (
	BringSettings AgentSettings = "bring"
	LeaveSettings AgentSettings = "leave"
)

// User is the user's own config.toml. Nothing changes it once it is parsed, so
// copies may share its maps.
type User struct {
	// Theme names a theme; empty lets the deck choose.
	Theme string
	// Keys maps an action, or "prefix", to its key. The deck validates both.
	Keys map[string]string
	// Clipboard is empty only in the zero User, where it means ClipboardAsk.
	Clipboard Clipboard
	Record    Recording
	// Shell is one of personal.Shells, or empty for the user's login shell.
	Shell         string
	AgentSettings AgentSettings
	// Host is where new sandboxes run, named as for --host; empty for this machine.
	Host string
	// Clusters has the settings of clusters, by CONTEXT or CONTEXT/NAMESPACE.
	Clusters map[string]Cluster `json:"-"`
	// Secrets says where the secrets live that are not in the vault.
	Secrets map[string]lease.Source `json:"-"`
	// Providers says, by agent, whose models it uses in place of its maker's.
	Providers map[string]Provider `json:"-"`
	Budget    UserBudget          `json:"-"`
	Prices    price.Table         `json:"-"`

	dir      string
	defaults Project
	presets  preset.Set
}

type userFile struct {
	Project
	Theme     string                  `toml:"theme"`
	Keys      map[string]string       `toml:"keys"`
	Clipboard Clipboard               `toml:"clipboard"`
	Record    Recording               `toml:"record"`
	Host      string                  `toml:"host"`
	Secrets   map[string]secretSource `toml:"secrets"`
	Providers map[string]Provider     `toml:"provider"`
	Clusters  map[string]Cluster      `toml:"kube"`

	Shell         string        `toml:"shell"`
	AgentSettings AgentSettings `toml:"agent_settings"`
	Budget        UserBudget    `toml:"budget"`
	Prices        []price.Price `toml:"price"`
}

type secretSource struct {
	Env     string   `toml:"env"`
	File    string   `toml:"file"`
	Command []string `toml:"command" text:"raw"`
	Google  string   `toml:"google"`
}

// LoadUser reads the config.toml in dir, if there is one, and calls ParseUser.
func LoadUser(dir string) (User, error) {
	data, err := ReadFile(filepath.Join(dir, UserFile))
	if err != nil {
		return User{}, err
	}
	return ParseUser(dir, data)
}

// ParseUser parses data as the config.toml in dir. It is quick: the presets
// that the file names allow nothing until WithPresets has learnt them.
func ParseUser(dir string, data []byte) (User, error) {
	var written userFile
	file, err := decode(filepath.Join(dir, UserFile), data, &written, notInProject)
	if err != nil {
		return User{}, err
	}
	written.name, written.file = UserFile, file
	if filepath.IsAbs(written.Shell) { // Its place in a sandbox is another.
		written.Shell = filepath.Base(written.Shell)
	}
	if err := cmp.Or(
		file.OneOf("clipboard", "value of clipboard,", string(written.Clipboard), string(ClipboardAsk), string(ClipboardAllow), string(ClipboardDeny)),
		file.OneOf("record", "value of record,", string(written.Record), string(RecordShown), string(RecordAll), string(RecordOff)),
		file.OneOf("shell", "shell", written.Shell, personal.Shells...),
		file.OneOf("agent_settings", "value of agent_settings,", string(written.AgentSettings), string(BringSettings), string(LeaveSettings)),
		written.validate(),
	); err != nil {
		return User{}, err
	}
	if err := CheckHost(cmp.Or(written.Host, ThisMachine)); err != nil {
		return User{}, file.Errorf("host", "%w", err)
	}
	user := User{
		Theme: written.Theme, Host: written.Host, Keys: written.Keys, Clipboard: cmp.Or(written.Clipboard, ClipboardAsk),
		Record: written.Record, Secrets: map[string]lease.Source{}, dir: dir, defaults: written.Project,
	}
	user.Providers, user.Shell, user.AgentSettings = written.Providers, written.Shell, written.AgentSettings
	user.Budget, user.Clusters = written.Budget, written.Clusters
	if err := checkClusters(file, written.Clusters); err != nil {
		return User{}, err
	}
	if user.Prices, err = price.Read(file, "price", written.Prices); err != nil {
		return User{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(written.Secrets)) {
		source, err := written.Secrets[name].resolve(dir)
		if err := cmp.Or(lease.ValidateName(name), err); err != nil {
			return User{}, file.Errorf(tomlfile.Key("secrets", name), "%w", err)
		}
		user.Secrets[name] = source
	}
	return user, nil
}

func (s secretSource) resolve(dir string) (lease.Source, error) {
	if s.Env != "" && (!lease.IsVariableName(s.Env) || looksLikeSecret(s.Env)) {
		return lease.Source{}, problem.New("env is not a variable's name").Hint("Write the name alone, with no $, as in env = %q", "GH_TOKEN")
	}
	if len(s.Command) == 1 && !strings.Contains(s.Command[0], "/") && strings.Contains(s.Command[0], " ") {
		return lease.Source{}, problem.New("the command is one word with spaces in it").Hint("List each word on its own, as in %s", `["gh", "auth", "token"]`)
	}
	if s.File != "" {
		s.File = hostPath(dir, s.File)
	}
	if s.Google != "" {
		s.Google = hostPath(dir, s.Google)
	}
	source := lease.Source(s)
	return source, source.Validate()
}

// learntFile, beside config.toml, keeps what the user's presets stand for.
const learntFile = "presets.json"

type learntPresets struct {
	Version int        `json:"version"`
	Presets preset.Set `json:"presets,omitempty"`
}

// WithPresets returns u with the rules of its presets. Each is learnt when it is
// first named, which can take seconds, and kept on disk, so that it never
// changes by itself. After an error u is still fit for use.
func (u User) WithPresets(ctx context.Context, image preset.Image) (User, error) {
	if u.dir == "" {
		return u, nil
	}
	path := filepath.Join(u.dir, learntFile)
	old, err := ReadFile(path)
	if err != nil {
		return u, err
	}
	learnt := learntPresets{Version: 1}
	if len(old) > 0 && (json.Unmarshal(old, &learnt) != nil || learnt.Version != 1) {
		return u, problem.New("%s is damaged, or from a later version", safetext.Escaped(path)).Hint("Delete it, and your presets are learnt again")
	}
	if learnt.Presets, err = (preset.Learner{Image: image}).Learn(ctx, u.defaults.presets(), learnt.Presets); err != nil {
		return u, err
	}
	u.presets = learnt.Presets
	data, err := json.MarshalIndent(learnt, "", "  ")
	if err != nil || bytes.Equal(data, old) || len(old)+len(u.presets) == 0 {
		return u, err
	}
	return u, replaceFile(path, data)
}
