package workspace

import (
	"cmp"
	"context"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// A sandbox's file holds the user's uncommitted edits beside the agent's. These methods take them out.

// separate finds a file's last version, and reports whether the edits come apart.
func (plan *branchPlan) separate(ctx context.Context, c Change) bool {
	w, name := plan.work, c.Path
	users, own, onto := w.ledger.UserVersion(name), w.blobs.of(name, c.own).Entry, plan.ontoTree[name]
	if c.base != c.agreed && c.base != users {
		if users != w.contents.committed(ctx, name, users.Kind) {
			return false // It has lost a committed edit of the user's, and may have any of their drafts.
		}
		users = c.base
	}
	final, ok := plan.withoutUsers(ctx, name, users, own)
	if !ok {
		return false
	}
	if from := w.blobs.of(name, users).Entry; from.Exists() && own.Exists() && c.own != c.agreed {
		if _, plainly := w.blobs.merge(ctx, from, onto, own, git.Fail); !plainly {
			plan.rewritten = append(plan.rewritten, name)
		}
	}
	if plan.final[name] = final; !w.leavesApplied(ctx, c) {
		return true
	}
	if applied, ok := plan.withoutUsers(ctx, name, users, w.blobs.of(name, c.agreed).Entry); ok {
		if pending, ok := w.blobs.merge(ctx, applied, onto, final, git.Fail); ok && pending != final {
			plan.final[name], plan.applied = pending, append(plan.applied, name)
		}
	}
	return true
}

// leavesApplied reports whether a file has applied edits that are the user's uncommitted work
// now, and that no commit of the branch needs.
func (w *branchWork) leavesApplied(ctx context.Context, c Change) bool {
	users, top := w.ledger.UserVersion(c.Path), w.q.top
	if _, inCommits := w.committed[c.Path]; inCommits || users == c.agreed || c.base != c.agreed || w.merged != "" {
		return false
	}
	committed := w.contents.ofBlob(ctx, top, c.Path, top.blobName(w.now, c.Path), cmp.Or(c.agreed.Kind, users.Kind))
	return w.now == w.ledger.Head.Commit || !w.contents.hasEdit(ctx, c.Path, committed, users, c.agreed)
}

// findSources asks git which new files are the user's unfinished ones under another name.
func (plan *branchPlan) findSources(ctx context.Context) (err error) {
	w, unfinished, added := plan.work, git.Tree{}, git.Tree{}
	for name, c := range w.edits {
		users, own := w.blobs.of(name, w.ledger.UserVersion(name)), w.blobs.of(name, c.own)
		if users.IsFile() && users.problem == "" && w.ledger.UserVersion(name).Size > 0 && users.ID != plan.ontoTree[name].ID {
			unfinished[name] = users.Entry
		} else if !users.Exists() && !plan.ontoTree[name].Exists() && own.IsFile() && own.problem == "" {
			added[name] = own.Entry
		}
	}
	if len(unfinished) > 0 && len(added) > 0 {
		plan.sources, err = w.q.git.Sources(ctx, w.q.dir, unfinished, added)
	}
	return err
}

// withoutUsers makes, in the file that the branch starts from, the edit that leads from users to next.
// It fails where that cannot be had without a line of the user's.
func (plan *branchPlan) withoutUsers(ctx context.Context, name string, users files.Version, next git.Entry) (git.Entry, bool) {
	if source, isMoved := plan.sources[name]; isMoved && next.Exists() {
		own, ok := plan.work.blobs.merge(ctx, plan.work.blobs.of(source, plan.work.ledger.UserVersion(source)).Entry, plan.ontoTree[source], next, git.TakeRewrites)
		return own, ok && own.Exists()
	}
	from := plan.work.blobs.of(name, users).Entry
	if plan.work.edits[name].Conflict {
		// The commit may have an edit of the user's that the sandbox has never seen.
		return plan.work.blobs.merge(ctx, from, plan.ontoTree[name], next, git.Fail)
	} else if from != next && (!from.Exists() || !next.Exists()) {
		return next, true // A file that is added or deleted whole has no line of the user's.
	}
	return plan.work.blobs.merge(ctx, from, plan.ontoTree[name], next, git.TakeRewrites)
}

// inCommit returns what a commit of the sandbox's is to have in place of its own version of a file.
func (plan *branchPlan) inCommit(ctx context.Context, name string, d git.Difference) git.Entry {
	w, onto, e := plan.work, plan.ontoTree[name], d.After
	users := w.ledger.UserVersion(name)
	if e.Mode == git.Submodule {
		if origin, isUsers := w.ledger.Origins[name]; isUsers && origin == e.ID {
			return onto
		}
		return e
	}
	if w.exclude.cover(name) || w.edits[name].Refused != "" {
		if !e.Exists() && !users.Exists() || w.blobs.matches(ctx, e, users) {
			return onto
		}
		return e
	}
	if w.blobs.matches(ctx, e, w.ledger.Drafts(name)...) {
		return onto
	}
	if moved, ok := w.blobs.merge(ctx, plan.baseTree[name], onto, e, git.TakeTheirs); ok {
		e = moved
	}
	if !e.Exists() && !plan.baseTree[name].Exists() {
		return onto // The commit only lacks the user's new file.
	}
	if _, isMoved := plan.sources[name]; isMoved {
		own, ok := plan.withoutUsers(ctx, name, users, e)
		if !ok {
			plan.postpone(ctx, name, d)
		}
		return own
	}
	// The commit may be older than the user's latest edit, so each draft is taken out.
	for _, version := range append([]files.Version{users}, w.keptDrafts(name)...) {
		own, ok := plan.withoutUsers(ctx, name, version, e)
		if !ok {
			plan.postpone(ctx, name, d)
			own, ok = w.blobs.merge(ctx, w.blobs.of(name, version).Entry, onto, e, git.TakeOurs)
		}
		if e = own; !ok || e == onto {
			return onto
		}
	}
	return e
}

// postpone is for an edit in a commit that cannot be told from the user's lines. It waits for the
// last commit, unless the agent has replaced it since: then only the sandbox's own commit has it.
func (plan *branchPlan) postpone(ctx context.Context, name string, d git.Difference) {
	w := plan.work
	own := w.blobs.of(name, w.edits[name].own).Entry
	if both, ok := w.blobs.merge(ctx, d.Before, own, d.After, git.Fail); ok && both == own {
		return
	}
	plan.lacksHistory = true
	if !slices.ContainsFunc(plan.left, func(s Skipped) bool { return s.Path == name }) {
		plan.left = append(plan.left, Skipped{name, leftEarlier})
	}
}

// keptDrafts returns the user's drafts that may be in a commit's file, and whose content is kept.
func (w *branchWork) keptDrafts(name string) []files.Version {
	_, inCommits := w.committed[name]
	return slices.DeleteFunc(slices.Clone(w.ledger.Drafts(name)), func(v files.Version) bool { return !inCommits || !w.ledger.Contents.Has(v) })
}
