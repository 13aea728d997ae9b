package workspace

import "testing"

func TestWorkThatNoBranchHoldsIsNamed(t *testing.T) {
	const setup = `git init -q lib; (cd lib; echo 0 >l; commit lib); git init -q app; cd app; git submodule -q add ../lib; seq 40 >f; echo build >.gitignore; commit one
		git branch old; git checkout -q old; echo 0 >o; commit old; git checkout -q main`
	for name, c := range map[string]struct {
		agent string
		want  []string
	}{
		"nothing":                {`:`, nil},
		"all of it brought":      {`git checkout -qb task; edit 2 x f; commit one; git tag -am t v1; git branch copy; echo 1 >new; mkdir build; touch build/out`, nil},
		"another branch":         {`git checkout -qb task; edit 2 x f; commit one; git checkout -q main`, []string{`commits on "task"`}},
		"a tag":                  {`edit 2 x f; commit one; git tag -am t v1; git reset -q --hard HEAD^`, []string{`"refs/tags/v1"`}},
		"stashes":                {`edit 2 x f; git stash -q; echo 1 >new; git stash -qu`, []string{`"stash@{0}", "stash@{1}"`}},
		"an edit in a submodule": {`echo 1 >lib/l`, []string{`"lib/l"`}},
		"a commit in one":        {`cd lib; echo 1 >l; commit inner; cd ..; commit outer`, []string{`commits on "main" in "lib"`}},
		"an ignored repository":  {`git init -q build/x; cd build/x; touch a; commit a; touch b`, []string{`in "build/x"`, `uncommitted changes in "build/x"`}},
		"a worktree":             {`git worktree add -q --detach ~/tree; cd ~/tree; edit 2 x f; commit one; touch b`, []string{`commits on "HEAD"`, `uncommitted changes in "/`}},
		"only staged":            {`edit 2 x f; git add f; edit 2 y f`, []string{`"f" that is only staged`}},
		"a rebase": {`git checkout -qb task; edit 2 x f; commit one; git checkout -q main; edit 2 y f; commit two; git rebase main task >/dev/null 2>&1 || :`,
			[]string{`commits on "task"`, `an unfinished "rebase"`}},
		"a worktree inside":   {`git worktree add -q trees/one; edit 2 x trees/one/f`, []string{`uncommitted changes in "trees/one"`}},
		"a detached commit":   {`git checkout -q --detach; edit 2 x f; commit one; git checkout -q main`, []string{`commits on "`}},
		"one that was picked": {`git checkout -q --detach; edit 2 x f; commit one; git checkout -q main; git commit -q --allow-empty -m two; git cherry-pick HEAD@{2}`, nil},
		"a fetched dependency": {`git init -q ~/dep; (cd ~/dep; touch d; commit d; git tag v1); git clone -q --depth 1 --branch v1 file://$HOME/dep build/dep
			git -C build/dep remote set-url origin https://example.com/dep; mkdir build/x; echo 'gitdir: /nowhere' >build/x/.git`, nil},
		"a commit with no word in the reflog": {`git init -q -b main ~/dep; (cd ~/dep; touch d; commit d); git clone -q file://$HOME/dep build/dep; cd build/dep
			git remote set-url origin https://example.com/dep; git update-ref HEAD $(git commit-tree -p HEAD -m mine 'HEAD^{tree}')`, []string{`commits on "main" in "build/dep"`}},
		"backslashes in names": {`git worktree add -q --detach ~/'a\c'; touch ~/'a\c/b'; echo 1 >'x\ty'; git add .; echo 2 >'x\ty'`,
			[]string{`"x\\ty" that is only staged`, `uncommitted changes in "/`}},
		"a broken repository": {`git init -q x; echo junk >x/.git/HEAD`, []string{`cannot read, in "x"`}},
		"a refused file":      {`echo 1 >cohort.toml`, []string{`"cohort.toml"`}},
		"no repository":       {`rm -rf .git; edit 2 x f`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := coupleIn(t, fixture(t), setup, "app")
			s.user(`git branch -qD old`) // What the user has thrown away is not the sandbox's work.
			s.agent(c.agent)
			s.applyBranch()
			s.wantLeftovers(c.want...)
		})
	}
}

func TestWorkOnADeletedBranchIsNamedAgain(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`edit 2 x f; commit one; echo 1 >new`)
	s.applyBranch()
	s.agent(`echo 2 >new`)
	s.wantLeftovers(`1 file, +1 -0: "new"`)
	s.user(`git branch -qD cohort/api`)
	s.wantLeftovers(`"f", "new"`, `commits on "main"`)
}

func TestWhatARemoteHasIsNotLost(t *testing.T) {
	s := newCouple(t, fortyLines+`; git remote add origin git@example.com:a/b.git; git remote add here /tmp/x`)
	s.agent(`for remote in origin here; do git checkout -qb $remote-work main; touch $remote; commit $remote; git update-ref refs/remotes/$remote/work HEAD; done; git checkout -q main`)
	s.wantLeftovers(`commits on "here-work", "refs/remotes/here/work"`)
}

func TestIgnoredAndExcludedFilesAreNamed(t *testing.T) {
	s := newCouple(t, `git init -q; printf 'cache\n*.db\n' >.gitignore; commit one`, "data/**")
	s.agent(`for i in $(seq 50); do mkdir -p $i/cache; touch $i/cache/x; done; mkdir data; touch results.db data/new.csv`)
	if left, err := s.Leftovers(t.Context()); err != nil || left.Ignored != `"1/cache" and 49 like it, "data/new.csv", "results.db"` {
		t.Errorf("the leftovers are %q, %v", left.Ignored, err)
	}
}
