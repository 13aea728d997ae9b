package workspace

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"cohort/session/workspace/git"
	"cohort/session/workspace/guestgit"
)

// Leftovers is what goes for good with a sandbox's workspace. Names in it are quoted.
type Leftovers struct {
	// Work has a phrase for each kind of work that exists nowhere else.
	Work []string `json:"work,omitempty"`
	// Ignored names the files that git ignores or that are excluded, which never come back by themselves.
	Ignored string `json:"ignored,omitempty"`
	// Bulk is as in a Review.
	Bulk *Bulk `json:"bulk,omitempty"`
}

// Leftovers looks at every file and every repository in the sandbox.
func (p *Pair) Leftovers(ctx context.Context) (left Leftovers, err error) {
	err = p.exclusively(ctx, func(ctx context.Context) error {
		a, err := p.sides.takeAccount(ctx, true)
		if err != nil {
			return err
		}
		top, err := p.sides.repos.top(ctx)
		if err != nil {
			return err
		}
		elsewhere, err := p.sides.guestBases(ctx, top)
		if err != nil {
			return err
		}
		orphans, err := p.orphans(ctx, top)
		if err != nil {
			return err
		}
		if p.sides.ledger.Brought != "" && !orphans[p.sides.ledger.Brought] {
			elsewhere = append(elsewhere, p.sides.ledger.BroughtFrom)
			a.changes = slices.DeleteFunc(a.changes, func(c Change) bool {
				branched, ok := p.sides.ledger.Branched(c.Path)
				return ok && branched == c.guest
			})
		}
		if err := p.describe(ctx, a.changes, false); err != nil {
			return err
		} else if left.Bulk = bulkOf(a.changes, p.sides.isNew); len(a.changes) > 0 {
			left.Work = []string{fmt.Sprintf("%s: %s", Total(a.changes), listNames(pathsOf(a.changes)))}
		}
		repositories, err := p.sides.guestGit.Survey(ctx, elsewhere)
		if err != nil {
			return fmt.Errorf("cannot look at the repositories in %s: %w", p.Name, err)
		}
		named := map[string]bool{}
		for _, r := range repositories {
			work, err := p.workIn(ctx, r, orphans, named)
			if err != nil {
				return err
			}
			left.Work, a.ignored = append(left.Work, work...), append(a.ignored, p.Options().unlisted(r)...)
		}
		if len(repositories) == 0 {
			a.ignored = append(a.ignored, p.Options().Exclude...)
		}
		left.Ignored = listKinds(a.ignored)
		return nil
	})
	return left, err
}

// unlisted returns a repository's files that no account has.
func (o Options) unlisted(r guestgit.Repository) []string {
	exclude, _ := parsePatterns(o.Exclude) // The account has reported a bad one.
	names := slices.Clone(r.Ignored)
	for _, c := range r.Checkouts {
		for _, name := range c.Dirty {
			if name = path.Join(c.Dir, name); exclude.cover(name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// listKinds names one of the files that are alike in name or in folder and ending, so that
// a dozen caches cannot crowd out the one file that matters.
func listKinds(names []string) string {
	const most = 40
	slices.Sort(names)
	var firsts []string
	kinds, alike := map[string]string{}, map[string]int{}
	for _, name := range slices.Compact(names) {
		byName, byEnding := "name "+path.Base(name), "ending "+path.Join(path.Dir(name), cmp.Or(path.Ext(name), path.Base(name)))
		first := cmp.Or(kinds[byName], kinds[byEnding], name)
		if kinds[byName], kinds[byEnding] = first, first; first == name {
			firsts = append(firsts, name)
		} else {
			alike[first]++
		}
	}
	for i, name := range firsts {
		if firsts[i] = strconv.Quote(name); alike[name] > 0 {
			firsts[i] += fmt.Sprintf(" and %d like it", alike[name])
		}
	}
	return firstOf(firsts, most)
}

// orphans returns the objects that came back on a branch, and that no ref of the host's has any more.
func (p *Pair) orphans(ctx context.Context, top *repo) (map[string]bool, error) {
	brought := append([]string{p.sides.ledger.Brought}, p.sides.ledger.BroughtBefore...)
	if p.sides.ledger.Brought == "" || top.gitDir == "" {
		return setOf(brought), nil
	}
	has, err := top.git.Existing(ctx, brought)
	if err != nil {
		return nil, err
	}
	collected := slices.DeleteFunc(slices.Clone(brought), func(id string) bool { return has[id] })
	unreached, err := top.git.Lines(ctx, brought, "rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin", "--not", "--all")
	return setOf(append(unreached, collected...)), err
}

// workIn describes what only one repository of the sandbox has. named has the commits that are told of already.
func (p *Pair) workIn(ctx context.Context, r guestgit.Repository, orphans, named map[string]bool) (work []string, err error) {
	onHost, err := p.objectsOnHost(ctx, r)
	if err != nil {
		return nil, err
	}
	in := func(dir string) string {
		if dir == "." {
			return ""
		}
		return fmt.Sprintf(" in %q", dir)
	}
	if r.Unreadable {
		work = append(work, fmt.Sprintf("a repository that git cannot read, in %q", r.Dir))
	}
	var refs, stashes []string
	for _, tip := range r.Tips {
		if onHost[tip.ID] && !orphans[tip.ID] || named[tip.ID+tip.Name] || tip.Name == "HEAD" && named[tip.ID] {
			continue
		}
		if named[tip.ID], named[tip.ID+tip.Name] = true, true; strings.HasPrefix(tip.Name, "stash@") {
			stashes = append(stashes, tip.Name)
		} else {
			refs = append(refs, strings.TrimPrefix(tip.Name, "refs/heads/"))
		}
	}
	if len(refs) > 0 {
		work = append(work, "commits on "+listNames(refs)+in(r.Dir))
	}
	if len(stashes) > 0 {
		work = append(work, "the stash "+listNames(stashes)+in(r.Dir))
	}
	for _, c := range r.Checkouts {
		if c.Unfinished != "" {
			work = append(work, fmt.Sprintf("an unfinished %q%s", c.Unfinished, in(c.Dir)))
		}
		var staged []string
		for _, file := range c.Staged {
			if !onHost[file.ID] || orphans[file.ID] {
				staged = append(staged, file.Name)
			}
		}
		if len(staged) > 0 {
			work = append(work, "another version of "+listNames(staged)+" that is only staged"+in(c.Dir))
		}
		if len(c.Dirty) > 0 && c.Dir != "." && !p.isScanned(c.Dir) {
			work = append(work, "uncommitted changes"+in(c.Dir))
		}
	}
	return work, nil
}

// objectsOnHost says which of a repository's tips and staged files its twin on the host has.
func (p *Pair) objectsOnHost(ctx context.Context, r guestgit.Repository) (map[string]bool, error) {
	dir := r.Dir
	if !safeName(dir) {
		dir = "."
	}
	twin, err := p.sides.repos.owner(ctx, dir)
	if err != nil || twin.gitDir == "" {
		return nil, err
	}
	objects := slices.Clone(r.Tips)
	for _, c := range r.Checkouts {
		objects = append(objects, c.Staged...)
	}
	var ids []string
	for _, object := range objects {
		ids = append(ids, git.IDs(object.ID)...)
	}
	return twin.git.Existing(ctx, ids)
}

// isScanned reports whether the account covers a folder of the sandbox's.
func (p *Pair) isScanned(dir string) bool {
	for range p.sides.guest.Files.Under(dir) {
		return true
	}
	return false
}
