package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/vm/fault"
	"cohort/vm/link/files"
)

// Status is what a change does to the host's file.
type Status string

// The statuses of a change.
const (
	Added    Status = "added"
	Modified Status = "modified"
	Deleted  Status = "deleted"
)

// A Change is one file that the sandbox has changed and the host does not have yet.
type Change struct {
	// ID names the path and the sandbox's content, so that what is applied is what was seen.
	ID string `json:"id"`
	// Path is the guest's text.
	Path   string `json:"path"`
	Status Status `json:"status"`
	// Conflict means that the host has changed the file too.
	Conflict bool `json:"conflict,omitempty"`
	// Flag, if set, says why the file deserves a closer look.
	Flag string `json:"flag,omitempty"`
	// Refused, if set, says why the file can never come back.
	Refused string `json:"refused,omitempty"`
	lineCounts
	// Patch is a diff from the host's file as git spells it. It holds the guest's bytes.
	Patch []byte `json:"patch,omitempty"`

	agreed, host, guest files.Version
}

// Note says what the user should know before accepting the change, if anything.
func (c Change) Note() string {
	var notes []string
	if c.Refused != "" {
		notes = append(notes, "refused: "+c.Refused)
	}
	if c.Conflict {
		notes = append(notes, "conflict: changed on the host too")
	}
	if c.Flag != "" {
		notes = append(notes, "flagged: "+c.Flag)
	}
	return strings.Join(notes, "; ")
}

func changeID(name string, guest files.Version) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(files.Entry{Name: name, Version: guest}.Line())))
}

// IDs returns the id of each change.
func IDs(changes []Change) (ids []string) {
	for _, c := range changes {
		ids = append(ids, c.ID)
	}
	return ids
}

func pathsOf(changes []Change) (paths []string) {
	for _, c := range changes {
		paths = append(paths, c.Path)
	}
	return paths
}

// compare returns the sandbox's changes in the order of their paths.
func (p *Pair) compare(ctx context.Context, thorough bool) ([]Change, error) {
	exclude, err := parsePatterns(p.Options().Exclude)
	if err != nil {
		return nil, err
	}
	if err := p.guest.Scan(ctx, thorough, exclude); err != nil {
		return nil, err
	}
	// The scan leaves out what is deleted, and what is tracked although ignored.
	var unlisted []string
	for name := range p.ledger.Under(".") {
		if p.guest.Files.Get(name).Kind == files.Absent && !exclude.cover(name) {
			unlisted = append(unlisted, name)
		}
	}
	theirs, err := p.guest.Look(ctx, unlisted)
	if err != nil {
		return nil, err
	}
	for name, version := range p.guest.Files.Under(".") {
		if version != p.ledger.Get(name) && !exclude.cover(name) {
			theirs[name] = version
		}
	}
	private := p.privateNames()
	var changes []Change
	var alike []files.Entry
	for name, guest := range theirs {
		c := Change{Path: name, agreed: p.ledger.Get(name), guest: guest}
		if guest == c.agreed || guest.Kind == files.Unknown {
			continue
		}
		if c.Refused = refusal(name, private); c.Refused == "" || path.Base(name) == "cohort.toml" {
			c.host = p.host.Look(name)
		}
		if c.host == guest {
			alike = append(alike, files.Entry{Name: name, Version: guest})
		} else {
			changes = append(changes, c.classified())
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, errors.Join(ctx.Err(), p.ledger.agree(alike))
}

func (c Change) classified() Change {
	c.ID, c.Status = changeID(c.Path, c.guest), Modified
	if !c.guest.Exists() {
		c.Status = Deleted
	} else if c.host.Kind == files.Absent {
		c.Status = Added
	}
	if c.Refused == "" {
		c.Conflict, c.Flag = c.host != c.agreed, flagFor(c.Path)
		if c.guest.Kind == files.Symlink {
			c.Flag = flagForLink(c.Path)
		}
	}
	return c
}

// privateNames returns those of Cohort's own folders that are in the project.
func (p *Pair) privateNames() (names []string) {
	for _, dir := range p.Options().Private {
		if real, err := realPath(dir); err == nil {
			dir = real
		}
		if name, err := filepath.Rel(p.Project, dir); err == nil && filepath.IsLocal(name) {
			names = append(names, name)
		}
	}
	return names
}

// Why a change is refused.
const (
	refusedProtected = "git or Cohort would obey it"
	refusedName      = "its name is not safe"
	refusedLink      = "it is a link that leads out of the project"
)

// refusal judges a change by its name alone.
func refusal(name string, private []string) string {
	_, protected := protectedPart(name)
	switch {
	case fault.Weak("refuse"):
	case !safeName(name), files.IsTemp(name):
		return refusedName
	case protected, slices.ContainsFunc(private, func(dir string) bool { return within(strings.ToLower(dir), strings.ToLower(name)) }):
		return refusedProtected
	}
	return ""
}

// chosen returns the changes with the ids, which must all still be there.
func (p *Pair) chosen(ctx context.Context, ids []string) ([]Change, error) {
	changes, err := p.compare(ctx, false)
	if err != nil {
		return nil, err
	}
	wanted := setOf(ids)
	if changes = slices.DeleteFunc(changes, func(c Change) bool { return !wanted[c.ID] }); len(changes) < len(wanted) {
		return nil, p.errStale()
	}
	return changes, nil
}

func (p *Pair) errStale() error {
	return fmt.Errorf("the files have changed since they were shown\nLook again with `cohort diff %s`", p.Name)
}
