// Package bring picks out what a sandbox may have of the user's own agent: its
// instructions, skills, commands and settings, and never a sign-in, a history or a
// key. Only what a profile lists is read. It holds no state and starts no goroutines.
package bring

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
)

// Spec is the [bring] table of an agent's profile. Its paths start at the home folder.
type Spec struct {
	// Files are brought whole. Each is a file, a folder, or a pattern in one folder.
	Files []string `toml:"files"`
	// Moved has where the host keeps a path when the variable in that place is set.
	Moved    map[string]string `toml:"moved"`
	Settings []Settings        `toml:"settings"`
}

// Settings lists what is brought of some JSON or TOML files, beside the switches at
// their top. Keys are joined by dots, and each may be a pattern.
type Settings struct {
	Files []string `toml:"files"`
	Keep  []string `toml:"keep"`
	// Servers is the table of MCP servers.
	Servers string `toml:"servers"`
	// Hooks hold commands. Each is kept if all that it runs are scripts among the Spec's Files.
	Hooks []string `toml:"hooks"`
	// State marks files that mostly hold what the agent remembers. Their switches stay behind.
	State bool `toml:"state"`
}

// Check refuses a Spec that leads out of the home folder.
func (s Spec) Check(file *tomlfile.File) error {
	paths := slices.Concat(s.Files, slices.Sorted(maps.Keys(s.Moved)))
	for _, settings := range s.Settings {
		paths = append(paths, settings.Files...)
		for _, name := range settings.Files {
			if !slices.Contains([]string{".json", ".jsonc", ".toml"}, path.Ext(name)) {
				return file.Errorf("bring.settings", "%.60q is neither JSON nor TOML", name).Hint("Name a .json, .jsonc or .toml file.")
			}
		}
	}
	for _, name := range paths {
		if !fs.ValidPath(name) || name == "." || strings.HasPrefix(name, "~") {
			return file.Errorf("bring", "%.60q is not a path inside the home folder", name).Hint("Write it like \".agent/skills\".")
		}
	}
	return nil
}
