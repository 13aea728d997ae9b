package workspace

import (
	"strings"
	"testing"
)

const fortyLines = `git init -q; seq 40 >f; commit one`

func TestEditsOfDifferentLinesMerge(t *testing.T) {
	for name, setup := range map[string]string{
		"committed":          fortyLines,
		"uncommitted":        fortyLines + "; echo 41 >>f",
		"without git":        "seq 40 >f",
		"in a nested clone":  `git init -q; git init -q lib; (cd lib; seq 40 >f; commit one); ln -s lib/f f`,
		"odd bytes and ends": `git init -q; { printf '\357\273\277caf\351\r\n'; seq 38 | sed 's/$/\r/'; printf end; } >f; git config core.autocrlf input; commit one 2>/dev/null`,
	} {
		t.Run(name, func(t *testing.T) {
			for _, flowsFirst := range []bool{true, false} {
				s := newCouple(t, setup)
				want := s.user(`sed '2s/.*/agent/;35s/.*/user/' f`)
				s.agent(`edit 2 agent "$(realpath f)"`)
				s.user(`edit 35 user "$(realpath f)"`)
				if flowsFirst {
					s.sync()
					wantOutput(t, s.guest, "cat f", want)
				}
				if changes := s.changes(); len(changes) != 1 || changes[0].Note() != "" || changes[0].Added != 1 || strings.Contains(string(changes[0].Patch), "user") {
					t.Fatalf("the changes are %+v", changes)
				}
				s.applyAll()
				s.sync()
				s.wantChanges()
				wantOutput(t, s.host, "cat f", want)
				wantOutput(t, s.guest, "cat f", want)
			}
		})
	}
}

func TestAModeMergesWithAnEdit(t *testing.T) {
	s := newCouple(t, `printf '0\0' >f`)
	s.agent(`chmod +x f`)
	s.user(`printf '1\0' >f`)
	s.applyAll()
	s.want(s.host, tree{"f": "*1\x00"})
}

func TestConflictsStayUntilTheyAreSettled(t *testing.T) {
	const lines = "sed -n '2p;20,24p;$p' f | xargs; cat bin gone"
	for how, want := range map[Resolution]string{
		Mine:    "agent mine 21 22 23 24 user\nuser\x00",
		Theirs:  "agent theirs 21 22 23 24 user\nagent\x00edited\n",
		Markers: "agent <<<<<<< yours mine ======= theirs >>>>>>> sandbox user\nuser\x00",
	} {
		t.Run(string(how), func(t *testing.T) {
			s := newCouple(t, `git init -q; seq 40 >f; printf '0\0' >bin; echo 0 >gone; commit one`)
			s.agent(`edit 2 agent f; edit 20 theirs f; printf 'agent\0' >bin; echo edited >gone`)
			s.user(`edit 20 mine f; edit 40 user f; printf 'user\0' >bin; rm gone`)
			host, guest := filesIn(s.host), filesIn(s.guest)
			s.follow()
			s.waitFlow(Flow{Conflicts: 3})
			if applied := s.applyAll(); applied.Files != 0 || len(applied.Conflicts) != 3 {
				t.Errorf("applied %+v", applied)
			}
			s.connect()
			s.sync()
			s.wantChanges("modified bin conflict", "modified f conflict", "added gone conflict")
			s.want(s.host, host)
			s.want(s.guest, guest)

			s.settle(how)
			wantOutput(t, s.host, lines+" || :", want)
			if how == Markers {
				s.wantChanges("modified bin conflict", "added gone conflict")
				return
			}
			s.want(s.guest, filesIn(s.host))
			s.waitFlow(Flow{})
			_, err := s.UndoApply(t.Context(), nil)
			must(t, err)
			s.sync()
			s.want(s.host, host)
			s.want(s.guest, guest)
		})
	}
}

func TestAFileAgainstAFolderIsAConflict(t *testing.T) {
	s := newCouple(t, `echo 0 >a`)
	s.user(`echo host >place; mkdir folder; echo host >folder/in`)
	s.agent(`mkdir place; echo guest | tee place/in folder`)
	s.sync()
	s.applyAll()
	s.wantChanges("added folder conflict", "added place/in conflict")
	s.want(s.guest, tree{"a": "0", "folder": "guest", "place/in": "guest"})
	s.user(`mv place mine; mv folder my-folder`)
	s.applyAll()
	s.sync()
	s.want(s.host, filesIn(s.guest))
}

