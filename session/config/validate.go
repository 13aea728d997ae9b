package config

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"cohort/session/config/preset"
	"cohort/session/config/tomlfile"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

// MaxPorts is how many ports a file may forward.
const MaxPorts = 64

// Limits on what a file may ask for.
const (
	maxCPUs        = 255
	minMemory      = 128 * MiB
	maxMemory      = 4 * TiB
	minDisk        = 256 * MiB
	maxDisk        = 8 * TiB
	maxCredentials = 64
	maxText        = 32 << 10 // a command or a variable: the kernel refuses a long argument
)

var (
	agentSyntax = lazy.Compile(`^[a-z0-9][a-z0-9._-]{0,63}$`)
	// A name with an optional :architecture, and =version or /release. It must
	// not pass for an option, nor end in the hyphen that makes apt remove it.
	packageSyntax = lazy.Compile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?([=/][\w.+~:*-]*[\w+~*])?$`)
)

func (p Project) validate() error {
	return cmp.Or(
		p.checkAgent(),
		each("setup", p.Setup, p.checkCommand),
		each("start", p.Start, p.checkCommand),
		p.checkEnv(),
		p.checkSandbox(),
		p.checkUser(),
		p.checkBuild(),
		p.file.OneOf("workspace.mode", "mode", p.Workspace.Mode, "review", "live"),
		each("workspace.exclude", p.Workspace.Exclude, p.checkPattern),
		each("workspace.include", p.Workspace.Include, p.checkPattern),
		checkRange(p.file, "workspace.undo_days", "undo_days", p.Workspace.UndoDays, 1, 3650),
		checkRange(p.file, "workspace.undo_size", "undo_size", p.Workspace.UndoSize, MiB, TiB),
		p.checkMounts(),
		each("egress.presets", p.Egress.Presets, func(key, name string) error {
			return p.file.OneOf(key, "preset", name, preset.Names()...)
		}),
		p.file.OneOf("egress.unlisted", "value of unlisted,", p.Egress.Unlisted, "deny", "ask"),
		each("egress.allow", p.Egress.Allow, p.checkRule),
		each("egress.deny", p.Egress.Deny, p.checkDeny),
		p.checkCredentials(),
	)
}

// each returns the first error among the items of the list at key.
func each[T any](key string, items []T, check func(key string, item T) error) error {
	for i, item := range items {
		if err := check(tomlfile.Key(key, i), item); err != nil {
			return err
		}
	}
	return nil
}

// IsAgentName knows only the form of a name, as users add agents of their own.
func IsAgentName(name string) bool { return agentSyntax().MatchString(name) }

func (p Project) checkAgent() error {
	if !p.file.Has("agent") || IsAgentName(p.Agent) {
		return nil
	}
	return p.file.Errorf("agent", "%.60q is not an agent's name", p.Agent).Hint("Write it in lower case with no spaces, such as \"claude\", \"codex\" or \"shell\".")
}

func (p Project) checkCommand(key, command string) error {
	switch {
	case strings.TrimSpace(command) == "":
		return p.file.Errorf(key, "a command is empty").Hint("Remove it from the list.")
	case len(command) > maxText:
		return p.file.Errorf(key, "a command is longer than %s", Size(maxText)).Hint("Put it in a script, and run that.")
	}
	return nil
}

func (p Project) checkEnv() error {
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		key := tomlfile.Key("env", name)
		switch {
		case !lease.IsVariableName(name):
			return p.file.Errorf(key, "%.60q is not a variable's name", name).Hint("Use letters, digits and underscores, and start with no digit.")
		case len(name)+len(p.Env[name]) > maxText:
			return p.file.Errorf(key, "%.60s is longer than %s", name, Size(maxText)).Hint("Put its text in a file.")
		}
	}
	return nil
}

func (p Project) checkSandbox() error {
	s := p.Sandbox
	if p.file.Has("sandbox.image") && s.Image == "" {
		return p.file.Errorf("sandbox.image", "image is empty").Hint("Remove the line, or write \"debian\".")
	}
	if len(s.Ports) > MaxPorts {
		return p.file.Errorf("sandbox.ports", "there are more than %d ports", MaxPorts).Hint("List those that you open from the host.")
	}
	return cmp.Or(
		p.file.OneOf("sandbox.backend", "backend", s.Backend, backends.Settings()...),
		checkRange(p.file, "sandbox.min_tier", "min_tier", s.MinTier, vm.TierProcess, vm.TierMicroVM),
		checkRange(p.file, "sandbox.cpus", "cpus", s.CPUs, 1, maxCPUs),
		checkRange(p.file, "sandbox.memory", "memory", s.Memory, minMemory, maxMemory),
		checkRange(p.file, "sandbox.disk", "disk", s.Disk, minDisk, maxDisk),
		each("sandbox.ports", s.Ports, func(key string, port int) error {
			return checkRange(p.file, key, "port", port, 1, math.MaxUint16)
		}),
		each("sandbox.packages", s.Packages, func(key, name string) error {
			if packageSyntax().MatchString(name) {
				return nil
			}
			return p.file.Errorf(key, "%.60q is not a Debian package's name", name).Hint("List each on its own, in lower case, as in [\"make\", \"postgresql\"].")
		}),
	)
}

func checkRange[T cmp.Ordered](file *tomlfile.File, key, what string, value, least, most T) error {
	if !file.Has(key) || least <= value && value <= most {
		return nil
	}
	return file.Errorf(key, "%s %v is out of range", what, value).Hint("Give a value from %v to %v.", least, most)
}

func (p Project) checkPattern(key, pattern string) error {
	switch {
	case strings.HasPrefix(pattern, "!"):
		return p.file.Errorf(key, "pattern %.60q is negated", pattern).Hint("Remove the !, and put it in the other of exclude and include.")
	case slices.Contains(strings.Split(pattern, "/"), ".."):
		return p.file.Errorf(key, "pattern %.60q leaves the project", pattern).Hint("Write it from the project's folder down, as in \"data/**\".")
	case pattern == "" || !doublestar.ValidatePattern(pattern):
		return p.file.Errorf(key, "%.60q is not a valid pattern", pattern).Hint("Use * within a name and ** across folders, as in \"data/**\".")
	}
	return nil
}
