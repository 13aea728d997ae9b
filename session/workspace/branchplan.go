package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// Why a branch lacks a change.
const (
	leftEntangled = "the sandbox's edit overlaps or builds on one of yours that its commit does not have. Settle the conflict or commit yours, then run `cohort sync`. Or use `cohort apply`"
	leftNested    = "it belongs to a submodule or another repository. `cohort apply` brings it"
	leftHidden    = "the sandbox has changed it without being able to read it"
)

// A branchPlan says what a branch on one of the host's commits holds: that commit's files
// with the sandbox's edits, and with none of the user's that reached the sandbox.
type branchPlan struct {
	work *branchWork
	onto string
	// ontoTree has its files, and baseTree those of the commit that the sandbox's checkout is built on.
	ontoTree, baseTree git.Tree

	// final has the last version of each file. One that is in asCommitted is not in it.
	final       git.Tree
	asCommitted map[string]bool
	// held has the sandbox's versions that the branch stands for.
	held          map[string]files.Version
	refused, left []Skipped
	entangled     []string
}

// bestPlan keeps the sandbox's commits where they are, unless the user has rewritten what
// they are built on or their files come apart only on a later commit.
func (w *branchWork) bestPlan(ctx context.Context) (best *branchPlan, err error) {
	bases := []string{w.ledger.Head.Commit}
	if w.at.base != bases[0] && w.q.git.IsAncestor(ctx, w.at.base, bases[0]) {
		if bases = append(bases, w.at.base); w.at.Commit != w.at.Base {
			slices.Reverse(bases)
		}
	}
	for _, onto := range bases {
		plan, err := w.planOn(ctx, onto)
		if err != nil {
			return nil, err
		}
		if best == nil || len(plan.entangled) < len(best.entangled) {
			best = plan
		}
		if len(best.entangled) == 0 {
			return best, nil
		}
	}
	if inCommits := slices.DeleteFunc(slices.Clone(best.entangled), func(name string) bool { _, ok := w.committed[name]; return !ok }); len(inCommits) > 0 {
		return nil, fmt.Errorf("the commits in %s change lines that you have edited too, in %s\n"+
			"Settle the conflict or commit yours, then run `cohort sync %[1]s` and try again. Or bring the files back with `cohort apply %[1]s`", w.sandbox, listNames(inCommits))
	}
	return best, nil
}

func (w *branchWork) planOn(ctx context.Context, onto string) (plan *branchPlan, err error) {
	plan = &branchPlan{work: w, onto: onto, final: git.Tree{}, asCommitted: map[string]bool{}, held: map[string]files.Version{}}
	if onto == "" && w.q.top.prefix != "" {
		return nil, errors.New("the repository had no commit when the sandbox was made\nCommit, and run `cohort sync` first")
	}
	if plan.ontoTree, err = w.q.git.Tree(ctx, onto, w.q.top.prefix); err != nil {
		return nil, err
	}
	if plan.baseTree = plan.ontoTree; onto != w.at.base {
		if plan.baseTree, err = w.q.git.Tree(ctx, w.at.base, w.q.top.prefix); err != nil {
			return nil, err
		}
	}
	var wanted []files.Entry
	for name, c := range w.edits {
		if c.Refused != "" || w.exclude.cover(name) {
			continue
		}
		for _, v := range append(w.keptDrafts(name), c.own, c.agreed, w.ledger.Users(name)) {
			if !w.blobs.recognise(ctx, name, v, plan.ontoTree[name], w.committed[name]) {
				wanted = append(wanted, files.Entry{Name: name, Version: v})
			}
		}
	}
	if err := w.blobs.store(ctx, wanted); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(w.edits)) {
		if err := plan.decide(ctx, w.edits[name]); err != nil {
			return nil, err
		}
	}
	return plan, ctx.Err()
}

// decide works out one file's last version.
func (plan *branchPlan) decide(ctx context.Context, c Change) error {
	w, name := plan.work, c.Path
	committed, inCommits := w.committed[name]
	owner, err := w.contents.repos.owner(ctx, path.Dir(name))
	if err != nil {
		return err
	}
	_, isSubmodule := w.submodules[name]
	submodule := submoduleAbove(w.submodules, name)
	switch own := w.blobs.of(name, c.own); {
	case isSubmodule, w.exclude.cover(name):
		plan.asCommitted[name] = true
	case c.Refused != "" || c.guest.Kind == files.Unknown:
		if plan.asCommitted[name] = true; !inCommits || !w.blobs.matches(ctx, committed, c.guest) {
			plan.refused = append(plan.refused, Skipped{name, c.Refused})
			return nil
		}
	case w.submodules[submodule]: // The commit that the branch links to has it.
	case submodule != "" || owner.at != "." && !inCommits:
		plan.left = append(plan.left, Skipped{name, leftNested})
		return nil
	case c.Conflict && w.blobs.hides(name):
		plan.left = append(plan.left, Skipped{name, leftHidden})
		return nil
	case own.problem != "" && c.own != c.agreed:
		plan.left = append(plan.left, Skipped{name, own.problem})
		return nil
	default:
		final, ok := plan.withoutUsers(ctx, name, w.ledger.Users(name), own.Entry)
		if !ok {
			plan.entangled, plan.left = append(plan.entangled, name), append(plan.left, Skipped{name, leftEntangled})
			return nil
		}
		// Edits that were applied already come along only where a commit or a later edit needs them.
		if applied, ok := plan.withoutUsers(ctx, name, w.ledger.Users(name), w.blobs.of(name, c.agreed).Entry); ok && !inCommits {
			if pending, ok := w.blobs.merge(ctx, applied, plan.ontoTree[name], final, git.Fail); ok {
				final = pending
			}
		}
		plan.final[name] = final
	}
	if c.guest != c.agreed {
		plan.held[name] = c.guest
	}
	return nil
}

