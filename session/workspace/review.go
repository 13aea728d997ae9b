package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/dustin/go-humanize/english"

	"cohort/vm/link/files"
)

const (
	// maxCompared is the size of the largest file whose lines are compared, and
	// maxReviewed that of all files in one review.
	maxCompared = 1 << 20
	maxReviewed = 64 << 20
)

// lineCounts is how much of a file a change touches.
type lineCounts struct {
	Added   int `json:"added"`
	Deleted int `json:"deleted"`
	// Opaque means that there are no lines to show: the file is binary or too large.
	Opaque bool `json:"opaque,omitempty"`
}

type comparison struct{ host, guest files.Version }

// Query says what a review is to show.
type Query struct {
	// Paths are files and folders, from the project's root. None means all.
	Paths   []string `json:"paths,omitempty"`
	Patches bool     `json:"patches,omitempty"`
	// ToApply means that all of it is to come back, so that too much is refused unread.
	ToApply bool `json:"to_apply,omitempty"`
}

// A Review is the work that has not come back from a sandbox.
type Review struct {
	Changes []Change `json:"changes"`
	// Warning, if set, says that the host's edits do not flow in.
	Warning string `json:"warning,omitempty"`
}

// Review looks at every file in the sandbox.
func (p *Pair) Review(ctx context.Context, query Query) (review Review, err error) {
	err = p.inTurn(ctx, func(ctx context.Context) error {
		if query.ToApply {
			if err := p.limits.checkApplied(p.leastChanged(ctx, query.Paths)); err != nil {
				return err
			}
		}
		changes, err := p.compare(ctx, true)
		if err != nil {
			return err
		}
		if review.Changes, err = p.narrow(changes, query.Paths); err != nil {
			return err
		}
		if p.paused {
			review.Warning = p.pauseText()
		}
		p.retry(nil)
		return errors.Join(p.flagIgnored(ctx, review.Changes), p.describe(ctx, review.Changes, query.Patches))
	})
	return review, err
}

func (p *Pair) narrow(changes []Change, paths []string) ([]Change, error) {
	if len(paths) == 0 {
		return changes, nil
	}
	tops := map[string]bool{}
	for _, typed := range paths {
		top := p.nameOf(typed)
		if tops[top] = true; !slices.ContainsFunc(changes, func(c Change) bool { return within(top, c.Path) }) {
			return nil, fmt.Errorf("%s has no change at %q\nPaths start at the project's root. `cohort diff %[1]s --stat` lists the changes", p.Name, typed)
		}
	}
	return slices.DeleteFunc(changes, func(c Change) bool { return !files.Covered(tops, c.Path) }), nil
}

// nameOf spells a path that the user typed from the project's root.
func (p *Pair) nameOf(typed string) string {
	name := path.Clean(typed)
	for _, root := range []string{p.Project, "/workspace"} {
		if within(root, name) {
			name = path.Join(".", name[len(root):])
		}
	}
	return name
}

// Tally is the size of a sandbox's changes.
type Tally struct {
	Files   int `json:"files"`
	Added   int `json:"added"` // lines
	Deleted int `json:"deleted"`
}

func (t Tally) String() string {
	return fmt.Sprintf("%s, +%d -%d", english.Plural(t.Files, "file", ""), t.Added, t.Deleted)
}

// Total adds changes up.
func Total(changes []Change) Tally {
	t := Tally{Files: len(changes)}
	for _, c := range changes {
		t.Added, t.Deleted = t.Added+c.Added, t.Deleted+c.Deleted
	}
	return t
}

// Tally reads only the files that have changed since the last call.
func (p *Pair) Tally(ctx context.Context) (tally Tally, err error) {
	err = p.inTurn(ctx, func(ctx context.Context) error {
		changes, err := p.compare(ctx, false)
		if err == nil {
			err = p.describe(ctx, changes, false)
		}
		tally = Total(changes)
		return err
	})
	return tally, err
}

// describe fills in what takes the files' content.
func (p *Pair) describe(ctx context.Context, changes []Change, patches bool) error {
	known := p.counts
	p.counts = map[comparison]lineCounts{}
	var wanted []files.Entry
	waiting := map[string]*Change{}
	left := int64(maxReviewed)
	for i := range changes {
		c := &changes[i]
		counts, counted := known[comparison{c.host, c.guest}]
		switch left -= min(c.host.Size, maxCompared) + min(c.guest.Size, maxCompared); {
		case max(c.host.Size, c.guest.Size) > maxCompared, left < 0, c.host.Kind == files.Unknown:
			c.Opaque = true
			c.Patch = c.patchOf(patches, "Files %s and %s differ, and are too large to show\n")
		case counted && !patches && !c.refusable():
			c.lineCounts, p.counts[comparison{c.host, c.guest}] = counts, counts
		default:
			wanted, waiting[c.Path] = append(wanted, files.Entry{Name: c.Path, Version: c.guest}), c
		}
	}
	return p.guest.Read(ctx, wanted, false, func(e files.Entry, content io.Reader) error {
		c := waiting[e.Name]
		var before, after bytes.Buffer
		if c.guest.Exists() && files.Copy(&after, content, c.guest) != nil || p.readHost(&before, c.Path, c.host) != nil {
			c.Opaque = true
			c.Patch = c.patchOf(patches, "Files %s and %s differ, and are being written just now\n")
			return nil
		}
		if c.Refused == "" {
			c.Refused = p.contentRefusal(*c, after.Bytes())
		}
		err := c.diff(before.String(), after.String(), patches)
		p.counts[comparison{c.host, c.guest}] = c.lineCounts
		return err
	})
}

// readHost copies the host's file, which must still have the version.
func (p *Pair) readHost(to io.Writer, name string, v files.Version) error {
	if !v.Exists() {
		return nil
	}
	content, err := p.host.Open(name)
	if err != nil {
		return err
	}
	defer content.Close()
	return files.Copy(to, content, v)
}
