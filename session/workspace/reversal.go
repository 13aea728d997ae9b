package workspace

import (
	"context"
	"maps"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// The sandbox's git can take the user's work out of its files without the agent meaning to:
// by a checkout of an older commit, or a stash of a draft that the user then commits. What
// is here keeps that from reading as a change that undoes the user's commit.

// A missingEdits is what the user has committed between two commits, and the sandbox's files may not have.
type missingEdits struct {
	files map[string]git.Difference
	// sent means that the sandbox was given all of it. Else only what is agreed counts.
	sent bool
}

// lacks returns what the user has committed in a repository since the commit that the
// sandbox's checkout is built on. Only the project's own repository is sent later commits.
func (s *sides) lacks(ctx context.Context, r *repo) (all []missingEdits, err error) {
	add := func(from, to string, sent bool) {
		if from != "" && to != "" && from != to {
			differences, _ := r.git.Diff(ctx, from, to, r.prefix) // It has none if git has collected the old commit.
			all = append(all, missingEdits{differences, sent})
		}
	}
	now, _ := r.position(ctx)
	if r.at != "." {
		add(s.ledger.Origins[r.at], now.Commit, false)
	} else if followed := s.ledger.Head.Commit; r.gitDir != "" && followed != "" {
		at, err := s.locate(ctx, r)
		if err != nil {
			return nil, err
		}
		if add(at.base, followed, true); s.follows(now) {
			add(followed, now.Commit, false)
		}
	}
	return all, nil
}

// addMissingEdit gives a change's own version the committed edit that it lacks, and reports whether
// it lacked any. Where the two overlap, the change starts from before that edit, and so conflicts.
func (c *contents) addMissingEdit(ctx context.Context, r *repo, change *Change, l missingEdits) bool {
	name := change.Path
	d, ok := l.files[r.ownPath(name)]
	if !ok {
		return false
	}
	before, after := c.ofDifference(ctx, r, name, d)
	if !l.sent && !c.hasEdit(ctx, name, change.agreed, before, after) {
		return false
	}
	after, without, lacking := c.lacking(ctx, name, before, after, change.own)
	if !lacking {
		return false
	}
	if restored, ok := c.merge(ctx, name, before, after, change.own); ok {
		change.own = restored
	} else {
		change.base = without
	}
	return true
}

// lacking reports whether guest lacks some of the user's own part of a commit's edit. It
// returns the version that this part leads to, and the agreed version without it.
func (c *contents) lacking(ctx context.Context, name string, before, after, guest files.Version) (own, without files.Version, lacking bool) {
	agreed := c.ledger.Get(name)
	// What the commit has of the sandbox's applied edits, the sandbox may take back.
	own, ok := c.merge(ctx, name, agreed, c.ledger.UserVersion(name), after)
	if !ok || !c.hasEdit(ctx, name, after, before, own) {
		own = after
	}
	if users := c.ledger.UserVersion(name); !c.hasEdit(ctx, name, users, before, own) {
		own = users // The user has gone on from it.
	}
	if c.hasEdit(ctx, name, guest, before, own) {
		return own, agreed, false
	}
	if _, merges := c.merge(ctx, name, before, own, guest); !merges && !c.discards(ctx, name, before, own, guest) {
		return own, agreed, false // The agent has only written beside it.
	}
	if without, ok = c.merge(ctx, name, own, before, agreed); !ok {
		without = before
	}
	return own, without, true
}

// resend has the committed edits that the sandbox has lost flow in once more.
func (f *follower) resend(ctx context.Context, top *repo, committed map[string]git.Difference) error {
	theirs, err := f.sides.guest.Look(ctx, slices.DeleteFunc(slices.Collect(maps.Keys(committed)), func(name string) bool { return !files.IsName(name) }))
	if err != nil {
		return err
	}
	var lost []string
	for name, guest := range theirs {
		agreed := f.sides.ledger.Get(name)
		if guest == agreed || f.stuck[name] || !agreed.Exists() && committed[name].After.Exists() {
			continue
		}
		before, after := f.sides.contents.ofDifference(ctx, top, name, committed[name])
		if _, without, lacking := f.sides.contents.lacking(ctx, name, before, after, guest); lacking {
			users := f.sides.ledger.UserVersion(name)
			if users == agreed {
				users = without
			}
			f.sides.agreeOnKept(ctx, name, without, users)
			lost = append(lost, name)
		}
	}
	_, err = f.send(ctx, lost)
	return err
}
