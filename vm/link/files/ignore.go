package files

import (
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

// A rule is one line of an ignore file. The guest reads these itself, since
// its image need not have git.
type rule struct {
	dir      string // of the ignore file, with a final slash; empty at the root
	glob     string
	anchored bool // the glob is for the path from dir, and not the last part
	dirsOnly bool
	negated  bool
}

// PlainEnd returns text that ends each name which the glob matches. Few names have it, and it is quick to look for.
func PlainEnd(glob string) string {
	for i := len(glob) - 1; i >= 0; i-- {
		switch c := glob[i]; {
		case c == '*', c == '?', c == ']', c == '}', c == '\\', c == '/', c >= utf8.RuneSelf:
			return glob[i+1:]
		}
	}
	return glob
}

func match(glob, name string) bool {
	return strings.HasSuffix(name, PlainEnd(glob)) && doublestar.MatchUnvalidated(glob, name)
}

// rules are in rising precedence.
type rules []rule

// gitGlob respells what doublestar reads otherwise than git.
var gitGlob = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

func parseRules(dir, text string) (parsed rules) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		glob := strings.TrimRight(line, " ")
		if strings.HasSuffix(glob, `\`) && glob != line {
			glob += " "
		}
		if glob == "" || glob[0] == '#' {
			continue
		}
		r := rule{dir: strings.TrimPrefix(dir+"/", "./")}
		glob, r.negated = strings.CutPrefix(glob, "!")
		glob, r.dirsOnly = strings.CutSuffix(glob, "/")
		r.anchored = strings.Contains(glob, "/")
		if strings.HasSuffix(glob, "/**") {
			glob += "/*" // what the folder holds, and not itself
		}
		if r.glob = gitGlob.Replace(strings.TrimPrefix(glob, "/")); doublestar.ValidatePattern(r.glob) {
			parsed = append(parsed, r)
		}
	}
	return parsed
}

func (all rules) ignore(name string, isDir bool) bool {
	base := path.Base(name)
	for _, r := range slices.Backward(all) {
		subject := base
		if r.anchored {
			subject = name[len(r.dir):]
		}
		if (isDir || !r.dirsOnly) && match(r.glob, subject) {
			return !r.negated
		}
	}
	return false
}

// IgnoredBy returns a test of whether the .gitignore in dir, with this text, leaves out a
// file under dir or a folder on the way to it.
func IgnoredBy(dir, text string) func(name string) bool {
	all := parseRules(dir, text)
	return func(name string) bool {
		for isDir := false; name != dir && name != "."; name, isDir = path.Dir(name), true {
			if all.ignore(name, isDir) {
				return true
			}
		}
		return false
	}
}

// withRulesOf adds the rules that a folder has for itself.
func (all rules) withRulesOf(f *Folder, dir string) rules {
	const maxRules = 1 << 20
	for _, name := range []string{".git/info/exclude", ".gitignore"} {
		if file, err := f.Open(path.Join(dir, name)); err == nil {
			text, _ := io.ReadAll(io.LimitReader(file, maxRules)) // What cannot be read ignores nothing.
			file.Close()
			all = slices.Concat(all, parseRules(dir, string(text)))
		}
	}
	// A linked worktree is another checkout of the project, and no part of this one.
	if file, err := f.Open(path.Join(dir, ".git")); err == nil {
		link, _ := io.ReadAll(io.LimitReader(file, maxName)) // A folder has no text.
		file.Close()
		if dir != "." && strings.Contains(string(link), "/.git/worktrees/") {
			all = slices.Concat(all, parseRules(dir, "*"))
		}
	}
	return all
}
