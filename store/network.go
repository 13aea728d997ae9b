package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"strings"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"cohort/vm/egress"
	"cohort/vm/lease"
)

const ledger Value[lease.Ledger] = "leases"

// LoadLeases implements lease.Storage.
func (db *DB) LoadLeases() (leases lease.Ledger, err error) {
	err = db.View(func(tx *Tx) (err error) {
		leases, _, err = ledger.Get(tx)
		return err
	})
	return leases, err
}

// SaveLeases implements lease.Storage.
func (db *DB) SaveLeases(leases lease.Ledger) error {
	return db.Update(func(tx *Tx) error { return ledger.Put(tx, leases) })
}

// Each sandbox's decisions are a bucket of their own, keyed by sequence.
func decisionsOf(sandbox string) Table[egress.Decision] {
	return Table[egress.Decision](decisionsPrefix + sandbox)
}

const decisionsPrefix = "decisions/"

// Decisions implements egress.Storage.
func (db *DB) Decisions(sandbox string) (all []egress.Decision, err error) {
	err = db.View(func(tx *Tx) (err error) {
		all, err = decisionsOf(sandbox).List(tx, "")
		return err
	})
	return all, err
}

// AppendDecisions implements egress.Storage.
func (db *DB) AppendDecisions(sandbox string, batch []egress.Decision) error {
	return db.Update(func(tx *Tx) error { return appendDecisions(tx.bolt, sandbox, batch) })
}

// ReplaceDecisions implements egress.Storage.
func (db *DB) ReplaceDecisions(sandbox string, all []egress.Decision) error {
	return db.Update(func(tx *Tx) error {
		if err := tx.bolt.DeleteBucket([]byte(decisionsOf(sandbox))); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
			return err
		}
		return appendDecisions(tx.bolt, sandbox, all)
	})
}

func appendDecisions(tx *bolt.Tx, sandbox string, batch []egress.Decision) error {
	if len(batch) == 0 {
		return nil
	}
	bucket, err := tx.CreateBucketIfNotExists([]byte(decisionsOf(sandbox)))
	if err != nil {
		return err
	}
	bucket.FillPercent = 1 // Keys only grow, so no page needs spare room.
	for _, decision := range batch {
		sequence, sequenceErr := bucket.NextSequence()
		data, err := json.Marshal(decision)
		if err := errors.Join(sequenceErr, err); err != nil {
			return err
		}
		if err := bucket.Put(binary.BigEndian.AppendUint64(nil, sequence), data); err != nil {
			return err
		}
	}
	return nil
}

// NetworkUsers names every sandbox that has leases, decisions or a cut-off
// stored, some of them more than once.
func NetworkUsers(tx *Tx) ([]string, error) {
	names, cutOffErr := CutOff.List(tx, "")
	leases, _, leasesErr := ledger.Get(tx)
	for name := range leases.Sandboxes {
		names = append(names, name)
	}
	err := tx.bolt.ForEach(func(bucket []byte, _ *bolt.Bucket) error {
		if name, ok := strings.CutPrefix(string(bucket), decisionsPrefix); ok {
			names = append(names, name)
		}
		return nil
	})
	return names, errors.Join(cutOffErr, leasesErr, err)
}
