// Package detect looks at a project and proposes its cohort.toml, for `cohort init`.
// What it knows of each language is a data file in toolchains/.
//
// The project is hostile: nothing of it runs, no file outside it is read, and only
// its plain versions, names and URLs reach a command. The package holds no state
// and starts no goroutines.
package detect

import (
	"cmp"
	"context"
	_ "embed" // for the template
	"fmt"
	"path"
	"slices"
	"strings"
	"text/template"

	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/session/config/tomlfile"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const maxNotes = 200

//go:embed cohort.toml.tmpl
var draftText string

// draft is what the template shows. Its notes go to the user.
type draft struct {
	Presets    []string
	AllPresets string
	Registries []*registry
	Downloads  []download
	Setup      []string
	Start      []string
	Env        map[string]string
	Sandbox    config.Sandbox
	Build      config.Build
	Exclude    []string

	Repository      string   // on GitHub, as "owner/name"
	Branches        string   // the pattern of those that the agent may push
	DefaultBranches []string // what is not the agent's among them
	GitHubEnv       string

	path  []string // what goes before the rest of PATH
	notes []string
}

// Options are the user's choices.
type Options struct{ IgnoreDevcontainer bool }

// Propose returns the text of a cohort.toml that fits the project in dir, and
// notes on what it left out and what to do next. It writes nothing.
func Propose(ctx context.Context, dir string, options Options) (text string, notes []string, err error) {
	d := &draft{AllPresets: strings.Join(preset.Names(), ", "), Env: map[string]string{}}
	t, err := openTree(ctx, dir, d.note)
	if err != nil {
		return "", nil, problem.New("cannot look through the project: %w", err).Hint("Name a folder that you can read")
	}
	defer t.root.Close()
	for _, file := range t.files {
		if !sideFolder().MatchString(path.Dir(file)) {
			d.Presets = appendNew(d.Presets, preset.ForFile(path.Base(file))...)
		}
		if path.Base(file) == ".npmrc" {
			d.addNPMRC(file, t.text(file))
		}
	}
	d.leaseRegistries()
	signIn := slices.Clone(d.Start) // Installing needs a private registry's too.

	container := d.readDevcontainer(dir, options)
	d.addToolchains(t, container)
	if len(d.Setup)+len(container.Setup) > 0 {
		d.Setup = slices.Concat(signIn, d.Setup)
	}
	d.noteUnhandled(t, container.HasImage())
	d.addServices(t, container)
	d.addDevcontainer(container)
	if len(d.path) > 0 {
		d.Env["PATH"] = strings.Join(append(d.path, cmp.Or(d.Env["PATH"], "${containerEnv:PATH}")), ":")
	}
	d.addRemote(ctx, dir)
	d.checkPresets(dir)

	if text, err = d.render(); err != nil {
		return "", nil, err
	}
	if _, err := config.Parse(config.ProjectFile, []byte(text)); err != nil {
		d.noteProblem("Correct this first", err)
	}
	return text, append(d.notes, fmt.Sprintf("Read %s, then accept it with: cohort trust", config.ProjectFile)), ctx.Err()
}

func (d *draft) checkPresets(dir string) {
	slices.Sort(d.Presets)
	for _, name := range d.Presets {
		if err := preset.Lacks(name, dir); err != nil {
			d.noteProblem("The preset "+name, err)
		}
	}
}

func (d *draft) render() (string, error) {
	list := func(items []string) string {
		quoted := make([]string, len(items))
		for i, item := range items {
			quoted[i] = tomlfile.Quote(item)
		}
		return "[" + strings.Join(quoted, ", ") + "]"
	}
	var out strings.Builder
	err := template.Must(template.New("").Funcs(template.FuncMap{"quote": tomlfile.Quote, "list": list}).Parse(draftText)).Execute(&out, d)
	return out.String(), err
}

func (d *draft) note(format string, args ...any) {
	if len(d.notes) < maxNotes {
		d.notes = appendNew(d.notes, safetext.Escaped(fmt.Sprintf(format, args...)))
	} else if len(d.notes) == maxNotes {
		d.notes = append(d.notes, "More was left out than can be listed.")
	}
}

func (d *draft) noteProblem(what string, err error) {
	d.note("%s: %s", what, strings.ReplaceAll(problem.Text(err), "\n", ". "))
}

// appendNew appends the items that list lacks.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
