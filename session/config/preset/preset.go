// Package preset turns the name of a service into the egress rules that it
// needs. Each preset is a data file. A package registry's hosts are in none of
// them: they are learnt from the package manager and from the index itself.
//
// The package holds no state. Learn's goroutines and child processes end
// before it returns.
package preset

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"

	"cohort/session/config/tomlfile"
	"cohort/vm/egress"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A Preset is what one name stood for when it was learnt. It is stored as JSON.
type Preset struct {
	Allow []egress.Rule `json:"allow,omitempty"`
	// These point the guest's package manager at the host's mirror. Setup's shell
	// commands run once, before the project's own, and Start's at each boot.
	Env   map[string]string `json:"env,omitempty"`
	Setup []string          `json:"setup,omitempty"`
	Start []string          `json:"start,omitempty"`
	// Problem says why rules may be missing and, on its later lines, the way out.
	Problem string `json:"problem,omitempty"`
}

// A Set holds presets by name.
type Set map[string]Preset

// Renew gives each preset that learns nothing from the host today's rules. Like
// an agent's, they are part of Cohort, so that a release can close a way out.
func (s Set) Renew() {
	for name := range s {
		if def, known := definitions()[name]; known && def.Manager == "" {
			s[name] = def.learn(context.Background(), host{})
		}
	}
}

// Registries holds the URLs that the image's package managers use.
type Registries struct {
	Apt []string
	NPM string
	Pip string
}

// Image reports the registries of the guest's image. It is called only for apt
// and for a package manager that the host lacks, so it may build the image.
type Image func(context.Context) (Registries, error)

// definition is one data file.
type definition struct {
	// Files are patterns for the names of files that show that a project needs it.
	Files []string `toml:"files"`
	// Manager names the package manager that knows the hosts.
	Manager string `toml:"manager"`
	// Allow holds whole rules. Index holds rules with no host, whose paths are
	// below the URL of each index that the manager reports.
	Allow []rule `toml:"allow"`
	Index []rule `toml:"index"`
}

type rule struct {
	Host    string   `toml:"host"`
	Ports   []int    `toml:"ports"`
	Methods []string `toml:"methods"`
	Paths   []string `toml:"paths"`
}

//go:embed data/*.toml
var data embed.FS

var definitions = sync.OnceValue(func() map[string]definition {
	byName := map[string]definition{}
	files, _ := fs.Glob(data, "data/*.toml") // the pattern is valid
	for _, file := range files {
		var def definition
		text, _ := data.ReadFile(file) // it is embedded
		if _, err := tomlfile.Decode(file, text, &def, nil); err != nil {
			panic(err)
		}
		byName[strings.TrimSuffix(path.Base(file), ".toml")] = def
	}
	return byName
})

// Names lists the presets, sorted.
func Names() []string { return slices.Sorted(maps.Keys(definitions())) }

// ForFile lists the presets that a project needs if it has a file of this name.
func ForFile(name string) []string {
	var names []string
	for preset, def := range definitions() {
		if slices.ContainsFunc(def.Files, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // a bad pattern matches nothing
			return matched
		}) {
			names = append(names, preset)
		}
	}
	return names
}

// Lacks returns the problem that the preset would have, if neither the host nor
// the image has the package manager that it asks.
func Lacks(name, project string) error {
	m := managers[definitions()[name].Manager]
	if m.ask == nil || m.inImage != nil {
		return nil
	}
	if _, err := (host{env: environWithout(project)}).lookPath(m.program); err != nil {
		return m.cannotLearn(err)
	}
	return nil
}

// A Learner finds what presets stand for on this host.
type Learner struct {
	// Image may be nil if there is none to ask.
	Image Image
	// Project is a folder of which nothing may run or be heeded.
	Project string

	lookup func(ctx context.Context, network, name string) ([]netip.Addr, error) // nil for the system's
}

// Learn returns the named presets. One that known has is kept as it is, unless
// it has a Problem that is now gone. A registry that cannot be found or reached
// is such a Problem, and no error: a sandbox must start while the host is offline.
func (l Learner) Learn(ctx context.Context, names []string, known Set) (Set, error) {
	for _, name := range names {
		if _, ok := definitions()[name]; !ok {
			return nil, problem.New("unknown preset %q", name).Hint("The presets are %s", strings.Join(Names(), ", "))
		}
	}
	image := sync.OnceValues(func() (Registries, error) {
		if l.Image == nil {
			return Registries{}, nil
		}
		return l.Image(ctx)
	})
	h := host{env: environWithout(l.Project), image: image, lookup: l.lookup}
	if h.lookup == nil {
		h.lookup = net.DefaultResolver.LookupNetIP
	}
	presets := make([]Preset, len(names))
	var learning sync.WaitGroup
	for i, name := range names {
		learning.Go(func() {
			old, isKnown := known[name]
			presets[i] = old
			if isKnown && old.Problem == "" {
				return
			}
			if fresh := definitions()[name].learn(ctx, h); fresh.Problem == "" || len(old.Allow) == 0 {
				presets[i] = fresh
			}
		})
	}
	learning.Wait()
	set := Set{}
	for i, name := range names {
		set[name] = presets[i]
	}
	return set, ctx.Err()
}

func (def definition) learn(ctx context.Context, h host) Preset {
	var p Preset
	for _, r := range def.Allow {
		p.Allow = append(p.Allow, egress.Rule{Host: r.Host, Ports: r.Ports, Methods: r.Methods, Paths: r.Paths})
	}
	if def.Manager == "" {
		return p
	}
	if err := p.learnRegistry(ctx, h, managers[def.Manager], def.Index); err != nil {
		lines := strings.Split(problem.Text(err), "\n")
		for i := range lines {
			lines[i] = fmt.Sprintf("%.300s", safetext.Escaped(lines[i]))
		}
		p.Problem = strings.Join(lines, "\n")
	}
	return p
}
