package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// The spare is a second copy of every record but screens and logs, as JSON
// beside the database. It follows each transaction before that is acknowledged,
// so Repair can rebuild a damaged database and lose no sandbox. See Tx.OnlyCounts for the exception.
//
// It is not synced, which would double the cost of every change. So a power cut
// can leave it behind, and its Garbage may then name a machine that has an owner.
type spare struct {
	Boot   string                                `json:"boot"`
	Tables map[string]map[string]json.RawMessage `json:"tables"`
}

// Spending is the log of what was spent on models. What budgets count is stored apart from it.
const Spending Blobs = "spending"

func isScreens(table Blobs) bool { return table == Screens || table == SnapshotScreens }

// isSpared names what is left out, so that a table which the session declares cannot be forgotten.
func isSpared(table Blobs) bool {
	return !isScreens(table) && table != Spending && !strings.HasPrefix(string(table), decisionsPrefix)
}

// SparePath returns where the spare of a database is kept.
func SparePath(database string) string { return database + ".spare" }

// DamagedPath returns where Repair puts a damaged database.
func DamagedPath(database string) string { return database + ".damaged" }

// thisBoot is empty where the system does not say.
func thisBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

// An encodedSpare keeps the JSON of each table, as a transaction changes few of them.
type encodedSpare struct {
	whole  []byte
	tables map[Blobs][]byte
	due    time.Time // Counts alone have it written again no sooner.
}

// Each call to a model changes counts. For those, a spare of more than smallSpare bytes
// is written at no more than spareRate bytes a second.
const smallSpare, spareRate = 128 << 10, 512 << 10

// encodeSpare needs db.writing.
func (db *DB) encodeSpare(tx *Tx) (encodedSpare, error) {
	boot, _ := json.Marshal(db.boot) // A string always can be.
	s := encodedSpare{whole: fmt.Appendf(make([]byte, 0, len(db.spare.whole)+4096), `{"boot":%s,"tables":{`, boot), tables: map[Blobs][]byte{}}
	err := tx.bolt.ForEach(func(name []byte, bucket *bolt.Bucket) (err error) {
		table := Blobs(name)
		if !isSpared(table) {
			return nil
		}
		encoded := db.spare.tables[table]
		if encoded == nil || tx.touched[table] {
			encoded, err = encodeTable(table, bucket)
		}
		if len(s.tables) > 0 {
			s.whole = append(s.whole, ',')
		}
		quoted, _ := json.Marshal(table)
		s.tables[table], s.whole = encoded, append(append(append(s.whole, quoted...), ':'), encoded...)
		return err
	})
	if s.whole = append(s.whole, "}}"...); len(s.whole) > smallSpare {
		s.due = time.Now().Add(time.Duration(len(s.whole)) * time.Second / spareRate)
	}
	return s, err
}

func encodeTable(table Blobs, bucket *bolt.Bucket) ([]byte, error) {
	records := map[string]json.RawMessage{}
	if err := bucket.ForEach(func(key, record []byte) (err error) {
		if table == Blobs(Panes) {
			record, err = withoutOffset(key, record)
		}
		records[string(key)] = record
		return err
	}); err != nil {
		return nil, err
	}
	return json.Marshal(records)
}

// withoutOffset keeps a busy pane from changing the spare. Without its screen, a
// pane reads the guest's output from the start anyway.
func withoutOffset(key, record []byte) ([]byte, error) {
	pane, err := Panes.decode(key, record)
	if err != nil {
		return nil, err
	}
	pane.Offset = 0
	return json.Marshal(pane)
}

// writeSpare leaves no spare rather than an old one, which could bring back a
// revoked lease. The next transaction tries again. The caller holds db.writing.
func (db *DB) writeSpare(spare encodedSpare) {
	path, same := SparePath(db.path), bytes.Equal(spare.whole, db.spare.whole)
	if db.spare = spare; !same && hostfs.WriteUnsynced(path, spare.whole) != nil {
		db.spare = encodedSpare{}
		os.Remove(path)
	}
}

// ErrWhole is Repair's answer for a database that needs none.
var ErrWhole = errors.New("the database is not damaged")

// Repair rebuilds a damaged or missing database from its spare, and keeps the
// damaged file at DamagedPath. Nobody may have the database open.
func Repair(path string) error {
	if err := inspect(path); err == nil {
		return ErrWhole
	} else if !errors.Is(err, ErrDamaged) {
		return err
	}
	var s spare
	data, err := os.ReadFile(SparePath(path))
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err != nil {
		return problem.New("cannot repair %s without its spare: %w", path, err).Hint("Put back a copy of either, or move both away to start afresh. Cohort deletes no sandbox's disk in either case")
	}
	if s.Boot == "" || s.Boot != thisBoot() {
		delete(s.Tables, string(Garbage))
	}
	rebuilt := path + ".new"
	defer os.Remove(rebuilt)
	if err := s.rebuild(rebuilt); err != nil {
		return problem.New("cannot repair %s: %w", path, err).Hint("Nothing was changed. Check that its disk has room")
	}
	if err := os.Rename(path, DamagedPath(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(rebuilt, path)
}

func (s spare) rebuild(path string) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	file, err := openFile(path)
	if err != nil {
		return err
	}
	return errors.Join(update(file, func(tx *Tx) (err error) {
		for table, records := range s.Tables {
			for key, record := range records {
				err = errors.Join(err, Blobs(table).Put(tx, key, record))
			}
		}
		return err
	}), file.Close())
}

// touch notes a change to a table.
func (tx *Tx) touch(table Blobs) {
	if isSpared(table) {
		tx.touched[table] = true
	}
}
