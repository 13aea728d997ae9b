package workspace

import (
	"os"
	"testing"
)

const history = "git log --format=%s; git status --short"

func TestCommitsFlowIn(t *testing.T) {
	dir := fixture(t)
	s := coupleIn(t, dir, `git init -q origin; cd origin; seq 40 >f; commit one; git clone -q . ../app`, "app")
	s.follow()
	s.agent(`edit 2 agent f; git add f`)
	s.user(`edit 35 user f; commit two; echo 1 >later`)
	s.waitInGuest(history, "two\none\nM  f\n?? later\n")
	s.user(`git add later; git commit -q --amend -m amended`)
	s.waitInGuest(history, "amended\none\nM  f\n")
	s.agent(`git commit -qm agent`)
	s.user(`(cd ../origin; echo 1 >pulled; commit upstream); git pull -q --rebase`)
	s.waitInGuest(history, "agent\namended\nupstream\none\n")
	s.waitFlow(Flow{})
	s.wantChanges("modified f")

	// The two histories meet again.
	s.applyAll()
	s.user(`commit accepted`)
	s.waitInGuest("git rev-parse HEAD; git status --short", s.user("git rev-parse HEAD"))
	s.wantLeftovers()
}

func TestHistoriesMeetAfterABranchIsMerged(t *testing.T) {
	for _, project := range []string{".", "app"} {
		s := coupleIn(t, fixture(t), `git init -q; mkdir app; seq 40 | tee f >app/f; commit one; echo mine | tee notes >app/notes`, project)
		s.agent(`edit 2 first f; commit first; edit 2 second f; commit second; edit 10 third f`)
		s.applyBranch()
		s.agent(`edit 10 fourth f`)
		s.user(`git merge -q cohort/api`)
		s.sync()
		wantOutput(t, s.guest, "git log --format=%s | wc -l; git status --short f notes; git diff -U0 | tail -2", "4\n M f\n?? notes\n-third\n+fourth\n")
		s.wantChanges("modified f")
	}
}

func TestHistoriesMeetWhateverTheFileIsCalled(t *testing.T) {
	for _, name := range []string{"f", "café", `a\\c`, "-v"} {
		s := newCouple(t, `git init -q; seq 40 >./`+name+`; commit one`)
		s.agent(`f=./` + name + `; edit 2 first $f; edit 30 dropped $f; commit agent; edit 2 second $f; edit 30 30 $f`)
		s.applyAll()
		s.user(`commit accepted`)
		s.sync()
		wantOutput(t, s.guest, history, "accepted\none\n")
	}
}

func TestConflictingCommitsStayApart(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`edit 2 agent f; commit agent`)
	s.user(`edit 2 user f; echo 1 >new; commit user`)
	if synced := s.sync(); len(synced.Warnings) != 1 || len(synced.Conflicts) != 1 {
		t.Errorf("synced %+v", synced)
	}
	wantOutput(t, s.guest, "git log --format=%s; git log -1 --format=%s host/HEAD", "agent\none\nuser\n")
	s.applyBranch()
	wantOutput(t, s.host, "git diff --name-only main...cohort/api; git merge cohort/api >/dev/null || git status --short", "f\nUU f\n")
}

func TestAnOldCheckoutDoesNotUndoTheUsersCommits(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`git checkout -qb side; edit 2 agent f; commit side; git checkout -q main`)
	for _, line := range []string{"35", "30"} {
		s.user(`edit ` + line + ` user f; echo 1 >new` + line + `; commit user`)
		s.sync()
		s.agent(`git checkout -q side`)
	}
	s.wantChanges("modified f")
	s.applyBranch()
	wantOutput(t, s.host, "git merge -q cohort/api; grep -v '^[0-9]' f; ls; git reset -q --hard HEAD^", "Auto-merging f\nagent\nuser\nuser\nf\nnew30\nnew35\n")
	s.applyAll()
	wantOutput(t, s.host, "grep -v '^[0-9]' f; ls", "agent\nuser\nuser\nf\nnew30\nnew35\n")
}

func TestSwitchingBackEndsThePause(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.follow()
	s.agent(`edit 2 agent f`)
	s.applyBranch()
	s.user(`git checkout -q cohort/api`)
	s.waitFlow(Flow{Problem: `the project is on the branch "cohort/api"`})
	s.wantChanges() // The user has it for now.
	s.user(`git checkout -q main; echo 1 >new`)
	s.waitFlow(Flow{})
	s.waitInGuest("cat new; sed -n 2p f", "1\nagent\n")
	if told := s.told(); told != "" {
		t.Errorf("this still shows: %s", told)
	}
	s.wantChanges("modified f")
}

