package store

import (
	"cmp"
	"strconv"
)

// SavedPane is a pane with its screen, which is empty for a blank one.
type SavedPane struct {
	Pane
	Screen []byte
}

// ReplacePanes deletes the stored panes that are gone, and then stores others.
func ReplacePanes(tx *Tx, gone func(Pane) bool, panes []SavedPane) error {
	stored, err := Panes.List(tx, "")
	for _, old := range stored {
		if key := strconv.Itoa(old.ID); gone(old) {
			err = cmp.Or(err, Panes.Delete(tx, key), Screens.Delete(tx, key))
		}
	}
	for _, p := range panes {
		key := strconv.Itoa(p.ID)
		err = cmp.Or(err, Panes.Put(tx, key, p.Pane), Screens.Put(tx, key, p.Screen))
	}
	return err
}
