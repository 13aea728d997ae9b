package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// An account is what the sandbox has done to the files. The diff, an apply, a branch and
// the warning before a removal all start from one.
type account struct {
	// edits has the files that differ from their agreed versions, in the order of their
	// paths, and changes those of them that would change the host's files.
	edits, changes []Change
	// ignored has the new files that the user's own ignore rules leave out.
	ignored []string
	// lacksCommits means that the sandbox's checkout is on an older commit, and its files too.
	lacksCommits bool
}

// packageStores are never a sandbox's work, whatever the project ignores.
var packageStores = []string{".pnpm-store"}

// excluded returns the patterns of the files that neither go in nor come back.
func (o Options) excluded() (patterns, error) {
	return parsePatterns(slices.Concat(o.Exclude, packageStores))
}

// scan returns the sandbox's files that differ from their agreed versions. With
// askGit it also learns anew which files are forced.
func (s *sides) scan(ctx context.Context, thorough, askGit bool) (map[string]files.Version, error) {
	exclude, err := s.Options().excluded()
	if err != nil {
		return nil, err
	}
	var asking errgroup.Group
	if askGit {
		asking.Go(func() (err error) {
			s.forced, err = s.guestGit.Forced(ctx)
			return err
		})
	}
	if err := cmp.Or(s.guest.Scan(ctx, thorough, exclude), asking.Wait()); err != nil {
		return nil, err
	}
	edited, missing := map[string]files.Version{}, s.ledger.Agreed().Len()
	for name, version := range s.guest.Files.Under(".") {
		agreed := s.ledger.Get(name)
		if agreed.Kind != files.Absent {
			missing--
		}
		if version != agreed && !exclude.cover(name) {
			edited[name] = version
		}
	}
	// The scan leaves out what is deleted, and what is tracked although ignored.
	unlisted := slices.Collect(maps.Keys(s.forced))
	for name := range s.ledger.Agreed().Under(".") {
		if missing == 0 {
			break
		} else if s.guest.Files.Get(name).Kind == files.Absent {
			unlisted, missing = append(unlisted, name), missing-1
		}
	}
	theirs, err := s.guest.Look(ctx, slices.DeleteFunc(unlisted, exclude.cover))
	if err != nil {
		return nil, err
	}
	maps.Copy(theirs, edited)
	maps.DeleteFunc(theirs, func(name string, version files.Version) bool { return version == s.ledger.Get(name) })
	return theirs, nil
}

// takeAccount compares the two sides. A thorough one looks at every file in the sandbox.
func (s *sides) takeAccount(ctx context.Context, thorough bool) (a account, err error) {
	top, err := s.repos.top(ctx)
	if err != nil {
		return a, err
	}
	theirs, err := s.scan(ctx, thorough, thorough && top.gitDir != "")
	if err != nil {
		return a, err
	}
	withdrawn := s.withdrawn(ctx)
	for name := range withdrawn {
		if _, edited := theirs[name]; !edited {
			theirs[name] = s.ledger.Get(name)
		}
	}
	lacks, private := map[*repo][]missingEdits{}, s.Options().privateIn(s.Project)
	for _, name := range slices.Sorted(maps.Keys(theirs)) {
		guest, agreed := theirs[name], s.ledger.Get(name)
		c := Change{ID: changeID(name, guest), Path: name, agreed: agreed, base: agreed, guest: guest, own: guest}
		if withdrawn[name] {
			c.base = s.ledger.UserVersion(name)
		}
		r, err := s.repos.owner(ctx, path.Dir(name))
		if _, known := lacks[r]; !known && err == nil {
			lacks[r], err = s.lacks(ctx, r)
		}
		if err != nil {
			return a, err
		}
		for _, l := range lacks[r] {
			a.lacksCommits = s.contents.addMissingEdit(ctx, r, &c, l) && l.sent || a.lacksCommits
		}
		if c.own != c.base {
			a.edits = append(a.edits, s.effectOnHost(ctx, c, private))
		}
	}
	if a.edits, a.ignored, err = s.withoutIgnored(ctx, a.edits); err != nil {
		return a, err
	}
	a.changes = slices.DeleteFunc(slices.Clone(a.edits), func(c Change) bool { return c.result == c.host && !c.Conflict && c.guest.Kind != files.Unknown })
	s.markInTheWay(a.changes)
	return a, errors.Join(ctx.Err(), s.agreeOnAlike(ctx, top, &a))
}

// withdrawn returns the files from which the user has removed applied edits again. Where
// that does not flow in, as in a fork, those edits are only in the sandbox once more.
func (s *sides) withdrawn(ctx context.Context) map[string]bool {
	withdrawn := map[string]bool{}
	if s.Follows {
		return withdrawn
	}
	for _, name := range s.ledger.Applied() {
		host := s.host.Look(name)
		if again, ok := s.contents.merge(ctx, name, s.ledger.UserVersion(name), host, s.ledger.Get(name)); ok && again != host {
			withdrawn[name] = true
		}
	}
	return withdrawn
}

