package agent

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cohort/session/personal"
	"cohort/session/personal/settings"
	"cohort/vm/problem"
)

const promptMark = "{prompt}"

// VolumePath is where a sandbox that booted with the agent sees its package.
func (p *Profile) VolumePath() string { return "/opt/cohort/" + p.name }

// CopyPath is where to copy the package for a sandbox that booted without it.
func (p *Profile) CopyPath() string { return "/var/tmp/cohort-" + p.name + ".part" }

// NeedsCopy is the exit status of Install in a sandbox that does not have the package.
const NeedsCopy = 3

var (
	//go:embed install.sh
	installScript string
	//go:embed launch.sh
	launchScript string
)

// Install is the command that puts the agent on a sandbox's PATH and seeds its
// settings. It may run any number of times. token stands in for the agent's key.
func (p *Profile) Install(release Release, token string) []string {
	argv := []string{"sh", "-c", installScript, "cohort", p.name, release.Program, p.VolumePath(), p.CopyPath(),
		fmt.Sprint(p.signsIn), p.SignIn.File, p.SignIn.Logout}
	for _, name := range slices.Sorted(maps.Keys(p.Files)) {
		argv = append(argv, name, p.fill(name, token))
	}
	return argv
}

func (p *Profile) fill(name, token string) string {
	const shown = 20 // Claude Code knows a key by this much of its end.
	return strings.NewReplacer("{token}", token, "{token_end}", token[max(0, len(token)-shown):]).Replace(p.Files[name])
}

// Settings returns those of the Files that are merged into the user's. token is as for Install,
// which writes the others where they are missing.
func (p *Profile) Settings(token string) map[string]personal.File {
	files := map[string]personal.File{}
	for name := range p.Files {
		file := personal.File{Content: []byte(p.fill(name, token)), Mode: 0o600}
		if p.signsIn { // Signing in may have edited it.
			file.Assumed = file.Content
		}
		if _, err := settings.Parse(name, file.Content); err == nil && settings.Knows(name) && name != p.SignIn.File {
			files[name] = file
		}
	}
	return files
}

// Start is the command that opens the agent at its prompt, or with one if that is given.
func (p *Profile) Start(prompt string) []string {
	if prompt == "" {
		return p.afterLogin(p.launch(nil, "", nil))
	}
	return p.afterLogin(p.launch(withPrompt(p.Prompt, prompt), "", nil))
}

// Reopen is the command that goes on with the latest conversation, if there is one.
func (p *Profile) Reopen() []string { return p.afterLogin(p.launch(nil, p.Conversations, p.Continue)) }

// Ask is the command that answers one prompt without a terminal.
func (p *Profile) Ask(prompt string) ([]string, error) {
	if len(p.Headless) == 0 {
		return nil, problem.New("%s cannot run without a terminal", p.Title).Hint("Its profile needs headless = […]")
	}
	return p.launch(withPrompt(p.Headless, prompt), "", nil), nil
}

func withPrompt(args []string, prompt string) (filled []string) {
	for _, arg := range args {
		filled = append(filled, strings.ReplaceAll(arg, promptMark, prompt))
	}
	return filled
}

// launch runs the agent with args, and also with more if the pattern is empty or matches a file.
func (p *Profile) launch(args []string, pattern string, more []string) []string {
	program := p.Program
	if p.Package != "" {
		program = p.name
	}
	return slices.Concat([]string{"sh", "-c", launchScript, "cohort", pattern, fmt.Sprint(len(more)), program}, p.Args, args, more)
}