// withoutUsers makes, in the file that the branch starts from, the edit that leads from users to next.
// It fails where that cannot be had without a line of the user's.
func (plan *branchPlan) withoutUsers(ctx context.Context, name string, users files.Version, next git.Entry) (git.Entry, bool) {
	from := plan.work.blobs.of(name, users).Entry
	if plan.work.edits[name].Conflict {
		// The commit may have an edit of the user's that the sandbox has never seen.
		return plan.work.blobs.merge(ctx, from, plan.ontoTree[name], next, git.Fail)
	} else if from != next && (!from.Exists() || !next.Exists()) {
		return next, true // A file that is added or deleted whole has no line of the user's.
	}
	return plan.work.blobs.merge(ctx, from, plan.ontoTree[name], next, git.TakeRewrites)
}

// inCommit returns what a commit of the sandbox's is to have in place of e.
func (plan *branchPlan) inCommit(ctx context.Context, name string, e git.Entry) git.Entry {
	w, onto := plan.work, plan.ontoTree[name]
	users := w.ledger.Users(name)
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
	// The commit may be older than the user's latest edit, so each draft is taken out.
	for _, version := range append([]files.Version{users}, w.keptDrafts(name)...) {
		own, ok := plan.withoutUsers(ctx, name, version, e)
		if !ok { // What cannot be told from the user's lines waits for the last commit.
			own, ok = w.blobs.merge(ctx, w.blobs.of(name, version).Entry, onto, e, git.TakeOurs)
		}
		if e = own; !ok || e == onto {
			return onto
		}
	}
	return e
}

// keptDrafts returns the user's drafts that may be in a commit's file, and whose content is kept.
func (w *branchWork) keptDrafts(name string) []files.Version {
	_, inCommits := w.committed[name]
	return slices.DeleteFunc(slices.Clone(w.ledger.Drafts(name)), func(v files.Version) bool { return !inCommits || !w.ledger.Contents.Has(v) })
}

// commit writes the branch's commits, and returns the last.
func (plan *branchPlan) commit(ctx context.Context) (tip string, err error) {
	w, prefix := plan.work, plan.work.q.top.prefix
	committer, err := newCommitter(ctx, w.q, w.ledger.Brought, plan.onto)
	if err != nil {
		return "", err
	}
	written := map[string]string{}
	newID := func(id string) string {
		if to, ok := written[id]; ok {
			return to
		} else if id == "" || id == w.at.Base || prefix != "" || plan.onto != w.at.base && w.q.git.IsAncestor(ctx, id, w.at.Base) {
			return plan.onto
		}
		return id
	}
	for _, old := range w.commits {
		c, changes := old.Commit, git.Tree{}
		c.Parents = []string{newID(first(old.Parents))}
		for _, parent := range old.Parents[min(1, len(old.Parents)):] {
			if !slices.Contains(c.Parents, newID(parent)) {
				c.Parents = append(c.Parents, newID(parent))
			}
		}
		c.Parents = slices.DeleteFunc(c.Parents, func(id string) bool { return id == "" })
		same := slices.Equal(c.Parents, old.Parents) && !committer.signs && prefix == ""
		for name, d := range old.changes {
			changes[name] = plan.inCommit(ctx, name, d.After)
			same = same && changes[name] == d.After
		}
		if written[old.ID] = old.ID; !same {
			if written[old.ID], err = committer.commit(ctx, c, changes); err != nil {
				return "", err
			}
		}
	}
	tip = newID(w.at.Commit)
	changes := maps.Clone(plan.final)
	differing, err := w.q.git.Diff(ctx, plan.onto, tip, prefix)
	if err != nil {
		return "", err
	}
	for name := range differing {
		if _, decided := changes[name]; !decided && !plan.asCommitted[name] {
			changes[name] = plan.ontoTree[name]
		}
	}
	if len(changes) == 0 {
		return tip, nil
	}
	return committer.commit(ctx, git.Commit{Parents: git.IDs(tip), Message: "Work from the sandbox that was not committed there\n"}, changes)
}
