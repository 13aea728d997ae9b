// Package store keeps what must outlast the daemon, in one bbolt file and its
// spare. Only the daemon opens it. It never holds a secret's value, and starts
// no goroutines.
package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
)

// DB is the open database. It is safe for concurrent use.
type DB struct {
	bolt *bolt.DB
	path string
	boot string
	size atomic.Int64 // the most that the file has had

	writing sync.Mutex     // makes the spare change in the order of the transactions
	spare   encodedSpare   // as it was last written, or the zero one
	behind  map[Blobs]bool // the tables that have changed since
}

// Tx is one transaction: its changes are all made, durably, or none is.
type Tx struct {
	bolt    *bolt.Tx
	touched map[Blobs]bool // the tables in the spare that it has changed
	// OnlyCounts lets a large spare follow this transaction some seconds late.
	OnlyCounts bool
}

// Open opens or creates the database and brings its schema up to date. A file
// that is damaged, or that a newer Cohort wrote, is refused and left as it is.
func Open(path string) (*DB, error) {
	if err := inspect(path); err != nil {
		return nil, err
	}
	file, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	db := &DB{bolt: file, path: path, boot: thisBoot()}
	// Its tables are all encoded again, since the last daemon may have died before writing it.
	db.spare.whole, _ = os.ReadFile(SparePath(path))
	if err := db.Update(func(tx *Tx) error { return migrate(tx, migrations) }); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot upgrade %s: %w", path, err), db.Close())
	}
	return db, nil
}

const lockWait = 5 * time.Second

func openFile(path string) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait})
}

// Close waits for open transactions and closes the file.
func (db *DB) Close() error {
	db.writing.Lock()
	behind := len(db.behind) > 0
	db.spare.due = time.Time{}
	db.writing.Unlock()
	if behind {
		_ = db.Update(func(*Tx) error { return nil }) // Only the spare's counts are at stake.
	}
	return db.bolt.Close()
}

// checkSize notices a file that is cut short while it is open. Reading that
// would crash, and writing would hide the cut behind a run of zeros.
func (db *DB) checkSize() error {
	most := db.size.Load()
	info, err := os.Stat(db.path)
	if errors.Is(err, os.ErrNotExist) {
		return damaged(db.path, "it is missing")
	} else if err != nil {
		return err
	}
	if info.Size() < most {
		return damaged(db.path, fmt.Sprintf("it has %d of its %d bytes", info.Size(), most))
	}
	db.size.CompareAndSwap(most, info.Size())
	return nil
}

// View runs read against one consistent state.
func (db *DB) View(read func(*Tx) error) error {
	if err := db.checkSize(); err != nil {
		return err
	}
	return db.bolt.View(func(tx *bolt.Tx) error { return read(&Tx{bolt: tx}) })
}

// Update runs write and commits its changes, unless it returns an error.
func (db *DB) Update(write func(*Tx) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if err := db.checkSize(); err != nil {
		return err
	}
	spare, behind := db.spare, db.behind
	if err := update(db.bolt, func(tx *Tx) (err error) {
		if err := write(tx); err != nil {
			return err
		}
		urgent := len(tx.touched) > 0 && !tx.OnlyCounts || spare.tables == nil
		maps.Copy(tx.touched, db.behind)
		if behind = tx.touched; urgent || len(behind) > 0 && !time.Now().Before(spare.due) {
			if spare, err = db.encodeSpare(tx); err != nil {
				return damaged(db.path, err)
			}
			behind = nil
		}
		return nil
	}); err != nil {
		return err
	}
	db.behind = behind
	db.writeSpare(spare)
	_ = db.checkSize() // This notes that it has grown. The next transaction reports a cut.
	return nil
}

func update(file *bolt.DB, write func(*Tx) error) error {
	err := file.Update(func(tx *bolt.Tx) error {
		if err := write(&Tx{bolt: tx, touched: map[Blobs]bool{}}); err != nil {
			return err
		}
		// bbolt makes a node of each page that changes, and would sync twice even for none.
		if stats := tx.Stats(); stats.GetNodeCount() == 0 {
			return errUnchanged
		}
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

var errUnchanged = errors.New("nothing to commit")
