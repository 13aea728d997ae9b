package workspace

import (
	"context"
	"errors"
	"maps"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// The sandbox's git can take the user's work out of its files without the agent meaning to:
// by a checkout of an older commit, or a stash of a draft that the user then commits. What
// is here keeps that from reading as a change that undoes the user's commit.

// restoreCommitted merges the user's committed edits into the sandbox again. A stash or a checkout
// there may have removed them while they were drafts, which would now read as undoing the commit.
func (p *Pair) restoreCommitted(ctx context.Context, top *repo, committed map[string]git.Difference) error {
	theirs, err := p.guest.Look(ctx, slices.DeleteFunc(slices.Collect(maps.Keys(committed)), func(name string) bool { return !files.IsName(name) }))
	if err != nil {
		return err
	}
	var swaps []files.Swap
	for name, guest := range theirs {
		if guest == p.ledger.Get(name) {
			continue
		}
		before, after := p.contents.ofDifference(ctx, top, committed[name])
		if restored, ok := p.contents.withCommitted(ctx, name, before, after, guest); ok && restored != guest && p.contents.keep(ctx, name, restored) {
			swaps = append(swaps, files.Swap{Entry: files.Entry{Name: name, Version: restored}, Old: guest})
		}
	}
	_, err = p.putInGuest(ctx, swaps, p.contents.opener(swaps, nil))
	return errors.Join(err, p.save())
}

// withCommitted returns guest with the user's own part of a commit's edit.
func (c *contents) withCommitted(ctx context.Context, name string, before, after, guest files.Version) (files.Version, bool) {
	agreed, users := c.ledger.Get(name), c.ledger.Users(name)
	// Only what the sandbox has been given may go in again, and not its own applied edits.
	own, ok := c.merge(ctx, name, agreed, users, after)
	if !ok || !c.holds(ctx, name, agreed, before, after) || !c.holds(ctx, name, after, before, own) {
		return guest, false
	}
	if restored, ok := c.merge(ctx, name, before, own, guest); ok {
		return restored, true
	}
	for _, draft := range c.ledger.Drafts(name) { // The sandbox may have gone back to one.
		if restored, ok := c.merge(ctx, name, draft, users, guest); ok && c.holds(ctx, name, restored, before, own) {
			return restored, true
		}
	}
	return guest, false
}

// lackingCommits returns what the user has committed in a repository since the commit that the
// sandbox's checkout is built on. Only the project's own repository is sent later commits.
func (p *Pair) lackingCommits(ctx context.Context, r *repo) (map[string]git.Difference, error) {
	base, head := p.ledger.Origins[r.at], p.ledger.Head
	if r.gitDir == "" {
		base = ""
	} else if r.at != "." {
		head, _ = r.position(ctx)
	} else if head.Commit != "" {
		at, err := p.locate(ctx, r)
		if err != nil {
			return nil, err
		}
		base = at.base
	}
	if base == "" || head.Commit == "" || base == head.Commit {
		return map[string]git.Difference{}, nil
	}
	lacking, _ := r.git.Diff(ctx, base, head.Commit, r.prefix) // It is empty if git has collected the old commit.
	return lacking, nil
}

// withLacking returns the sandbox's file with such a commit's edit. To lack that is not to take it back.
func (c *contents) withLacking(ctx context.Context, r *repo, change Change, d git.Difference) files.Version {
	before, after := c.ofDifference(ctx, r, d)
	if r.at != "." && !c.holds(ctx, change.Path, change.agreed, before, after) {
		return change.guest // The edit has not reached the sandbox.
	}
	// What the commit has of the sandbox's own applied edits, the sandbox may take back.
	if own, ok := c.merge(ctx, change.Path, change.agreed, c.ledger.Users(change.Path), after); ok && c.holds(ctx, change.Path, after, before, own) {
		after = own
	}
	if restored, ok := c.merge(ctx, change.Path, before, after, change.guest); ok {
		return restored
	}
	return change.guest
}
