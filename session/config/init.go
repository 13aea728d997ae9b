package config

import (
	"context"
	_ "embed" // for the template
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"cohort/session/config/preset"
	"cohort/session/config/tomlfile"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Bounds on the look at a project, which may be a huge monorepo.
const (
	surveyDepth   = 4
	surveyFolders = 5000
)

//go:embed init.toml.tmpl
var draftText string

// draft is what the template shows. Its notes go to the user.
type draft struct {
	Presets    []string
	AllPresets string
	Registries []*npmRegistry
	Downloads  []download
	Packages   []string
	Setup      []string
	Start      []string
	Env        map[string]string
	Exclude    []string

	Repository      string   // on GitHub, as "owner/name"
	Branches        string   // the pattern of those that the agent may push
	DefaultBranches []string // what is not the agent's among them
	GitHubEnv       string

	notes []string
}

// A download is where a toolchain comes from.
type download struct{ Why, Host, Path string }

// Init returns the text of a cohort.toml that fits the project in dir, and
// notes on what to do next. It writes nothing and runs nothing of the project's.
func Init(ctx context.Context, dir string) (text string, notes []string, err error) {
	files, err := listProjectFiles(ctx, dir)
	if err != nil {
		return "", nil, problem.New("cannot look through the project: %w", err).Hint("Name a folder that you can read")
	}
	d := draft{AllPresets: strings.Join(preset.Names(), ", "), Env: map[string]string{}}
	for _, file := range files {
		d.Presets = union(d.Presets, preset.ForFile(filepath.Base(file)))
		if filepath.Base(file) == ".npmrc" {
			d.addNPMRC(dir, file)
		}
	}
	d.leaseRegistries()
	d.addToolchains(tree{dir, files})
	d.addServices(tree{dir, files})
	d.addRemote(ctx, dir)
	d.note("Read %s, then accept it with: cohort trust", ProjectFile)

	var out strings.Builder
	list := func(items []string) string { return "[" + strings.Join(mapped(items, tomlfile.Quote), ", ") + "]" }
	page := template.Must(template.New("").Funcs(template.FuncMap{"quote": tomlfile.Quote, "list": list}).Parse(draftText))
	if err := page.Execute(&out, d); err != nil {
		return "", nil, err
	}
	return out.String(), d.notes, ctx.Err()
}

func (d *draft) note(format string, args ...any) {
	if note := safetext.Escaped(fmt.Sprintf(format, args...)); !slices.Contains(d.notes, note) {
		d.notes = append(d.notes, note)
	}
}

// foreignFolders hold other people's code, or what a build made.
var foreignFolders = []string{"node_modules", "vendor", "third_party", "target", "dist", "venv", "testdata", "fixtures"}

// listProjectFiles lists the project's own files, relative to dir and shallowest first.
// It follows no symlink.
func listProjectFiles(ctx context.Context, dir string) ([]string, error) {
	var files []string
	folders := []string{"."}
	for i := 0; i < min(len(folders), surveyFolders) && ctx.Err() == nil; i++ {
		entries, err := os.ReadDir(filepath.Join(dir, folders[i]))
		if err != nil && i == 0 {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			path := filepath.Join(folders[i], name)
			switch {
			case !entry.IsDir():
				files = append(files, path)
			case name[0] != '.' && !slices.Contains(foreignFolders, name) && strings.Count(path, "/") < surveyDepth:
				folders = append(folders, path)
			}
		}
	}
	return files, ctx.Err()
}