func TestBothWorkInOneFileAtOnce(t *testing.T) {
	s := newCouple(t, `git init -q; seq 100 >f; commit one`)
	s.live.Store(true)
	s.follow()
	for round := range 10 {
		s.agent(`edit ` + itoa(2*round+1) + ` agent f`)
		s.user(`edit ` + itoa(100-2*round) + ` user f`)
		want := itoa(2*round+2) + "\n"
		s.waitInGuest("grep -c 'agent\\|user' f", want)
		s.eventually("both edits on the host", func() bool { return s.user("grep -c 'agent\\|user' f") == want })
		s.withLock(func() {})
	}
	s.wantChanges()
	s.want(s.guest, filesIn(s.host))
}

func TestUndoOfAnApplyKeepsLaterLines(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo 0 >other`)
	s.agent(`edit 2 agent f; echo 1 >other`)
	s.applyAll()
	s.user(`edit 35 user f`)
	s.sync()
	_, err := s.UndoApply(t.Context(), []string{"f"})
	must(t, err)
	s.sync()
	wantOutput(t, s.host, "grep -v '^[0-9]' f; cat other; ls", "user\n1\nf\nother\n")
	wantOutput(t, s.guest, "grep -v '^[0-9]' f", "agent\nuser\n")
	s.wantChanges("modified f")
	_, err = s.UndoApply(t.Context(), nil)
	must(t, err)
	wantOutput(t, s.host, "cat other", "0\n")
}

func TestAPathThatIsTooLongIsNamed(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`perl -e 'for (1..25) { mkdir "d" x 203; chdir "d" x 203 or die } open F, ">work" or die'`)
	if changes := s.changes(); len(changes) != 1 || changes[0].Refused != refusedUnknown {
		t.Fatalf("the changes are %.200v", changes)
	}
	s.applyBranch()
	s.wantLeftovers("1 file")
}

func TestBulkIsNamedAndCanBeExcluded(t *testing.T) {
	for name, c := range map[string]struct{ setup, junk, want string }{
		"many files":  {fortyLines + `; mkdir web; touch web/app.js`, `mkdir -p 'web/a cache[1]/x'; cd web/a*/x; seq 1001 | xargs touch`, "web/a cache[1]"},
		"a large one": {`seq 40 >f`, `truncate -s 51MB core`, "core"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCouple(t, c.setup)
			s.agent(`edit 2 agent f; mkdir .pnpm-store; touch .pnpm-store/x; ` + c.junk)
			must(t, s.exclusively(t.Context(), s.flowOut))
			s.waitTold("cohort exclude api")
			review, err := s.Review(t.Context(), Query{Bare: true})
			if must(t, err); review.Bulk == nil || review.Bulk.Path != c.want {
				t.Fatalf("the bulk is %v", review.Bulk)
			}
			must(t, s.Exclude(t.Context(), c.want))
			s.wantChanges()
			wantOutput(t, s.host, "sed -n 2p f; find . -name 1001 -o -name core -o -name .pnpm-store", "agent\n")
		})
	}
}

func TestTheUserWritesOnAfterTheAgentsCheckout(t *testing.T) {
	s := newCouple(t, fortyLines+`; edit 35 draft f; echo draft >notes`)
	s.agent(`git stash -qu; edit 2 agent f`)
	s.user(`edit 35 better f; echo better >notes`)
	s.sync()
	wantOutput(t, s.guest, "grep -h '[a-z]' f notes", "agent\nbetter\nbetter\n")
	s.wantChanges("modified f")
}

func TestDeletingADraftThatTheAgentEditedIsAConflict(t *testing.T) {
	s := newCouple(t, fortyLines+`; seq 9 >notes`)
	s.agent(`edit 2 agent notes`)
	s.user(`rm notes`)
	s.sync()
	s.wantChanges("added notes conflict")
}

func TestUndoReturnsToTheSandboxWhatTheUserThrewAway(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.agent(`edit 2 agent f; echo 1 >new`)
	work := filesIn(s.guest)
	s.applyAll()
	s.user(`git checkout -q .; git clean -qf`)
	s.sync()
	s.wantChanges()
	_, err := s.UndoApply(t.Context(), nil)
	must(t, err)
	s.sync()
	s.want(s.guest, work)
	s.wantChanges("modified f", "added new")
}