// effectOnHost works out what an edit of the sandbox's would do to the host's file.
func (s *sides) effectOnHost(ctx context.Context, c Change, private []string) Change {
	if c.Refused = refusal(c.Path, private); c.Refused == "" || path.Base(c.Path) == "cohort.toml" {
		c.host = s.host.Look(c.Path)
	}
	if c.guest.Kind == files.Unknown {
		c.Refused = refusedUnknown
	}
	if c.setResult(c.own); c.Refused != "" {
		return c
	}
	if c.Flag = flagFor(c.Path); c.guest.Kind == files.Symlink {
		c.Flag = flagForLink(c.Path)
	}
	result, merges := s.contents.mergeSides(ctx, c.Path, c.base, c.host, c.own)
	if c.Conflict = !merges; c.Conflict {
		result, merges = s.contents.mergeLines(ctx, c.Path, mergeOf{c.base, c.host, c.own, git.TakeTheirs})
	}
	if merges {
		c.setResult(result)
	}
	return c
}

// markInTheWay makes a conflict of a file where the host has a folder, or the other
// way round, or has the name in another spelling, unless the changes delete that.
func (s *sides) markInTheWay(changes []Change) {
	goes := map[string]bool{}
	for _, c := range changes {
		goes[c.Path] = c.Status == Deleted && !c.Conflict
	}
	for i, c := range changes {
		if c.Status != Added || c.Refused != "" {
			continue
		}
		stem := cmp.Or(s.host.OtherSpelling(c.Path), s.obstacle(c.Path))
		if info, err := s.host.Lstat(stem); err == nil && info.IsDir() {
			_ = fs.WalkDir(os.DirFS(s.Project), stem, func(name string, entry fs.DirEntry, _ error) error {
				if entry == nil || !entry.IsDir() && !goes[name] {
					changes[i].Conflict = true
					return fs.SkipAll
				}
				return nil
			})
		} else if err == nil && !goes[stem] {
			changes[i].Conflict = true
		}
	}
}

// obstacle returns the host's file that stands where name needs a folder, or else name.
func (s *sides) obstacle(name string) string {
	for _, err := s.host.Lstat(name); errors.Is(err, files.ErrInTheWay); _, err = s.host.Lstat(name) {
		name = path.Dir(name)
	}
	return name
}

// agreeOnAlike takes the edits that the host has anyway for applied. It does not while the
// user only looks at another branch, such as the sandbox's own: leaving that again would
// then count as an edit that takes the work back.
func (s *sides) agreeOnAlike(ctx context.Context, top *repo, a *account) error {
	isAlike := func(c Change) bool { return c.host == c.guest && c.guest.Kind != files.Unknown }
	if !slices.ContainsFunc(a.edits, isAlike) {
		return nil
	}
	if now, err := top.position(ctx); err != nil || !s.follows(now) {
		return err
	}
	for _, c := range a.edits {
		if isAlike(c) {
			s.agreeOnApplied(ctx, c.Path, c.guest)
		}
	}
	a.edits = slices.DeleteFunc(a.edits, isAlike)
	return s.save()
}

// agreeOnApplied notes that the host has the sandbox's version of a file.
func (s *sides) agreeOnApplied(ctx context.Context, name string, guest files.Version) {
	s.ledger.ForgetBranched(name) // It is older than what later merges start from.
	s.agreeOnKept(ctx, name, guest, s.ledger.UserVersion(name))
}

// agreeOnKept is agree for versions whose content may not be in the ledger's store yet.
func (s *sides) agreeOnKept(ctx context.Context, name string, agreed, users files.Version) {
	for _, v := range []files.Version{agreed, users} {
		if v.Size <= maxMerged {
			s.contents.keep(ctx, name, v)
		}
	}
	s.agree(name, agreed, users)
}

// chosen returns the changes with the ids, which must all still be there.
func (s *sides) chosen(ctx context.Context, ids []string) ([]Change, error) {
	a, err := s.takeAccount(ctx, false)
	if err != nil {
		return nil, err
	}
	wanted := setOf(ids)
	changes := slices.DeleteFunc(a.changes, func(c Change) bool { return !wanted[c.ID] })
	if len(changes) < len(wanted) {
		return nil, errStale(s.Name)
	}
	return changes, nil
}

func errStale(sandbox string) error {
	return problem.New("the files have changed since they were shown").Hint("Look again with `cohort diff %s`", sandbox)
}

// privateIn returns those of Cohort's own folders that are in the project.
func (o Options) privateIn(project string) (names []string) {
	for _, dir := range o.Private {
		if real, err := realPath(dir); err == nil {
			dir = real
		}
		if name, err := filepath.Rel(project, dir); err == nil && filepath.IsLocal(name) {
			names = append(names, strings.ToLower(name))
		}
	}
	return names
}
