package workspace

import (
	"slices"
	"testing"
)

func TestApplyBranch(t *testing.T) {
	s := newCouple(t, `git init -q; echo 0 >a; commit one; printf '#!/bin/sh\ntouch ran' >.git/hooks/reference-transaction; chmod +x .git/hooks/*`, "data")
	if branch := s.applyBranch(); branch.Name != "" {
		t.Errorf("with no work there is the branch %+v", branch)
	}
	sh(t, s.guest, `echo 1 >a; commit two; echo 1 >Makefile; mkdir data; echo 1 >data/x`)
	if branch := s.applyBranch(); branch.Name != "cohort/api" || branch.Commits != 2 || len(branch.Flagged) != 1 {
		t.Errorf("the branch is %+v", branch)
	}
	s.want(s.host, tree{"a": "0"})
	wantOutput(t, s.host, "git fsck --no-dangling; git status --short; git log --format=%s cohort/api~; git ls-tree -r --name-only cohort/api", "two\none\nMakefile\na\n")
	wantOutput(t, s.guest, "git status --short", "?? Makefile\n?? data/\n")

	sh(t, s.guest, `echo 2 >Makefile`)
	s.applyBranch()
	wantOutput(t, s.host, "git show cohort/api:Makefile", "2\n")

	// The user's own commit on the branch is not thrown away.
	sh(t, s.host, `rm .git/hooks/*; git branch -f cohort/api "$(git commit-tree -m mine -p cohort/api cohort/api^{tree})"`)
	sh(t, s.guest, `echo 3 >Makefile`)
	if branch := s.applyBranch(); branch.Name != "cohort/api-2" {
		t.Errorf("the branch is %+v", branch)
	}
}

func TestApplyBranchChecksObjects(t *testing.T) {
	s := newCouple(t, `git init -q; echo 0 >a; commit one`)
	objects := sh(t, s.host, "find .git/objects -type f | sort")
	sh(t, s.guest, `bad=$(printf '040000 tree %s\t.GIT\n' "$(git rev-parse HEAD^{tree})" | git mktree)
		git update-ref HEAD "$(git commit-tree -m bad -p HEAD "$bad")"`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, "refused")
	wantOutput(t, s.host, "find .git/objects -type f | sort; git branch --list 'cohort/*'", objects)
}

func TestApplyBranchInSubfolder(t *testing.T) {
	s := coupleIn(t, fixture(t), `git init -q; mkdir -p apps/api; echo 0 | tee top apps/other apps/api/a; commit one`, "apps/api")
	sh(t, s.guest, `echo 1 >a; commit two; echo 1 >b`)
	s.applyBranch()
	wantOutput(t, s.host, "git diff --name-status main cohort/api", "M\tapps/api/a\nA\tapps/api/b\n")
}

func TestABranchKeepsTheUsersCommit(t *testing.T) {
	for _, agentCommits := range []string{":", "commit agent"} {
		s := newCouple(t, fortyLines)
		s.agent(`edit 2 agent f; ` + agentCommits)
		s.user(`edit 35 user f; commit user`)
		s.sync()
		s.applyBranch()
		wantOutput(t, s.host, "git merge -q --ff-only cohort/api; grep -v '^[0-9]' f", "agent\nuser\n")
	}
}

func TestABranchHasNoneOfTheUsersUncommittedWork(t *testing.T) {
	for _, agentCommits := range []string{":", "commit agent"} {
		s := newCouple(t, fortyLines+`; echo 0 | tee edited deleted; commit two
			edit 35 draft f; echo draft | tee edited untracked; rm deleted; echo draft >staged; git add staged; git init -q clone; (cd clone; echo draft >c; commit c)`)
		s.user(`echo draft >passing`)
		s.sync()
		s.agent(`edit 2 agent f; echo agent >new; ` + agentCommits + ` 2>/dev/null`)
		s.user(`rm passing; echo another draft >untracked`)
		s.sync()
		if branch := s.applyBranch(); branch.Commits != 1 || len(branch.Warnings()) > 0 {
			t.Errorf("the branch is %+v", branch)
		}
		wantOutput(t, s.host, "git log --format= --numstat main..cohort/api; git show cohort/api:f | grep -v '^[0-9]'", "1\t1\tf\n1\t0\tnew\nagent\n")
		s.wantLeftovers()
	}
}

func TestABranchHasNoDraftThatTheUserRemovedBeforeCommitting(t *testing.T) {
	for _, c := range []struct{ before, after string }{
		{"commit agent", ":"},
		{"git add -A", "git commit -qm agent"},
		{"git checkout -qb side; commit agent; git checkout -q main", "git checkout -q side; edit 35 35 f"},
		{
			"git checkout -qb side; commit agent; git init -q --bare .git/fork; git remote add fork .git/fork; git push -q fork side; git checkout -q main",
			"git checkout -q side; edit 35 35 f",
		},
	} {
		s := newCouple(t, fortyLines+`; edit 35 password f`)
		s.agent(`edit 2 agent f; ` + c.before)
		s.user(`edit 35 35 f; edit 20 user f`)
		s.sync()
		s.user(`commit user`)
		s.sync()
		s.agent(c.after)
		s.applyBranch()
		wantOutput(t, s.host, "git log --format=%s -Spassword cohort/api; git merge -q cohort/api >/dev/null; grep -v '^[0-9]' f", "agent\nuser\n")
	}
}

