package guestgit

import (
	"context"
	_ "embed"
	"path"
	"slices"
	"strconv"
	"strings"

	"cohort/session/workspace/git"
)

//go:embed survey.sh
var survey string

// A Repository is what one of the sandbox's repositories holds besides its files.
type Repository struct {
	// Dir is its folder, from the workspace's root.
	Dir string
	// Unreadable means that git failed in it, so that the rest may lack something.
	Unreadable bool
	// Tips has the refs, stashes and HEADs whose commits are neither on a remote nor among those that Survey got.
	Tips      []Named
	Checkouts []Checkout
	// Ignored has the files and folders in them that git ignores, from the workspace's root.
	Ignored []string
}

// Named is an object with the name of its ref or its file.
type Named struct{ ID, Name string }

// A Checkout is a work tree of a Repository.
type Checkout struct {
	// Dir is absolute if it is outside the workspace.
	Dir, Head string
	// Unfinished is the command that it is in the middle of, if any.
	Unfinished string
	// Dirty has the files that are new or changed.
	Dirty []string
	// Staged has the files whose staged version is neither the committed one nor the one on disk.
	Staged []Named
}

// Survey looks for work in every repository. elsewhere has commits that need no look.
func (g Git) Survey(ctx context.Context, elsewhere []string) (all []Repository, err error) {
	answer, err := g.ask(ctx, existing+survey, elsewhere...)
	for _, text := range strings.Split("\n"+answer, "\nrepository ")[1:] {
		all = append(all, readRepository(text))
	}
	return all, err
}

func readRepository(text string) Repository {
	dir, text, _ := strings.Cut(text, "\n")
	r, only := Repository{Dir: path.Clean(dir)}, map[string]bool{}
	for line := range strings.Lines(text) {
		switch kind, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); {
		case kind == "unreadable":
			r.Unreadable = true
		case kind == "tip":
			id, name, _ := strings.Cut(rest, " ")
			r.Tips = append(r.Tips, Named{id, name})
		case kind == "only":
			only[rest] = git.IsID(rest)
		case kind == "checkout":
			r.Checkouts = append(r.Checkouts, Checkout{Dir: path.Clean(rest)})
		case len(r.Checkouts) == 0:
		case kind == "status" && strings.HasPrefix(rest, "! "):
			r.Ignored = append(r.Ignored, path.Join(r.Checkouts[len(r.Checkouts)-1].Dir, unquote(rest[2:])))
		default:
			r.Checkouts[len(r.Checkouts)-1].read(kind, rest)
		}
	}
	r.Tips = slices.DeleteFunc(r.Tips, func(tip Named) bool { return !only[tip.ID] })
	return r
}

func (c *Checkout) read(kind, text string) {
	switch fields := strings.SplitN(text, " ", 9); {
	case kind == "head":
		c.Head = text
	case kind == "unfinished":
		c.Unfinished = text
	case kind != "status" || text == "":
	case fields[0] == "?":
		c.Dirty = append(c.Dirty, unquote(strings.TrimPrefix(text, "? ")))
	default:
		// An ordinary entry is: 1 XY sub mH mI mW hH hI path.
		name := unquote(fields[len(fields)-1])
		if c.Dirty = append(c.Dirty, name); fields[0] == "1" && len(fields) == 9 && !strings.Contains(fields[1], ".") && git.IsID(fields[7]) {
			c.Staged = append(c.Staged, Named{fields[7], name})
		}
	}
}

// unquote reads a path as git prints it.
func unquote(name string) string {
	if plain, err := strconv.Unquote(name); err == nil && strings.HasPrefix(name, `"`) {
		return plain
	}
	return name
}
