//go:build linux

package tree

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Shed takes the files that the layer upper hides out of the manifest e, and lists them.
func (e *Entry) Shed(upper *Entry) Entry {
	shed, all := Entry{Name: e.Name, Kind: Folder}, e.Entries
	e.Entries = nil
	for _, inner := range all {
		over := upper
		if upper.Kind == Folder { // Anything else hides all that is in e.
			over = upper.Find(inner.Name)
		}
		if over != nil && inner.Kind == File && over.Kind != Folder { // Under a folder, a file keeps lower folders from showing.
			// The original still has the file, so Changes must list its folder again.
			shed.Entries, e.Stamp = append(shed.Entries, inner), Stamp{}
			continue
		}
		if over != nil && inner.IsFolder() {
			if within := inner.Shed(over); len(within.Entries) > 0 {
				shed.Entries = append(shed.Entries, within)
			}
		}
		e.Entries = append(e.Entries, inner)
	}
	return shed
}

// Unlink deletes the files of a list from Shed. An overlay never looks at a hidden file, so dir may be mounted.
func Unlink(dir *os.File, list *Entry) (err error) {
	for i := range list.Entries {
		e := &list.Entries[i]
		if !e.IsFolder() {
			err = errors.Join(err, failed(e.Name, unix.Unlinkat(fd(dir), e.Name, 0)))
		} else if folder, failure := OpenAt(dir, e.Name, folderFlags); failure != nil {
			err = errors.Join(err, failure)
		} else {
			err = errors.Join(err, Unlink(folder, e), folder.Close())
		}
	}
	return err
}