func TestWorkThatBuildsOnTheUsersIsNamed(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo draft >notes`)
	s.agent(`echo more >>notes; edit 2 agent f`)
	if branch := s.applyBranch(); len(branch.Left) != 1 || branch.Left[0].Path != "notes" {
		t.Errorf("the branch is %+v", branch)
	}
	s.wantLeftovers(`"notes"`)
	s.agent(`commit agent`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, `"notes"`, "cohort sync api")

	s.user(`commit notes`)
	s.sync()
	s.applyBranch()
	wantOutput(t, s.host, "git merge -q cohort/api; cat notes", "draft\nmore\n")
	s.wantLeftovers()
}

func TestAVersionThatOnlyTheSandboxsCommitHasIsNamed(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo draft >notes`)
	s.agent(`echo more >>notes; edit 2 agent f; commit one; echo draft >notes; commit two`)
	if branch := s.applyBranch(); !slices.Equal(branch.Left, []Skipped{{"notes", leftEarlier}}) {
		t.Errorf("the branch is %+v", branch)
	}
	wantOutput(t, s.host, "git log --format= --name-only main..cohort/api", "f\n")
	s.wantLeftovers(`commits on "main"`)
}

func TestABranchKeepsCommitsThatWereApplied(t *testing.T) {
	s := newCouple(t, fortyLines)
	id := s.agent(`edit 2 agent f; commit agent; git rev-parse HEAD; echo 1 >applied`)
	s.applyAll()
	s.applyBranch()
	wantOutput(t, s.host, "git rev-parse cohort/api", id)
}

