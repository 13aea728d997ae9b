package store

import "fmt"

var schemaVersion = Value[int]("schema")

// A migration takes the data from one schema version to the next.
type migration func(*Tx) error

// migrations[n] makes version n+1. Append to the list and never edit an entry:
// users' databases have already been through it.
var migrations = []migration{
	func(*Tx) error { return nil }, // Tables appear on their first write.
}

func migrate(tx *Tx, steps []migration) error {
	version, _, err := schemaVersion.Get(tx)
	if err != nil {
		return err
	}
	for ; version < len(steps); version++ {
		if err := steps[version](tx); err != nil {
			return fmt.Errorf("to schema %d: %w", version+1, err)
		}
	}
	return schemaVersion.Put(tx, version)
}
