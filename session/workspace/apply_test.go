package workspace

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestApplyAndUndo(t *testing.T) {
	s := newCouple(t, `git init -q; mkdir d; echo 1 >a; echo 1 >d/gone; echo 1 >run; echo 1 >file; echo 1 >private; chmod 600 private
		echo 'out/' >.gitignore; mkdir out; echo 1 >out/kept; git add -f out; commit one; echo uncommitted >>a`, "data")
	before := filesIn(s.host)
	s.wantChanges()
	sh(t, s.guest, `echo 2 >a; rm -r d file; echo 2 >d; mkdir file data; echo 2 >file/in; chmod +x run; ln -s file/in link
		echo 2 >private; echo 2 >out/kept; echo 2 >out/built; echo 2 >data/x; echo 2 >"$(printf 'caf\351 x')"`)
	s.wantChanges("modified a discards", "added caf\xe9 x", "added d", "deleted d/gone", "deleted file", "added file/in", "added link", "modified out/kept", "modified private", "modified run")
	if tally, err := s.Tally(t.Context()); err != nil || tally != (Tally{Files: 10, Added: 7, Deleted: 6}) {
		t.Errorf("the tally is %v, %v", tally, err)
	}
	index := sh(t, s.host, "git ls-files --stage; git for-each-ref")
	s.applyAll()
	s.want(s.host, tree{".gitignore": "out/", "a": "2", "caf\xe9 x": "2", "d": "2", "file/in": "2", "link": "->file/in", "out/kept": "2", "private": "2", "run": "*1"})
	wantOutput(t, s.host, "git ls-files --stage; git for-each-ref; stat -c %a private", index+"600\n")
	s.connect()
	s.wantChanges()

	_, err := s.UndoApply(t.Context(), nil)
	must(t, err)
	s.want(s.host, before)
	if s.sync(); len(s.changes()) != 10 {
		t.Errorf("after the undo the changes are %v", s.changes())
	}
	_, err = s.UndoApply(t.Context(), nil)
	wantError(t, err, "no apply to undo")
}

func TestPatchIsGits(t *testing.T) {
	s := newCouple(t, `git init -q; seq 20 >a; echo 1 >gone; echo 1 >'b c'; echo 1 >run; commit one`)
	sh(t, s.guest, `sed -i '3s/$/ x/;18d' a; rm gone; printf 'no end\r' >'b c'; chmod +x run; : >empty; echo 1 >'é"'`)
	var patch bytes.Buffer
	for _, c := range s.changes() {
		patch.Write(c.Patch)
	}
	apply := exec.Command("git", "apply")
	apply.Dir, apply.Stdin = s.host, &patch
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s.wantChanges()
}

func TestPatchLinesAreOnlyText(t *testing.T) {
	s := newCouple(t, `:`)
	sh(t, s.guest, `printf 'a\033]52;c;eA==\007\rb\302\233c\342\200\256d\377\n' >"$(printf 'x\033[2J\ny')"`)
	var text string
	for _, line := range s.changes()[0].Lines() {
		text += line
	}
	if strings.ContainsAny(text, "\x1b\a\r\n\u009b\u202e") || !strings.Contains(text, "+a␛]52") {
		t.Errorf("the patch shows as %q", text)
	}
}

func TestOnlyWhatWasReviewedIsApplied(t *testing.T) {
	s := newCouple(t, `echo 0 >a`)
	sh(t, s.guest, `echo harmless >a`)
	seen := IDs(s.changes())
	sh(t, s.guest, `echo swapped! >a`)
	_, err := s.Apply(t.Context(), seen, Unresolved)
	wantError(t, err, "changed since they were shown")

	seen = IDs(s.changes())
	sh(t, s.host, `echo typed since >a`)
	_, err = s.Apply(t.Context(), seen, Unresolved)
	must(t, err)
	s.want(s.host, tree{"a": "typed since"})
	s.wantChanges("modified a conflict")
}

func TestUndoKeepsLaterEdits(t *testing.T) {
	s := newCouple(t, `echo 0 >a`)
	sh(t, s.guest, `echo 1 >a; echo 1 >new`)
	s.applyAll()
	sh(t, s.host, `echo 2 >a; echo 2 >new`)
	_, err := s.UndoApply(t.Context(), nil)
	must(t, err)
	s.want(s.host, tree{"a": "2", "a.before": "0", "new": "2"})
}