func TestABranchDropsWhatTheUserAmendedAway(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo oops >mistake; commit two`)
	s.agent(`git checkout -qb side; edit 2 agent f; commit agent; git checkout -q main`)
	s.user(`git rm -q mistake; git commit -q --amend --allow-empty -m amended`)
	s.sync()
	s.agent(`git checkout -q side`)
	s.wantChanges("modified f")
	s.applyBranch()
	wantOutput(t, s.host, "git log --format=%s cohort/api; git ls-tree --name-only cohort/api", "agent\namended\none\nf\n")
}

func TestANestedRepositoryComesBackAsFiles(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`git init -q tool; (cd tool; echo 1 >main.go; commit tool); commit link 2>/dev/null`)
	s.applyBranch()
	wantOutput(t, s.host, "git ls-tree -r --name-only cohort/api", "f\ntool/main.go\n")
	s.wantLeftovers(`in "tool"`)
}

func TestGlobalIgnoresCount(t *testing.T) {
	s := newCouple(t, `echo '*.scratch' >~/ignores; git config --global core.excludesFile '~/ignores'; `+fortyLines)
	s.user(`echo '*.later' >>~/ignores`)
	s.agent(`touch a.scratch kept; commit agent; touch b.later forced.scratch; git add -f forced.scratch`)
	s.wantChanges("added forced.scratch flagged", "added kept")
	s.applyBranch()
	wantOutput(t, s.host, "git diff --name-only main cohort/api", "forced.scratch\nkept\n")
	if left, err := s.Leftovers(t.Context()); err != nil || left.Work != nil || left.Ignored != `"a.scratch", "b.later"` {
		t.Errorf("the leftovers are %+v, %v", left, err)
	}
}

func TestABranchIsSignedOnTheHost(t *testing.T) {
	s := newCouple(t, fortyLines+`; ssh-keygen -q -t ecdsa -N '' -f ~/key; echo "test@example.com $(cat ~/key.pub)" >~/signers
		git config gpg.format ssh; git config user.signingKey ~/key; git config gpg.ssh.allowedSignersFile ~/signers; git config commit.gpgSign true`)
	s.agent(`edit 2 agent f; commit agent; echo 1 >new`)
	first := s.applyBranch()
	wantOutput(t, s.host, "git log --format='%G? %an, %cn' main..cohort/api", "G Test User, Test User\nG Agent, Test User\n")
	if again := s.applyBranch(); again.Commit != first.Commit {
		t.Error("the same work was signed again")
	}
	s.user(`rm ~/key`)
	s.agent(`echo 2 >new`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, "cannot sign")
}

func TestEveryNameGetsABranch(t *testing.T) {
	for _, c := range []struct{ name, setup, want string }{
		{"yarn.lock", ":", "cohort/yarn-lock"}, {"a..b", ":", "cohort/a-b"}, {"v1.", ":", "cohort/v1-"},
		{"api", "git branch cohort", "cohort-api"}, {"api", "git branch cohort/api/old", "cohort/api-2"},
	} {
		s := newCouple(t, fortyLines+"; "+c.setup)
		s.Name = c.name
		s.agent(`edit 2 agent f`)
		if branch := s.applyBranch(); branch.Name != c.want {
			t.Errorf("%s got the branch %q", c.name, branch.Name)
		}
	}
}

func TestTheFirstCommitCanComeFromTheSandbox(t *testing.T) {
	s := newCouple(t, `git init -q; echo draft >mine`)
	s.agent(`echo 1 >a; commit first; echo 1 >b`)
	s.applyBranch()
	wantOutput(t, s.host, "git log --format= --name-only cohort/api", "b\na\n")
}

func TestALineThatTheAgentRewroteIsItsOwn(t *testing.T) {
	s := newCouple(t, fortyLines+`; edit 2 draft f; edit 35 draft f; echo draft >notes; seq 9 >cut; git add cut; git commit -qm cut; sed -i 3d cut`)
	s.agent(`edit 2 agent f; echo agent >notes; git add notes; git commit -qm agent f notes; edit 3 beside cut`)
	if branch := s.applyBranch(); branch.Commits != 1 || len(branch.Left) != 1 || branch.Left[0].Path != "cut" {
		t.Errorf("the branch is %+v", branch)
	}
	wantOutput(t, s.host, "git grep '[a-z]' cohort/api", "cohort/api:f:agent\ncohort/api:notes:agent\n")
}

func TestABranchNeverWinsAConflictWithACommit(t *testing.T) {
	for _, agent := range []string{`edit 2 agent f`, `rm f`} {
		s := newCouple(t, fortyLines)
		s.agent(agent)
		s.user(`edit 2 user f; commit user`)
		s.sync()
		if branch := s.applyBranch(); branch.Name != "" || len(branch.Left) != 1 {
			t.Errorf("the branch is %+v", branch)
		}
	}
}

func TestAnEarlierDraftStaysOffTheBranch(t *testing.T) {
	s := newCouple(t, fortyLines+`; edit 35 early f`)
	s.agent(`edit 2 agent f; commit agent`)
	s.user(`git checkout -q f; edit 20 late f`)
	s.sync()
	s.connect()
	s.applyBranch()
	wantOutput(t, s.host, "git log --format=%s --numstat main..cohort/api", "agent\n\n1\t1\tf\n")
}

func newFork(t *testing.T, script string) *couple {
	s := newCouple(t, script)
	s.isFork = true
	s.connect()
	return s
}

func TestWorkThatTheHostHadAndDroppedIsBroughtAgain(t *testing.T) {
	for name, try := range map[string]func(*couple){
		"applied": func(s *couple) { s.applyAll(); s.user(`git checkout -q .; git clean -qf`) },
		"merged": func(s *couple) {
			s.applyBranch()
			s.user(`git merge -q cohort/api`)
			s.wantChanges()
			s.user(`git reset -q --hard HEAD^`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFork(t, fortyLines)
			s.agent(`edit 2 agent f; echo 1 >new`)
			try(s)
			s.agent(`echo 1 >fix`)
			s.wantChanges("modified f", "added fix", "added new")
			s.applyBranch()
			wantOutput(t, s.host, "git diff --name-only main cohort/api", "f\nfix\nnew\n")
			s.wantLeftovers()
		})
	}
}

func TestABranchLacksOnlyWhatIsAppliedAndUncommitted(t *testing.T) {
	s := newFork(t, fortyLines)
	s.agent(`echo 1 | tee helper applied`)
	s.user(`echo 1 >helper; commit 'another task'`)
	s.applyAll()
	s.agent(`edit 2 agent f`)
	if branch := s.applyBranch(); !slices.Equal(branch.Applied, []string{"applied"}) {
		t.Errorf("the branch is %+v", branch)
	}
	wantOutput(t, s.host, "git diff --name-only main...cohort/api; git merge -q cohort/api", "f\nhelper\n")
}

func TestASecondRoundMergesOnTheFirst(t *testing.T) {
	for _, agentCommits := range []string{":", "commit agent"} {
		s := newFork(t, fortyLines)
		for round := range 3 {
			s.agent(`echo more | tee -a f new; ` + []string{":", agentCommits, ":"}[round])
			s.applyBranch()
			s.user(`git merge -q cohort/api`)
		}
		wantOutput(t, s.host, "cat f new | grep -c more", "6\n")
		s.wantLeftovers()
	}
}

func TestTheUsersWorkIsKnownUnderAnotherShape(t *testing.T) {
	s := newFork(t, fortyLines+`; seq 9 >code; commit two; edit 35 draft f; echo 'x = 1' >>code; seq 100 120 >notes; git init -q --bare ../remote; git remote add origin "$PWD/../remote"`)
	s.agent(`echo 1 >new; commit pushed; git push -q origin main; git mv f moved; git commit -qm move; mv notes docs; sed -i 's/x = 1/  x=1/' code`)
	if branch := s.applyBranch(); len(branch.Left) != 2 {
		t.Errorf("the branch is %+v", branch)
	}
	wantOutput(t, s.host, "git log -M --format=%s --name-status main..cohort/api", "move\n\nR100\tf\tmoved\npushed\n\nA\tnew\n")
}
