package workspace

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"cohort/session/workspace/undolog"
	"cohort/vm/link/files"
)

func (s *couple) turn(work func()) {
	s.t.Helper()
	must(s.t, s.BeginTurn(s.t.Context(), 1, nil))
	work()
	must(s.t, s.EndTurn(s.t.Context(), 1))
}

func (s *couple) undoTurn(redo bool) {
	s.t.Helper()
	_, err := s.UndoTurn(s.t.Context(), redo)
	must(s.t, err)
}

func TestUndoTakesBackOnlyTheAgentsTurn(t *testing.T) {
	for _, live := range []bool{false, true} {
		s := newCouple(t, `git init -q; git init -q lib; (cd lib; echo 0 >l; commit lib); seq 40 >f; echo 0 >users; printf '0\0' >bin; echo out >.gitignore; commit one 2>/dev/null`)
		flow := func() {
			if s.sync(); live {
				must(t, s.exclusively(t.Context(), s.flowOut))
			}
		}
		s.agent(`echo 0 >before; echo built >out`)
		s.turn(func() {
			s.agent(`edit 2 agent f; echo 1 | tee new lib/l; rm bin`)
			flow()
			s.user(`edit 35 user f; echo 1 | tee users users-new`)
			flow()
			must(t, s.OutsideTurns(t.Context(), func() error { return os.WriteFile(s.guest+"/before", []byte("earlier\n"), 0o644) }))
			s.connect() // The turn outlasts the daemon.
			s.agent(`edit 10 agent f; : >.gitignore`)
		})
		s.agent(`edit 20 later f`)
		after := filesIn(s.guest)
		s.undoTurn(false)
		flow()
		const state = "grep -v '^[0-9]' f; cat users users-new lib/l bin .gitignore before; ls"
		wantOutput(t, s.guest, state, "later\nuser\n1\n1\n0\n0\x00out\nearlier\nbefore\nbin\nf\nlib\nout\nusers\nusers-new\n")
		if live {
			wantOutput(t, s.host, state, "later\nuser\n1\n1\n0\n0\x00out\nearlier\nbefore\nbin\nf\nlib\nusers\nusers-new\n")
		}
		s.undoTurn(true)
		s.want(s.guest, after)
	}
}

func TestATurnThatNeverEndedIsAnEarlierOne(t *testing.T) {
	s := newCouple(t, `:`)
	must(t, s.BeginTurn(t.Context(), 7, nil))
	s.agent(`echo 1 >first`)
	s.turn(func() { s.agent(`echo 1 >second`) })
	s.undoTurn(false)
	s.want(s.guest, tree{"first": "1"})
}

func TestUndoChangesAllOrNothing(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.turn(func() { s.agent(`edit 2 agent f; echo 1 >new`) })
	s.turn(func() { s.user(`echo 1 >users`); s.sync() }) // The agent did nothing in this one.
	s.agent(`edit 2 later f`)
	before := filesIn(s.guest)
	_, err := s.UndoTurn(t.Context(), false)
	wantError(t, err, `"f"`, "Nothing was changed")
	s.want(s.guest, before)
}

func TestLiveModeHoldsWhatDiscardsTheUsersWork(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo 0 | tee deleted clean; commit two; edit 35 user f; echo mine | tee notes extended; rm deleted`)
	s.agent(`edit 34 agent f; echo more >>extended; echo 1 >clean`)
	must(t, s.exclusively(t.Context(), s.flowOut))
	s.wantChanges()
	want := filesIn(s.host)
	want["clean"] = "0" // The agent may take back its own.
	s.agent(`git checkout -q .; git clean -qf`)
	s.changes() // The guest's watcher may have seen only a part so far.
	must(t, s.exclusively(t.Context(), s.flowOut))
	s.want(s.host, want)
	s.wantChanges("added deleted discards", "deleted extended discards", "modified f discards", "deleted notes discards")
}

func TestABusyAgentDoesNotUseUpTheUndo(t *testing.T) {
	s := newCouple(t, `echo mine >a`)
	s.options.Undo = undolog.Retention{Age: time.Hour, Bytes: 500 << 10}
	s.agent(`echo replaced >a`)
	s.applyAll()
	for i := range 40 {
		s.agent(fmt.Sprint("echo ", i, " >busy"))
		s.applyAll()
	}
	if kept := len(s.sides.undoLog.Records()); kept < 21 || kept > 30 {
		t.Errorf("%d applies are kept", kept)
	}
	_, err := s.UndoApply(t.Context(), []string{"a"})
	must(t, err)
	s.want(s.host, tree{"a": "mine", "busy": "39"})

	s.user(`touch -d '2 hours ago' '` + s.Undo + `'/*/steps`)
	s.connect()
	_, err = s.UndoApply(t.Context(), nil)
	wantError(t, err, "no apply to undo")
}

// asVersion1 rewrites the ledger as the first release kept it, with no content.
func (s *couple) asVersion1() {
	text := "cohort ledger 1\n" + fmt.Sprintf("= {\"head\":{\"branch\":\"refs/heads/main\",\"commit\":%q}}\n", strings.TrimSpace(s.user("git rev-parse HEAD")))
	for name, content := range filesIn(s.guest) {
		text += files.Entry{Name: name, Version: files.VersionOf(files.Plain, []byte(content+"\n"))}.Line()
	}
	s.stop()
	must(s.t, os.RemoveAll(s.options.Ledger.Contents))
	must(s.t, os.WriteFile(s.options.Ledger.Log, []byte(text), 0o600))
	s.connect()
}

func TestAVersion1LedgerMergesWhatGitHas(t *testing.T) {
	s := newCouple(t, fortyLines+`; seq 41 >untracked`)
	s.asVersion1()
	s.agent(`edit 2 agent f; edit 2 agent untracked`)
	s.user(`edit 35 user f; edit 35 user untracked`)
	s.sync()
	s.wantChanges("modified f", "modified untracked conflict")
}

func TestVersion1TurnsCanBeUndone(t *testing.T) {
	s := newCouple(t, fortyLines)
	s.asVersion1()
	s.agent(`export GIT_DIR=~/cohort-turns GIT_WORK_TREE=$PWD; git init -q
		files() { git add -A; git write-tree; }
		turn() { before=$(files); eval "$2"; git update-ref "refs/$1" "$(git commit-tree -m after -p "$(git commit-tree -m before "$before")" "$(files)")"; }
		turn done/9 'edit 2 first f'; turn done/10 'edit 2 second f; echo 1 >né'; turn undone/11 'edit 9 third f'; edit 9 9 f`)
	s.undoTurn(true)
	wantOutput(t, s.guest, "grep -v '^[0-9]' f; ls", "second\nthird\nf\nné\n")
	s.undoTurn(false)
	s.undoTurn(false)
	wantOutput(t, s.guest, "grep -v '^[0-9]' f; ls", "first\nf\n")
}
