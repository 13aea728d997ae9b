// Package config reads what people write: a project's cohort.toml, the user's
// config.toml and the user's grants. It says what a new cohort.toml would
// change, and merges all three into a sandbox's Settings.
//
// A cohort.toml is hostile until it is trusted. The caller keeps the trusted
// Manifest; this package owns only the files beside config.toml. Parsed values
// never change, and only Watch leaves a goroutine running.
package config

import (
	"fmt"
	"path/filepath"
	"slices"

	"cohort/session/config/tomlfile"
	"cohort/vm"
	"cohort/vm/problem"
)

// Project is a cohort.toml as it was written: a key that is absent is zero.
type Project struct {
	Agent       string            `toml:"agent"`
	Setup       []string          `toml:"setup" text:"raw"`
	Start       []string          `toml:"start" text:"raw"`
	Env         map[string]string `toml:"env" text:"raw"`
	Sandbox     Sandbox           `toml:"sandbox"`
	Build       Build             `toml:"build"`
	Workspace   Workspace         `toml:"workspace"`
	Mounts      []Mount           `toml:"mount"`
	Egress      Egress            `toml:"egress"`
	Credentials []Credential      `toml:"credential"`
	Budget      Budget            `toml:"budget"`

	name string // of the file, without its folder
	file *tomlfile.File
}

// Sandbox is the [sandbox] table.
type Sandbox struct {
	Backend  string   `toml:"backend"`
	MinTier  vm.Tier  `toml:"min_tier"`
	Image    string   `toml:"image"`
	User     string   `toml:"user"`
	Packages []string `toml:"packages"`
	CPUs     int      `toml:"cpus"`
	Memory   Size     `toml:"memory"`
	Disk     Size     `toml:"disk"`
	Ports    []int    `toml:"ports"`
}

// Workspace is the [workspace] table.
type Workspace struct {
	Mode    string   `toml:"mode"`
	Exclude []string `toml:"exclude"`
	Include []string `toml:"include"`
	// UndoDays and UndoSize bound what is kept of the files that applies replaced.
	UndoDays int  `toml:"undo_days"`
	UndoSize Size `toml:"undo_size"`
}

// Mount is one [[mount]].
type Mount struct {
	Path string `toml:"path"`
	At   string `toml:"at"`
}

// Egress is the [egress] table.
type Egress struct {
	Presets  []string `toml:"presets"`
	Unlisted string   `toml:"unlisted"`
	Allow    []Rule   `toml:"allow"`
	Deny     []Rule   `toml:"deny"`
}

// Rule is one [[egress.allow]] or [[egress.deny]]. See egress.Rule.
type Rule struct {
	Host         string   `toml:"host"`
	Ports        []int    `toml:"ports"`
	Methods      []string `toml:"methods"`
	Paths        []string `toml:"paths"`
	Refs         []string `toml:"refs"`
	Tools        []string `toml:"tools"`
	Repositories []string `toml:"repositories"`
	Inspect      *bool    `toml:"inspect"`
	Via          string   `toml:"via"`
	Private      bool     `toml:"private"`
}

// Credential is one [[credential]]. See lease.Credential.
type Credential struct {
	Secret  string   `toml:"secret"`
	Env     string   `toml:"env"`
	Prefix  string   `toml:"prefix"`
	Hosts   []string `toml:"hosts"`
	Header  string   `toml:"header"`
	Query   string   `toml:"query"`
	SigV4   bool     `toml:"sigv4"`
	Methods []string `toml:"methods"`
	Paths   []string `toml:"paths"`
	TTL     Duration `toml:"ttl"`
	Renew   *bool    `toml:"renew"`

	OtherCredentials bool `toml:"other_credentials"`
}

const moveToUser = "Move it to your own " + UserFile + "."

var errNameSecret = problem.New("a credential names a secret, and cannot hold or fetch one").
	Hint(`Write secret = "NAME", and run: cohort secret set NAME`)

// notInProject explains the keys that only the user may set, or nobody.
var notInProject = map[string]error{
	"theme":     problem.New("theme is each person's choice, not a project's").Hint(moveToUser),
	"keys":      problem.New("[keys] is each person's choice, not a project's").Hint(moveToUser),
	"clipboard": problem.New("a project cannot decide who writes your clipboard").Hint(moveToUser),
	"host":      problem.New("a project cannot choose the machine that it runs on").Hint(moveToUser),
	"kube":      problem.New("a project cannot decide how a cluster runs it").Hint(moveToUser),
	"record":    problem.New("a project cannot decide what of your input is recorded").Hint(moveToUser),
	"provider":  problem.New("a project cannot choose whose models you use, or where your key goes").Hint(moveToUser),
	"secrets":   problem.New("a project cannot have [secrets]: it would read files and run commands on the host").Hint(moveToUser),

	"shell":          problem.New("the shell is each person's choice, not a project's").Hint(moveToUser),
	"agent_settings": problem.New("a project cannot ask for your own agent's settings").Hint(moveToUser),

	"price":              problem.New("a project cannot say what models cost").Hint(moveToUser),
	"budget.usd_per_day": problem.New("usd_per_day covers all your projects, so no project can set it").Hint(moveToUser + " Here, usd limits each of the project's sandboxes."),

	"sandbox.host": problem.New("a project cannot choose the machine that it runs on").Hint("Use --host, or put host at the top of your own " + UserFile + "."),

	"credential.value":    errNameSecret,
	"credential.token":    errNameSecret,
	"credential.password": errNameSecret,
	"credential.command":  errNameSecret,
	"credential.file":     errNameSecret,
}

// Parse reads the text of a cohort.toml. filename is for its errors.
func Parse(filename string, data []byte) (Project, error) {
	var p Project
	file, err := decode(filename, data, &p, notInProject)
	if err != nil {
		return Project{}, err
	}
	p.name, p.file = filepath.Base(filename), file
	if err := p.validate(); err != nil {
		return Project{}, err
	}
	return p, nil
}

// presets names the presets that p needs. Packages cannot install without apt's.
func (p Project) presets() []string {
	if len(p.Sandbox.Packages) > 0 {
		return asSet(slices.Concat(p.Egress.Presets, []string{"apt"}))
	}
	return asSet(p.Egress.Presets)
}

// where names the place of a list's item, for a rule's Source.
func (p Project) where(list string, item int) string {
	return fmt.Sprintf("%s:%d", p.name, p.file.Line(tomlfile.Key(list, item)))
}
