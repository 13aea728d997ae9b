package workspace

import (
	"os"
	"testing"
)

func TestTooLargeAnApplyIsRefusedUnread(t *testing.T) {
	s := newCouple(t, `echo ignored >.gitignore; truncate -s 3M kept`, "data")
	s.connect() // so that only a scan can list a file
	s.sides.limits.applied = 2 << 20
	sh(t, s.host, `truncate -s 3M alike`)
	sh(t, s.guest, `mkdir data built; truncate -s 3M ignored data/set alike cohort.toml; truncate -s 1500K built/a built/b; echo 1 >small`)
	_, err := s.Review(t.Context(), Query{ToApply: true})
	wantError(t, err, "take 2.9 MiB or more, and at most 2.0 MiB come back at once")
	if hashed := s.sides.guest.Files.Len(); hashed > 0 {
		t.Errorf("%d files were read first", hashed)
	}
	_, err = s.Apply(t.Context(), IDs(s.changes()), Unresolved)
	wantError(t, err, "come back at once")

	review, err := s.Review(t.Context(), Query{Paths: []string{"/workspace/built/a", "small"}, ToApply: true})
	must(t, err)
	_, err = s.Apply(t.Context(), IDs(review.Changes), Unresolved)
	must(t, err)
	wantFiles(t, s.host, ".gitignore", "alike", "built/a", "kept", "small")
}

func TestTooLargeABranchIsRefused(t *testing.T) {
	s := newCouple(t, `git init -q; echo 0 >a; commit one`)
	s.sides.limits.pack = 1 << 20
	const stored = "find .git/objects .git/refs -type f | sort"
	before := sh(t, s.host, stored)
	sh(t, s.guest, `head -c 1100K /dev/urandom >noise; commit noise`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, "more than 1.0 MiB", "\n`cohort apply api`")
	wantOutput(t, s.host, stored, before)
}

func TestGitsWarningsDoNotStopABranch(t *testing.T) {
	s := newCouple(t, `git init -q; git config core.autocrlf true; echo 0 >a; commit one`)
	sh(t, s.guest, `for i in $(seq 400); do echo 0 >$i; done`) // git warns of the line ending in each.
	if branch := s.applyBranch(); branch.Commits != 1 {
		t.Errorf("the branch is %+v", branch)
	}
}

func TestALedgerCatchesUpAfterAFailedWrite(t *testing.T) {
	s := newCouple(t, "echo 1 >a")
	s.sync()
	must(t, os.Remove(s.options.Ledger.Log)) // Appending fails, as on a full disk.
	sh(t, s.host, "echo 2 >a")
	_, err := s.Sync(t.Context())
	wantError(t, err, "ledger")
	s.sync()
	sh(t, s.host, "echo 3 >a")
	s.connect()
	if synced := s.sync(); len(synced.Conflicts) > 0 {
		t.Errorf("the conflicts are %q", synced.Conflicts)
	}
	s.want(s.guest, tree{"a": "3"})
}
