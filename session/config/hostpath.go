package config

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
)

const maxMounts = 16

// localImage goes by spelling alone, so that what was trusted as a reference
// cannot turn into a file of the host.
var localImage = lazy.Compile(`^[./~]|\.(tar|tgz|tar\.gz|tar\.zst)$`)

// reservedFolder matches what a guest cannot do without.
var reservedFolder = lazy.Compile(`^/(workspace|(proc|sys|dev)(/.*)?)?$`)

// hostPath makes absolute a path that was written in a file in dir.
func hostPath(dir, written string) string {
	if home, err := os.UserHomeDir(); err == nil && (written == "~" || strings.HasPrefix(written, "~/")) {
		return filepath.Join(home, written[1:])
	}
	if filepath.IsAbs(written) {
		return filepath.Clean(written)
	}
	return filepath.Join(dir, written)
}

// hostPatterns returns those of the patterns that can name a file on the host, made absolute.
func hostPatterns(patterns []string) (absolute []string) {
	for _, pattern := range patterns {
		if strings.HasPrefix(pattern, "~/") || filepath.IsAbs(pattern) {
			absolute = append(absolute, hostPath("/", pattern))
		}
	}
	return absolute
}

// ResolveImage returns a reference or an absolute path, or "" for the default image.
func ResolveImage(dir, written string) string {
	switch {
	case written == "debian":
		return ""
	case localImage().MatchString(written):
		return hostPath(dir, written)
	}
	return written
}

func (p Project) checkMounts() error {
	if len(p.Mounts) > maxMounts {
		return p.file.Errorf(tomlfile.Key("mount", maxMounts), "there are more than %d mounts", maxMounts).Hint("Mount a folder above several of them.")
	}
	taken := map[string]bool{}
	return each("mount", p.Mounts, func(key string, mount Mount) error {
		at := path.Clean(mount.At)
		switch {
		case mount.Path == "":
			return p.file.Errorf(key+".path", "the mount has no path").Hint("Name a folder on the host, as in path = \"../handbook\".")
		case !path.IsAbs(at):
			return p.file.Errorf(key+".at", "the mount needs an absolute path in at").Hint("Write, for example, at = \"/mnt/handbook\".")
		case reservedFolder().MatchString(at), taken[at]:
			return p.file.Errorf(key+".at", "%.60q is taken in the sandbox", at).Hint("Give the mount a folder of its own, such as \"/mnt/handbook\".")
		}
		taken[at] = true
		return nil
	})
}

// addMounts adds those of a file in dir. Each replaces one at the same place.
func (s *Settings) addMounts(dir string, mounts []Mount) {
	for _, written := range mounts {
		mount := Mount{Path: hostPath(dir, written.Path), At: path.Clean(written.At)}
		s.Mounts = append(slices.DeleteFunc(s.Mounts, func(m Mount) bool { return m.At == mount.At }), mount)
	}
	slices.SortFunc(s.Mounts, func(a, b Mount) int { return strings.Compare(a.At, b.At) })
}

// dropEscapingMounts leaves out each mount that reads as part of the project but
// that a symlink, which the repository controls, leads elsewhere.
func (s *Settings) dropEscapingMounts(project string) {
	inside := func(path string) bool { return strings.HasPrefix(path+"/", project+"/") }
	s.Mounts = slices.DeleteFunc(s.Mounts, func(m Mount) bool {
		target, err := filepath.EvalSymlinks(m.Path)
		escapes := err == nil && inside(m.Path) && !inside(target)
		if escapes {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%q is not mounted: a symlink leads it out of the project\n"+
				"If you mean to share %q, write that as its path.", m.Path, target))
		}
		return escapes
	})
}