func TestABrokenFlowShows(t *testing.T) {
	s := newCouple(t, `echo 0 >a`)
	must(t, os.Rename(s.host, s.host+" away"))
	s.follow()
	s.waitFlow(Flow{Problem: "the project is missing: stat " + s.host + ": no such file or directory"})
	must(t, os.Rename(s.host+" away", s.host))
	s.sync()
	s.waitFlow(Flow{})
	s.user(`echo 1 >a`)
	s.waitFor(s.guest, tree{"a": "1"})
}

func TestACommitReturnsWhatTheAgentStashed(t *testing.T) {
	s := newCouple(t, fortyLines+`; edit 35 user f; echo 1 >new`)
	s.agent(`edit 10 applied f`)
	s.applyAll()
	s.agent(`git stash -qu; edit 2 agent f`)
	s.user(`commit user`)
	s.sync()
	wantOutput(t, s.guest, "grep -v '^[0-9]' f; cat new", "agent\nuser\n1\n")
	s.wantChanges("modified f")
}

func TestADraftInTheAgentsCommitDoesNotHoldItsGitBack(t *testing.T) {
	s := newCouple(t, fortyLines+`; edit 35 draft f`)
	s.agent(`edit 2 agent f; commit agent`)
	s.user(`edit 35 final f; commit user`)
	s.sync()
	wantOutput(t, s.guest, history+"; grep '[a-z]' f", "agent\nuser\none\nagent\nfinal\n")
}

func TestCommitsFollowPastADeletedFile(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`edit 2 agent f; echo 1 >new; commit agent`)
	_, err := s.Apply(t.Context(), IDs(s.changes()[:1]), Unresolved)
	must(t, err)
	s.user(`rm f; commit user`)
	s.sync()
	wantOutput(t, s.guest, history+"; git ls-files", "agent\nuser\none\nnew\n")
}

func TestACheckoutInASubmoduleDoesNotUndoTheUsersCommit(t *testing.T) {
	s := newCouple(t, `git init -q; git init -q lib; cd lib; seq 40 >f; commit one`)
	s.user(`cd lib; edit 35 user f; commit user`)
	s.sync()
	s.agent(`cd lib; git checkout -q .; edit 2 agent f`)
	s.applyAll()
	wantOutput(t, s.host, "grep '[a-z]' lib/f", "agent\nuser\n")
}

func TestALostLineOfACommitIsNeverTakenBack(t *testing.T) {
	const crlf = `git init -q; echo '* text eol=crlf' >.gitattributes; seq 40 | sed 's/$/\r/' >f; commit one`
	for name, c := range map[string]struct {
		setup, before, agent, after string
		conflicts, isFork           bool
	}{
		"an old checkout, and the next line": {fortyLines, `edit 35 user f; commit user`, `git reset -q --hard HEAD^; edit 34 agent f`, `:`, true, false},
		"a lost draft, and the next line":    {fortyLines, `edit 35 user f`, `git checkout -q .; edit 34 agent f`, `commit user`, true, false},
		"a lost draft with carriage returns": {crlf, `edit 35 'user\r' f`, `git stash -q; edit 2 'agent\r' f`, `commit user`, false, false},
		"an old checkout with them":          {crlf, `edit 35 'user\r' f; commit user`, `git checkout -q HEAD^; edit 2 'agent\r' f`, `:`, false, false},
		"a lost draft in a fork":             {fortyLines, `edit 35 user f`, `git stash -q; edit 2 agent f`, `commit user`, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCouple(t, c.setup)
			s.user(c.before)
			s.sync()
			s.agent(c.agent)
			if s.user(c.after); !c.isFork {
				s.sync()
			}
			if changes := s.changes(); len(changes) != 1 || changes[0].Conflict != c.conflicts || changes[0].Discards {
				t.Fatalf("the changes are %+v", changes)
			}
			if s.applyBranch().Name != "" {
				wantOutput(t, s.host, "git merge -q --no-ff --no-commit cohort/api >/dev/null 2>&1 || :; grep -c 'user\\|agent' f; git merge --abort", "2\n")
			}
			s.applyAll()
			wantOutput(t, s.host, "grep -c user f", "1\n")
		})
	}
}
