package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cohort/session/config/preset"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// What a sandbox gets when no file says otherwise.
const (
	defaultCPUs   = 2
	defaultMemory = 2 * GiB
	defaultDisk   = 20 * GiB

	defaultUndoDays = 7
	defaultUndoSize = 4 * GiB
)

// Settings is everything that a project's sandboxes run with.
type Settings struct {
	Agent string // empty if no file names one
	// Image is a reference for image.Cache.Get. It is empty for Debian.
	Image string
	// Build says how Image is made, if it names a Dockerfile.
	Build BuildSettings
	// Bare is for a sandbox that gets nothing but its image and its gateway. No file sets it.
	Bare   bool
	Mounts []Mount // with absolute paths, sorted by At
	// MountInclude has patterns of host paths that a mount holds although they are secret.
	MountInclude []string
	Resources    vm.Resources
	Backend      string  // "auto" or a back end's name
	MinTier      vm.Tier // 0 if there is no floor
	// Env is for every program in the guest. Beside [env] it has what presets and
	// git need. The credentials' own variables are not in it.
	Env         map[string]string
	Packages    []string
	Setup       []string // shell commands, run once
	Start       []string // shell commands, run at every boot
	Ports       []int
	Workspace   Workspace
	Rules       egress.Rules
	Credentials []lease.Credential
	// Warnings says what was asked for and is missing; later lines are the way out.
	Warnings []string
	// Withheld says the same of what no trust can give, and is worth saying at each boot.
	Withheld []string
}

// DefaultResources is the size of a sandbox for which no file sets one.
func DefaultResources() vm.Resources {
	return vm.Resources{CPUs: defaultCPUs, MemoryBytes: int64(defaultMemory), DiskBytes: int64(defaultDisk)}
}

// Merge lays the trusted file of the project in dir, a real path, over the
// user's defaults. Single values replace the user's and lists add to them, so
// the user's denies stay. min_tier is the higher of the two.
func Merge(user User, grants Grants, dir string, trusted Manifest, now time.Time) Settings {
	u, p := user.defaults, trusted.project
	granted, own, asked := grants.rules(dir, now), u.rules(user.presets), p.rules(trusted.presets)
	s := Settings{
		Agent: cmp.Or(p.Agent, u.Agent),
		Resources: vm.Resources{
			CPUs:        cmp.Or(p.Sandbox.CPUs, u.Sandbox.CPUs, defaultCPUs),
			MemoryBytes: int64(cmp.Or(p.Sandbox.Memory, u.Sandbox.Memory, defaultMemory)),
			DiskBytes:   int64(cmp.Or(p.Sandbox.Disk, u.Sandbox.Disk, defaultDisk)),
		},
		Backend:  cmp.Or(p.Sandbox.Backend, u.Sandbox.Backend, "auto"),
		MinTier:  max(p.Sandbox.MinTier, u.Sandbox.MinTier),
		Env:      map[string]string{},
		Packages: union(u.Sandbox.Packages, p.Sandbox.Packages),
		Ports:    union(u.Sandbox.Ports, p.Sandbox.Ports),
		Workspace: Workspace{
			Mode:     cmp.Or(p.Workspace.Mode, u.Workspace.Mode, "review"),
			Exclude:  union(u.Workspace.Exclude, p.Workspace.Exclude),
			Include:  union(u.Workspace.Include, p.Workspace.Include),
			UndoDays: cmp.Or(p.Workspace.UndoDays, u.Workspace.UndoDays, defaultUndoDays),
			UndoSize: cmp.Or(p.Workspace.UndoSize, u.Workspace.UndoSize, defaultUndoSize),
		},
		Rules: egress.Rules{
			Allow: slices.Concat(own.Allow, asked.Allow, granted.Allow),
			Deny:  slices.Concat(own.Deny, asked.Deny, granted.Deny),
			Ask:   cmp.Or(p.Egress.Unlisted, u.Egress.Unlisted) == "ask",
		},
		Credentials: mergeCredentials(u, p),
	}
	s.Credentials = slices.DeleteFunc(s.Credentials, func(c lease.Credential) bool { return s.withhold(c.CheckService()) })
	s.addMounts(user.dir, u.Mounts)
	s.addMounts(dir, slices.DeleteFunc(slices.Clone(p.Mounts), func(m Mount) bool { return s.withhold(checkMount(dir, m)) }))
	s.dropEscapingMounts(dir)
	s.MountInclude = hostPatterns(u.Workspace.Include)
	s.addPresets(user.presets, trusted.presets)
	s.addImage(user, dir, trusted)
	s.Setup = slices.Concat(s.Setup, u.Setup, p.Setup)
	s.Start = slices.Concat(s.Start, u.Start, p.Start)
	maps.Copy(s.Env, u.Env)
	maps.Copy(s.Env, p.Env)
	for _, c := range s.Credentials {
		delete(s.Env, c.Env)
	}
	addGitEnv(s.Env, s.Credentials)
	return s
}

// withhold notes a refusal, and reports whether there is one.
func (s *Settings) withhold(refusal error) bool {
	if refusal != nil {
		s.Withheld = append(s.Withheld, "The sandbox starts without part of its settings, as "+problem.Text(refusal))
	}
	return refusal != nil
}

func union[T cmp.Ordered](a, b []T) []T { return asSet(slices.Concat(a, b)) }

// mergeCredentials leaves out a default whose variable the project uses itself.
func mergeCredentials(user, project Project) []lease.Credential {
	asked := mapped(project.Credentials, Credential.lease)
	defaults := slices.DeleteFunc(mapped(user.Credentials, Credential.lease), func(c lease.Credential) bool {
		_, set := project.Env[c.Env]
		return set || slices.ContainsFunc(asked, func(other lease.Credential) bool { return other.Env == c.Env })
	})
	slices.SortFunc(asked, func(a, b lease.Credential) int { return strings.Compare(identity(a), identity(b)) })
	return slices.Concat(asked, defaults)
}

func (s *Settings) addPresets(user, project preset.Set) {
	all := preset.Set{}
	maps.Copy(all, user)
	maps.Copy(all, project)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		maps.Copy(s.Env, all[name].Env)
		s.Setup = append(s.Setup, all[name].Setup...)
		s.Start = append(s.Start, all[name].Start...)
		if problem := all[name].Problem; problem != "" {
			s.Warnings = append(s.Warnings, fmt.Sprintf("preset %s: %s", name, problem))
		}
	}
}
