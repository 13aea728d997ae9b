package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"cohort/session/workspace/git"
	"cohort/session/workspace/guestgit"
	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// A location is where the sandbox's checkout stands.
type location struct {
	guestgit.Position
	// base is the host's commit that it is built on. If that cannot be told, it is the latest that was sent.
	base string
}

// guestBases returns the ids that the host's commits have in the sandbox, newest first.
func (s *sides) guestBases(ctx context.Context, top *repo) (ids []string, err error) {
	bases := slices.Clone(s.ledger.Bases)
	for i, base := range bases {
		if base.InGuest == "" && base.Commit != "" {
			err = s.withExport(ctx, top, base.Commit, func(_ git.Runner, id string) error { bases[i].InGuest = id; return nil })
		}
		if err != nil {
			return nil, err
		} else if bases[i].InGuest != "" {
			ids = append(ids, bases[i].InGuest)
		}
	}
	return ids, s.ledger.UpdateMetadata(func(stored *ledger.Standing) { stored.Bases = bases })
}

func (s *sides) withExport(ctx context.Context, top *repo, commit string, use func(from git.Runner, id string) error) error {
	temp, err := os.MkdirTemp(s.temp, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	from, id, err := top.export(ctx, temp, commit)
	if err != nil {
		return err
	}
	return use(from, id)
}

func (s *sides) locate(ctx context.Context, top *repo) (at location, err error) {
	ids, err := s.guestBases(ctx, top)
	if err != nil {
		return at, err
	}
	at.base = s.ledger.Head.Commit
	if at.Position, err = s.guestGit.Locate(ctx, ids); err != nil || at.Base == "" {
		return at, err
	}
	if i := slices.IndexFunc(s.ledger.Bases, func(b ledger.Base) bool { return b.InGuest == at.Base }); i >= 0 {
		at.base = s.ledger.Bases[i].Commit
	} else if top.prefix == "" && slices.ContainsFunc(ids, func(id string) bool { return top.git.IsAncestor(ctx, at.Base, id) }) {
		at.base = at.Base
	}
	return at, nil
}

// followCommit takes the ledger and then the sandbox's git to where the host is now. It
// returns what the user should know.
func (f *follower) followCommit(ctx context.Context, top *repo, now ledger.Head) (warnings []string, err error) {
	from := f.sides.ledger.Head.Commit
	var committed []string
	if now != f.sides.ledger.Head {
		if committed, err = f.moveHead(ctx, top, now); err != nil {
			return nil, err
		}
	}
	met, err := f.moveGuest(ctx, top, from)
	if failure, ok := errors.AsType[guestgit.Failure](err); ok {
		return []string{fmt.Sprintf("Your commit is at host/HEAD in the sandbox, whose own git stays where it is: %s", problem.Text(failure))}, nil
	} else if err != nil {
		return nil, err
	}
	if err := f.forgetDrafts(ctx, top, committed); err != nil {
		return nil, err
	}
	if met > 0 {
		warnings = []string{fmt.Sprintf("The sandbox is on your commit now, which has or replaces the work of %s of its own. Its reflog keeps what it had", english.Plural(met, "commit", ""))}
	}
	return warnings, f.sides.ledger.UpdateMetadata(func(s *ledger.Standing) { s.Unsent = false })
}

// moveHead sends the files that the new commit changes, and counts the applied edits that it holds
// as the user's. It returns the names of those files.
func (f *follower) moveHead(ctx context.Context, top *repo, now ledger.Head) ([]string, error) {
	committed, err := top.git.Diff(ctx, f.sides.ledger.Head.Commit, now.Commit, top.prefix)
	if err != nil { // git has collected the old commit.
		if committed, err = top.git.Diff(ctx, "", now.Commit, top.prefix); err != nil {
			return nil, err
		}
	}
	names := slices.Sorted(maps.Keys(committed))
	if _, err := f.send(ctx, slices.Clone(names)); err != nil {
		return nil, err
	}
	if err := f.resend(ctx, top, committed); err != nil {
		return nil, err
	}
	for name, d := range committed {
		if agreed, users := f.sides.ledger.Get(name), f.sides.ledger.UserVersion(name); users != agreed {
			before, after := f.sides.contents.ofDifference(ctx, top, name, d)
			if f.stuck[name] { // The sandbox has not been given the rest of this commit.
				if f.sides.contents.hasEdit(ctx, name, after, users, agreed) {
					users = agreed
				}
			} else if merged, ok := f.sides.contents.merge(ctx, name, before, after, users); ok && after != agreed {
				users = merged
			} else {
				users = agreed
			}
			f.sides.agree(name, agreed, users)
		}
		f.noteDraft(name)
	}
	return names, f.sides.ledger.UpdateMetadata(func(s *ledger.Standing) {
		s.Head, s.Bases, s.Unsent = now, ledger.Newest(ledger.Base{Head: now}, s.Bases), now.Commit != ""
	})
}

// noteDraft is for a file that the user has committed, since it may have more than the commit.
func (f *follower) noteDraft(name string) {
	if users := f.sides.ledger.UserVersion(name); users.Exists() && !f.stuck[name] {
		f.sides.ledger.AddDraft(files.Entry{Name: name, Version: users})
	}
}

// forgetDrafts drops the earlier drafts of files that the user has committed. It keeps those that
// the sandbox's git may have taken in, so that a branch can be written without them.
func (f *follower) forgetDrafts(ctx context.Context, top *repo, committed []string) error {
	committed = slices.DeleteFunc(committed, func(name string) bool {
		return !slices.ContainsFunc(f.sides.ledger.Drafts(name), func(draft files.Version) bool { return draft != f.sides.ledger.UserVersion(name) })
	})
	if len(committed) == 0 {
		return nil
	}
	ids, err := f.sides.guestBases(ctx, top)
	if err != nil {
		return err
	}
	recorded, err := f.sides.guestGit.Recorded(ctx, ids)
	if _, cannotTell := errors.AsType[guestgit.Failure](err); cannotTell {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range committed {
		if !recorded[name] {
			f.sides.ledger.ForgetDrafts(name)
			f.noteDraft(name)
		}
	}
	return nil
}

// moveGuest is for a host that has moved on from a commit. It returns how many of the
// sandbox's commits the host's has replaced.
func (f *follower) moveGuest(ctx context.Context, top *repo, from string) (met int, err error) {
	now := f.sides.ledger.Head
	if now.Commit == "" {
		return 0, nil
	}
	at, err := f.sides.locate(ctx, top)
	if err != nil || at.Branch == "" && at.Commit == "" {
		return 0, err
	}
	move := guestgit.Move{Branch: now.Branch, Settled: len(f.stuck) == 0, Hosts: at.Known}
	if top.prefix == "" && f.sides.ledger.Bases[min(1, len(f.sides.ledger.Bases)-1)].Branch != now.Branch { // The sandbox may have the branch as it was before a rebase.
		earlier, _ := top.git.Lines(ctx, nil, "rev-list", "--walk-reflogs", "--max-count=200", cmp.Or(now.Branch, now.Commit), "--")
		move.Hosts = append(move.Hosts, earlier...)
	}
	if f.sides.ledger.BroughtFrom != "" && top.git.IsAncestor(ctx, f.sides.ledger.Brought, now.Commit) {
		move.Hosts = append(move.Hosts, f.sides.ledger.BroughtFrom)
	}
	if move.Checkout, err = f.sides.checkoutAfter(ctx, at, from); err != nil {
		return 0, err
	}
	err = f.sides.withExport(ctx, top, now.Commit, func(source git.Runner, id string) error {
		if move.To = id; id == "" {
			return nil // The commit has nothing of the project's folder.
		}
		has, err := source.Existing(ctx, at.Known)
		if err != nil {
			return err
		}
		revisions := strings.Join(append(git.Not(slices.Collect(maps.Keys(has))...), id), "\n") + "\n"
		return pipe.Run(func(pack io.Writer) error {
			return source.Stream(ctx, strings.NewReader(revisions), pack, "pack-objects", "--quiet", "--revs", "--stdout", "--missing=allow-promisor")
		}, func(pack io.Reader) (err error) {
			met, err = f.sides.guestGit.Follow(ctx, pack, move)
			return err
		})
	})
	return met, err
}

// checkoutAfter chooses a Move's Checkout. One that the agent has taken back to an old
// commit stays there: on the new one, its files would read as undoing the user's commits.
func (s *sides) checkoutAfter(ctx context.Context, at location, from string) (string, error) {
	if at.base != from && at.base != s.ledger.Head.Commit {
		if a, err := s.takeAccount(ctx, true); err != nil || a.lacksCommits {
			return "", err
		}
	}
	if slices.ContainsFunc(s.ledger.Bases, func(b ledger.Base) bool { return b.Branch == at.Branch }) {
		return cmp.Or(s.ledger.Head.Branch, "HEAD"), nil
	}
	return at.Branch, nil
}
