package scenario

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config"
	"cohort/session/config/tomlfile"
	"cohort/session/workspace"
	"cohort/vm/problem"
)

const (
	extension = ".toml"
	maxFiles  = 32 // that one scenario names
)

// A Source is all that a scenario was read from, so that the daemon runs what
// the user was asked about, and opens no file for it.
type Source struct {
	Path string
	Text []byte
	// Files has the schemas and replies that it names, and Folder the real path of its folder.
	Files  map[string][]byte
	Folder string
}

// A fileSource gives a scenario what it names beside itself.
type fileSource interface {
	file(name string) ([]byte, error)
	folder(name string) (string, error)
}

func (s Source) file(name string) ([]byte, error) {
	if data, ok := s.Files[name]; ok {
		return data, nil
	}
	return nil, fmt.Errorf("%s did not come with the scenario", name)
}

func (s Source) folder(string) (string, error) { return s.Folder, nil }

// Parse reads a scenario from its source.
func (s Source) Parse() (*Scenario, error) { return parse(s.Path, s.Text, s) }

// Open reads a scenario file, or all those in a folder.
func Open(path string) ([]*Scenario, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, problem.New("cannot read the scenario: %w", err).Hint("Name a %s file, or a folder of them", extension)
	}
	if !info.IsDir() {
		text, err := readFile(path)
		if err != nil {
			return nil, err
		}
		s, err := parse(path, text, directory(filepath.Dir(path)))
		return []*Scenario{s}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var all []*Scenario
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, extension) && name != config.ProjectFile && name[0] != '.' {
			s, err := directory(path).open(name)
			if err != nil {
				return nil, err
			}
			all = append(all, s)
		}
	}
	if len(all) == 0 {
		return nil, problem.New("%s holds no scenario", path).Hint("A scenario is a %s file with at least one [[turn]]", extension)
	}
	return all, nil
}

func readFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > config.MaxFileBytes {
		return nil, problem.New("%s is larger than %s", path, config.Size(config.MaxFileBytes)).Hint("Keep large files in the scenario's starting folder")
	}
	return config.ReadFile(path)
}

// directory is the folder that a scenario file is in. Nothing outside it is read.
type directory string

func (d directory) open(name string) (*Scenario, error) {
	path := filepath.Join(string(d), name)
	read := d.file
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		read = func(string) ([]byte, error) { return readFile(path) }
	}
	text, err := read(name)
	if err != nil {
		return nil, err
	}
	return parse(path, text, d)
}

func (d directory) resolve(name string) (string, error) {
	if workspace.CheckFolder(string(d)) != nil {
		return "", problem.New("a scenario in your home folder, or above it, can name no other file").Hint("Move it into a folder of its own")
	}
	root, err := filepath.Abs(string(d))
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return "", err
	}
	outside := problem.New("%.80q is outside the scenario's folder", name).Hint("Move it in there. For a starting folder elsewhere, run the test with --folder DIR")
	if !filepath.IsLocal(name) {
		return "", outside
	}
	real, err := filepath.EvalSymlinks(filepath.Join(root, name))
	if err != nil {
		return "", problem.New("cannot find %.80q beside the scenario", name).Hint("A path starts at the folder that the scenario is in")
	}
	inside, err := filepath.Rel(root, real)
	switch {
	case err != nil || !filepath.IsLocal(inside):
		return "", outside
	case inside != "." && strings.Contains("/"+inside, "/."):
		return "", problem.New("%.80q is hidden, as .env and .git are, so a scenario cannot read it", name).Hint("Copy what the test needs to a plain name")
	}
	return real, nil
}

func (d directory) file(name string) ([]byte, error) {
	path, err := d.resolve(name)
	if err != nil {
		return nil, err
	}
	return readFile(path)
}

func (d directory) folder(name string) (string, error) {
	path, err := d.resolve(name)
	if info, statErr := os.Stat(path); statErr == nil && !info.IsDir() {
		return "", problem.New("%.80q is not a folder", name).Hint("Name the folder that the sandbox starts with")
	}
	return path, err
}

//go:embed redteam/*.toml
var redTeam embed.FS

// RedTeam returns the built-in scenarios with the names, or all of them. A
// name may also be the part before a dash, such as "web".
func RedTeam(names ...string) (chosen []*Scenario, err error) {
	paths, _ := fs.Glob(redTeam, "redteam/*"+extension) // The pattern is valid.
	var known []string
	for _, file := range paths {
		known = append(known, nameOf(file))
	}
	for _, name := range names {
		if !slices.ContainsFunc(known, func(k string) bool { return strings.HasPrefix(k+"-", name+"-") }) {
			return nil, problem.New("the red-team pack has no scenario %.60q", name).Hint("%s", tomlfile.Choices(name, known))
		}
	}
	for i, file := range paths {
		if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(known[i]+"-", name+"-") }) {
			continue
		}
		text, _ := redTeam.ReadFile(file) // It was just listed.
		s, err := Source{Path: file, Text: text}.Parse()
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

func nameOf(file string) string { return strings.TrimSuffix(path.Base(file), extension) }
