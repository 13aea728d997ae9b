package match

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/net/http/httpguts"

	"cohort/vm/problem"
)

// A Path is a request's path in its one canonical form.
type Path struct {
	// Clean is decoded, and has no dot segments, ;parameters, backslashes,
	// or doubled or final slashes.
	Clean string
	// Ambiguous means that servers disagree on where the path leads, as with
	// /a/..%2fb. No pattern permits such a path and every pattern forbids it.
	Ambiguous bool
}

// ParsePath reads a path as it was sent, without its query.
func ParsePath(sent string) Path {
	decoded, err := url.PathUnescape(sent)
	if err != nil || !strings.HasPrefix(sent, "/") || strings.Contains(sent, "#") ||
		strings.ContainsFunc(decoded, unicode.IsControl) {
		return Path{Clean: sent, Ambiguous: true}
	}
	flat := flatten(decoded)
	// What ".." removes depends on what a server takes for a separator.
	oddSeparators := flat != decoded || strings.Contains(flat, "//") ||
		strings.Count(flat, "/") != strings.Count(sent, "/")
	ambiguous := oddSeparators && climbs(flat)
	if twice, err := url.PathUnescape(flat); err == nil && twice != flat {
		ambiguous = ambiguous || climbs(flatten(twice))
	}
	return Path{Clean: path.Clean(flat), Ambiguous: ambiguous}
}

// flatten reads backslashes as slashes and drops each segment's ;parameters.
func flatten(p string) string {
	if !strings.ContainsAny(p, `\;`) {
		return p
	}
	segments := strings.Split(strings.ReplaceAll(p, `\`, "/"), "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

func climbs(p string) bool {
	return strings.Contains(p, "/../") || strings.HasSuffix(p, "/..")
}

// A Scope narrows a rule or a credential to some methods and paths. An empty
// list means all.
type Scope struct {
	methods []string
	paths   []string
	folded  []string // paths in lower case
}

// ParseScope reads methods and path patterns. Its error tells a user how to fix them.
func ParseScope(methods, paths []string) (Scope, error) {
	var s Scope
	for _, method := range methods {
		if !httpguts.ValidHeaderFieldName(method) || method == "*" {
			return Scope{}, problem.New("%q is not an HTTP method", method).Hint("List each on its own, as in methods = [\"GET\", \"POST\"], or leave methods out for all")
		}
		s.methods = append(s.methods, strings.ToUpper(method))
	}
	for _, text := range paths {
		pattern, err := parsePathPattern(text)
		if err != nil {
			return Scope{}, err
		}
		s.paths = append(s.paths, pattern)
		s.folded = append(s.folded, strings.ToLower(pattern))
	}
	return s, nil
}

func parsePathPattern(text string) (string, error) {
	rooted := text
	if text == "**" || strings.HasPrefix(text, "**/") {
		rooted = "/" + text
	}
	if !strings.HasPrefix(rooted, "/") {
		return "", problem.New("path %q does not start with a slash", text).Hint("Write %q, or start it with **/ to match at any depth", "/"+text)
	}
	if before, _, ok := strings.Cut(text, "?"); ok {
		return "", problem.New("path %q has a query, and queries are not matched", text).Hint("Write %q", before)
	}
	parsed := ParsePath(rooted)
	if parsed.Ambiguous || !doublestar.ValidatePattern(parsed.Clean) {
		return "", problem.New("path %q is not a valid pattern", text).Hint("Use * within a segment and ** for any number of segments, as in \"/repos/*/issues/**\"")
	}
	return parsed.Clean, nil
}

// Narrow reports whether the scope leaves out any request.
func (s Scope) Narrow() bool { return len(s.methods) > 0 || len(s.paths) > 0 }

// HasMethod reports whether the scope includes a method, given in upper case.
func (s Scope) HasMethod(method string) bool {
	return len(s.methods) == 0 || slices.Contains(s.methods, method)
}

// Permits reports whether a request is certainly inside the scope.
func (s Scope) Permits(method string, p Path) bool {
	return s.HasMethod(method) && (len(s.paths) == 0 || !p.Ambiguous && matchAny(s.paths, p.Clean))
}

// Forbids reports whether a request may be inside the scope. It ignores the
// path's case, as many servers do.
func (s Scope) Forbids(method string, p Path) bool {
	return s.HasMethod(method) && s.MayHavePath(p)
}

// MayHavePath is Forbids for any method.
func (s Scope) MayHavePath(p Path) bool {
	return len(s.paths) == 0 || p.Ambiguous || matchAny(s.folded, strings.ToLower(p.Clean))
}

func matchAny(patterns []string, clean string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, clean) })
}

// Stems returns, in lower case, the whole segments that each pattern starts
// with before any wildcard: "/a/b" for "/a/b/*.txt", and "" for "/**". Every
// path in the scope lies at or under one of them.
func (s Scope) Stems() []string {
	if len(s.folded) == 0 {
		return []string{""}
	}
	stems := make([]string, len(s.folded))
	for i, pattern := range s.folded {
		if wild := strings.IndexAny(pattern, "*?[{"); wild >= 0 {
			pattern = pattern[:strings.LastIndexByte(pattern[:wild], '/')]
		}
		stems[i] = strings.TrimSuffix(pattern, "/")
	}
	return stems
}
