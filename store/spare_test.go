package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cohort/vm/egress"
	"cohort/vm/problem"
)

// records is what a repair must bring back.
type records struct {
	Sandboxes []Sandbox
	Snapshots []Snapshot
	Panes     []Pane
	CutOff    []string
	Garbage   []Machine
	Pins      []string
}

// pins stands for a table that another package declares.
const pins Table[string] = "pins"

func readRecords(t *testing.T, db *DB) (r records) {
	t.Helper()
	must(t, db.View(func(tx *Tx) error {
		var errs [6]error
		r.Sandboxes, errs[0] = Sandboxes.List(tx, "")
		r.Snapshots, errs[1] = Snapshots.List(tx, "")
		r.Panes, errs[2] = Panes.List(tx, "")
		r.CutOff, errs[3] = CutOff.List(tx, "")
		r.Garbage, errs[4] = Garbage.List(tx, "")
		r.Pins, errs[5] = pins.List(tx, "")
		return errors.Join(errs[:]...)
	}))
	return r
}

func busySession(tx *Tx) (err error) {
	for i := range 40 {
		name := fmt.Sprint("app-", i)
		err = errors.Join(err, Sandboxes.Put(tx, name, Sandbox{Name: name}), Snapshots.Put(tx, SnapshotKey(name, "one"), Snapshot{Label: name}),
			Panes.Put(tx, fmt.Sprint(i), Pane{ID: i, PTY: name}), Screens.Put(tx, fmt.Sprint(i), make([]byte, 3000)))
	}
	return errors.Join(err, CutOff.Put(tx, "app-1", "app-1"), Garbage.Put(tx, "half", Machine{ID: "half"}),
		pins.Put(tx, "claude", "1.0.0"), appendDecisions(tx, "app-1", make([]egress.Decision, 300)))
}

// Whatever part of the file is cut off or zeroed, it is either still whole, or
// named as damaged and then rebuilt.
func TestDamageIsHarmlessOrRepaired(t *testing.T) {
	path := filled(t, busySession)
	db, err := Open(path)
	must(t, err)
	want := readRecords(t, db)
	must(t, db.Close())
	whole, err := os.ReadFile(path)
	must(t, err)

	random, repairs := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 60 {
		content := append([]byte{}, whole...)
		// The first two pages are bbolt's two roots. Without one, it goes back a transaction.
		switch at := 2*os.Getpagesize() + random.IntN(len(whole)/2); {
		case round == 0:
			content = nil
		case round%2 == 0:
			content = content[:at]
		default:
			at -= at % os.Getpagesize()
			clear(content[at : at+os.Getpagesize()])
		}
		must(t, errors.Join(os.Remove(path), os.WriteFile(path, content, 0o600)))
		if db, err = Open(path); errors.Is(err, ErrDamaged) {
			repairs++
			must(t, Repair(path))
			db, err = Open(path)
		}
		must(t, err)
		if got := readRecords(t, db); !reflect.DeepEqual(got, want) {
			t.Fatalf("round %d left %+v", round, got)
		}
		_, err = db.Decisions("app-1")
		must(t, errors.Join(err, db.Update(func(tx *Tx) error { return Screens.Put(tx, "new", whole[:9000]) }), db.Close()))
	}
	if repairs < 20 {
		t.Errorf("only %d rounds did any damage", repairs)
	}
}

func TestACutUnderAnOpenDatabaseIsNamed(t *testing.T) {
	path := filled(t, busySession)
	db := reopen(t, path)
	must(t, os.Truncate(path, 100))
	for _, use := range []func(func(*Tx) error) error{db.View, db.Update} {
		if err := use(busySession); !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
	}
}

func TestRepairTrustsNoGarbageFromBeforeAReboot(t *testing.T) {
	path := filled(t, busySession)
	data, err := os.ReadFile(SparePath(path))
	must(t, err)
	rebooted := strings.Replace(string(data), `"boot":"`, `"boot":"an earlier one `, 1)
	must(t, errors.Join(os.WriteFile(SparePath(path), []byte(rebooted), 0o600), os.Remove(path), Repair(path)))
	if got := readRecords(t, reopen(t, path)); len(got.Garbage) != 0 || len(got.Sandboxes) != 40 {
		t.Errorf("it has %d sandboxes and the garbage %v", len(got.Sandboxes), got.Garbage)
	}
}

func TestASpareThatCannotFollowIsDropped(t *testing.T) {
	path := filled(t, busySession)
	db := reopen(t, path)
	must(t, os.Mkdir(SparePath(path)+".new", 0o700)) // as good as a full disk
	must(t, db.Update(func(tx *Tx) error { return CutOff.Put(tx, "app-2", "app-2") }))
	if _, err := os.Stat(SparePath(path)); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the old spare is still there: %v", err)
	}
	must(t, db.AppendDecisions("app-1", make([]egress.Decision, 1)))
	data, err := os.ReadFile(SparePath(path))
	if must(t, err); !strings.Contains(string(data), `"app-2":"app-2"`) {
		t.Error("the next spare lacks the change")
	}
}

func TestRepairLeavesANewerDatabaseAlone(t *testing.T) {
	path := filled(t, func(tx *Tx) error { return schemaVersion.Put(tx, len(migrations)+1) })
	if err := Repair(path); err == nil || !strings.Contains(problem.Text(err), "newer Cohort") {
		t.Errorf("got %v", err)
	}
}

func TestTheSpareFollowsEachTableAndNoFailedTransaction(t *testing.T) {
	path := filled(t, busySession)
	db := reopen(t, path)
	refused := errors.New("refused")
	if err := db.Update(func(tx *Tx) error { return errors.Join(Sandboxes.Delete(tx, "app-3"), refused) }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	must(t, db.Update(func(tx *Tx) error { return Garbage.Clear(tx) }))
	must(t, db.Update(func(tx *Tx) error { return Panes.Delete(tx, "7") }))
	must(t, db.Update(func(tx *Tx) error { return pins.Put(tx, "codex", "2.0.0") }))
	want := readRecords(t, db)
	must(t, errors.Join(db.Close(), os.Remove(path), Repair(path)))
	if got := readRecords(t, reopen(t, path)); !reflect.DeepEqual(got, want) {
		t.Errorf("the repair gave %+v, want %+v", got, want)
	}
}

func TestALargeSpareFollowsCountsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filled(t, busySession)
		db := reopen(t, path)
		put := func(key, value string, onlyCounts bool) {
			must(t, db.Update(func(tx *Tx) error { tx.OnlyCounts = onlyCounts; return pins.Put(tx, key, value) }))
		}
		expect := func(value string, want bool) {
			t.Helper()
			data, err := os.ReadFile(SparePath(path))
			if must(t, err); strings.Contains(string(data), value) != want {
				t.Fatalf("whether the spare has %q: want %v", value, want)
			}
		}
		put("count", "while small", true)
		expect("while small", true)
		put("ballast", strings.Repeat("x", spareRate), false)
		put("count", "too soon", true)
		expect("too soon", false)
		must(t, db.Update(func(tx *Tx) error { return CutOff.Put(tx, "app-2", "app-2") }))
		expect("too soon", true)
		time.Sleep(2 * time.Second)
		put("count", "in time", true)
		expect("in time", true)
		put("count", "the last", true)
		must(t, db.Close())
		expect("the last", true)
	})
}
