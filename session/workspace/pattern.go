package workspace

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// patterns are the globs of Options, each spelled from the project's root.
type patterns []string

func parsePatterns(globs []string) (patterns, error) {
	var parsed patterns
	for _, written := range globs {
		glob := strings.TrimSuffix(written, "/")
		if !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		glob = strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/")
		if !doublestar.ValidatePattern(glob) {
			return nil, problem.New("%q is not a valid pattern", written).Hint("Close each [ and {, or put a backslash before it")
		}
		parsed = append(parsed, glob)
	}
	return parsed, nil
}

// cover reports whether a pattern matches name or a folder above it.
func (p patterns) cover(name string) bool {
	return slices.ContainsFunc(p, func(glob string) bool {
		return strings.Contains(name, files.PlainEnd(glob)) && (doublestar.MatchUnvalidated(glob, name) || doublestar.MatchUnvalidated(glob+"/**", name))
	})
}

// reachInto reports whether a pattern spells out a way into dir. A leading **
// does not, or ".env" would search every node_modules.
func (p patterns) reachInto(dir string) bool {
	depth := strings.Count(dir, "/") + 1
	return slices.ContainsFunc(p, func(glob string) bool {
		parts := strings.Split(glob, "/")
		parts = parts[:min(depth, len(parts))]
		if i := slices.Index(parts, "**"); i == 0 {
			return false
		} else if i > 0 {
			parts = parts[:i+1]
		}
		return doublestar.MatchUnvalidated(strings.Join(parts, "/"), dir)
	})
}
