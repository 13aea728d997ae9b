package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/vm/egress"
	"cohort/vm/problem"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns the path of a closed database that write has been through.
func filled(t *testing.T, write func(*Tx) error) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cohort.db")
	db, err := Open(path)
	must(t, err)
	must(t, errors.Join(db.Update(write), db.Close()))
	return path
}

func reopen(t *testing.T, path string) *DB {
	t.Helper()
	db, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func TestSnapshotsOfSimilarNamesStayApart(t *testing.T) {
	db := reopen(t, filled(t, func(tx *Tx) (err error) {
		for _, sandbox := range []string{"api", "api-2", "api.x", "ap"} {
			err = errors.Join(err, Snapshots.Put(tx, SnapshotKey(sandbox, "one"), Snapshot{Label: sandbox}))
		}
		return err
	}))
	must(t, db.View(func(tx *Tx) error {
		found, err := Snapshots.List(tx, SnapshotKey("api", ""))
		if len(found) != 1 || found[0].Label != "api" {
			t.Errorf("api's snapshots are %+v", found)
		}
		return err
	}))
}

func TestUnusableFilesAreRefusedUntouched(t *testing.T) {
	big := func(tx *Tx) error { return Screens.Put(tx, "1", make([]byte, 1<<20)) }
	for name, c := range map[string]struct {
		write   func(*Tx) error
		keep    int64
		message string
	}{
		"newer":           {func(tx *Tx) error { return schemaVersion.Put(tx, len(migrations)+1) }, 0, "newer Cohort"},
		"cut in the data": {big, 100_000, "is damaged"},
		"cut in the head": {big, 100, "is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filled(t, c.write)
			if c.keep > 0 {
				must(t, os.Truncate(path, c.keep))
			}
			before, err := os.ReadFile(path)
			must(t, err)
			if _, err := Open(path); err == nil || !strings.Contains(problem.Text(err), c.message) {
				t.Errorf("got %v, want %q", err, c.message)
			}
			after, err := os.ReadFile(path)
			must(t, err)
			if !bytes.Equal(before, after) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestMigrationsRunOnceAndAllOrNothing(t *testing.T) {
	db := reopen(t, filled(t, func(*Tx) error { return nil }))
	const runs Value[int] = "runs"
	count := func(tx *Tx) error {
		n, _, err := runs.Get(tx)
		return errors.Join(err, runs.Put(tx, n+1))
	}
	broken := errors.New("broken")
	upgrade := func(more ...migration) error {
		return db.Update(func(tx *Tx) error { return migrate(tx, slices.Concat(migrations, more)) })
	}
	if err := upgrade(count, func(*Tx) error { return broken }); !errors.Is(err, broken) {
		t.Fatalf("a failing migration gave %v", err)
	}
	must(t, errors.Join(upgrade(count), upgrade(count)))
	must(t, db.View(func(tx *Tx) error {
		n, _, err := runs.Get(tx)
		if n != 1 {
			t.Errorf("the migration left its mark %d times", n)
		}
		return err
	}))
}

func TestDecisionsKeepTheirOrderAndTheirSandbox(t *testing.T) {
	db := reopen(t, filled(t, func(*Tx) error { return nil }))
	var want []egress.Decision
	for port := range 300 { // past one byte of sequence
		want = append(want, egress.Decision{Port: port})
	}
	must(t, errors.Join(db.AppendDecisions("a", want[:100]), db.AppendDecisions("b", want[:1]), db.AppendDecisions("a", want[100:])))
	must(t, db.ReplaceDecisions("b", nil))
	got, err := db.Decisions("a")
	must(t, err)
	if !slices.Equal(got, want) {
		t.Errorf("read back %d decisions that differ from the %d written", len(got), len(want))
	}
	must(t, db.View(func(tx *Tx) error {
		names, err := NetworkUsers(tx)
		if !slices.Equal(names, []string{"a"}) {
			t.Errorf("the sandboxes with a log are %q", names)
		}
		return err
	}))
}