func TestDrop(t *testing.T) {
	s := newCouple(t, `echo 0 >a; echo 0 >b; echo 0 >kept; echo secret >.env`)
	sh(t, s.guest, `echo 1 >a; rm b; echo 1 >c; echo 1 >.env`)
	ids := IDs(s.changes())
	sh(t, s.guest, `echo 1 >kept`)
	must(t, s.Drop(t.Context(), ids))
	s.want(s.guest, tree{"a": "0", "b": "0", "kept": "1"})
	s.wantChanges("modified kept")
}

func TestNothingIsWrittenWhereItMayNotBe(t *testing.T) {
	s := newCouple(t, `git init -q; mkdir ../outside state; ln -s ../outside out; ln -s .git/hooks hooks; echo mine >cohort.toml; commit one`)
	s.options.Private = []string{filepath.Join(s.host, "state")}
	gitFolder := sh(t, s.host, "find .git -type f -exec cksum {} + | sort")
	sh(t, s.guest, `echo x >cohort.toml; mkdir -p sub .GIT 'git~1' bare state; echo x | tee sub/Cohort.TOML .GIT/config git~1/config state/grants.toml
		echo 'ref: refs/heads/main' >bare/HEAD; ln -s /etc/passwd abs; ln -s ../.. up; ln -s .git/config cfg; ln -s out/x through
		rm out hooks; mkdir out hooks; echo x | tee out/file hooks/pre-commit; echo x >.git/hooks-too`)
	changes := s.changes()
	var ids []string
	for _, c := range changes {
		if c.Status != Deleted { // The host's links stay, to be written through.
			ids = append(ids, c.ID)
		}
	}
	applied, err := s.Apply(t.Context(), ids, Unresolved)
	must(t, err)
	s.want(s.host, tree{"cohort.toml": "mine", "out": "->../outside", "hooks": "->.git/hooks"})
	if len(applied.Skipped) != 12 {
		t.Errorf("skipped %v", applied.Skipped)
	}
	wantOutput(t, s.host, "ls ../outside; find .git -type f -exec cksum {} + | sort", gitFolder)
}

func TestFlags(t *testing.T) {
	s := newCouple(t, `git init -q; echo '*.bin' >.gitignore; commit one`)
	sh(t, s.guest, `mkdir -p .github/workflows .vscode web; : >.gitignore; touch .github/workflows/ci.yml .vscode/tasks.json .envrc web/package.json main.go tool.bin; ln -s web .idea`)
	s.wantChanges("added .envrc flagged", "added .github/workflows/ci.yml flagged", "modified .gitignore flagged", "added .idea flagged", "added .vscode/tasks.json flagged",
		"added main.go", "added tool.bin flagged", "added web/package.json flagged")
}

func TestRedactedFileIsNeverOverwritten(t *testing.T) {
	s := newCouple(t, `printf 'fund=false\n_authToken=hunter2\n' >.npmrc`)
	s.wantChanges()
	sh(t, s.guest, `echo audit=false >>.npmrc`)
	s.applyAll()
	s.settle(Markers)
	s.want(s.host, tree{".npmrc": "fund=false\n_authToken=hunter2"})
	s.want(s.guest, tree{".npmrc": "fund=false\naudit=false"})
}

func TestLedgerOutlastsDamage(t *testing.T) {
	s := newCouple(t, `echo 0 >a; echo 0 >b`)
	sh(t, s.guest, `echo 1 >a`)
	sh(t, s.host, `printf 'f12.ab' >>'`+s.options.Ledger.Log+`'`)
	s.wantChanges("modified a")

	must(t, os.Remove(s.options.Ledger.Log))
	s.connect()
	s.wantChanges("modified a conflict")

	must(t, os.WriteFile(s.options.Ledger.Log, []byte("cohort ledger 3\n"), 0o600))
	s.connect()
	_, err := s.Review(t.Context(), Query{})
	wantError(t, err, "a newer Cohort")
}
