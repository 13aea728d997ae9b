//go:build linux

package tree

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"slices"
)

// Kind is what an entry means to an overlay.
type Kind uint8

// The kinds are stored.
const (
	File     Kind = iota
	Special       // a symlink or a FIFO
	Whiteout      // hides what lower layers have under its name
	Folder        // adds to the lower layers' folder
	Opaque        // a folder that hides theirs
)

// A Stamp is another one whenever its entry has changed. The zero Stamp matches nothing.
type Stamp struct {
	Inode   uint64
	Changed int64 // ctime, in nanoseconds
}

func (s Stamp) matches(other Stamp) bool { return s == other && s != Stamp{} }

// An Entry lists a tree, or what is to be copied of one. A layer's list is its manifest.
type Entry struct {
	Name string
	Kind Kind
	// Stamp is that of the original.
	Stamp Stamp
	// Length is a file's. Space is what the copy takes on the disk, apart from Entries.
	Length, Space int64
	// Link is the same for all names of a file that has several, and else 0.
	Link uint64
	// Layer says which of several manifests the entry is from. It is not stored.
	Layer int
	// Entries are in the order of their names.
	Entries []Entry
}

// IsFolder reports whether e can have Entries.
func (e *Entry) IsFolder() bool { return e.Kind >= Folder }

// Find returns the entry of a folder that has the name, or nil.
func (e *Entry) Find(name string) *Entry {
	if i, found := slices.BinarySearchFunc(e.Entries, name, func(e Entry, name string) int { return cmp.Compare(e.Name, name) }); found {
		return &e.Entries[i]
	}
	return nil
}

// TotalSpace is the Space of e and of all that is in it.
func (e *Entry) TotalSpace() int64 {
	total := e.Space
	for i := range e.Entries {
		total += e.Entries[i].TotalSpace()
	}
	return total
}

// pairs yields the entries of two folders by name, with nil for the one that lacks it.
func pairs(a, b []Entry) iter.Seq2[*Entry, *Entry] {
	return func(yield func(*Entry, *Entry) bool) {
		for more := true; more && len(a)+len(b) > 0; {
			switch {
			case len(b) == 0 || len(a) > 0 && a[0].Name < b[0].Name:
				more, a = yield(&a[0], nil), a[1:]
			case len(a) == 0 || b[0].Name < a[0].Name:
				more, b = yield(nil, &b[0]), b[1:]
			default:
				more, a, b = yield(&a[0], &b[0]), a[1:], b[1:]
			}
		}
	}
}

// Stack lists the one layer that an overlay could not tell from several, lowest first.
func Stack(layers ...Entry) Entry {
	stacked := Entry{Kind: Folder}
	for _, layer := range layers {
		stacked = cover(&stacked, &layer)
	}
	return stacked
}

func cover(lower, upper *Entry) Entry {
	if upper == nil {
		return *lower
	}
	result := *upper
	switch {
	case lower == nil || upper.Kind != Folder:
	case !lower.IsFolder():
		result.Kind = Opaque // An overlay looks no further than a file or a whiteout.
	default:
		result.Kind, result.Entries = lower.Kind, make([]Entry, 0, max(len(lower.Entries), len(upper.Entries)))
		for under, over := range pairs(lower.Entries, upper.Entries) {
			result.Entries = append(result.Entries, cover(under, over))
		}
	}
	return result
}

// Trim leaves out the whiteouts that can hide nothing. bottom means that no layer lies under e.
func (e Entry) Trim(bottom bool) Entry {
	bottom = bottom || e.Kind == Opaque
	all := e.Entries
	e.Entries = nil
	for _, inner := range all {
		if inner.Kind != Whiteout || !bottom {
			e.Entries = append(e.Entries, inner.Trim(bottom))
		}
	}
	return e
}

// Select keeps the entries that want accepts, and the folders that lead to them.
func (e Entry) Select(want func(*Entry) bool) Entry {
	all := e.Entries
	e.Entries = nil
	for i := range all {
		if inner := all[i].Select(want); len(inner.Entries) > 0 || want(&all[i]) {
			e.Entries = append(e.Entries, inner)
		}
	}
	return e
}

// Walk visits e and then all that is in it. It skips a folder's entries if visit returns false.
func (e *Entry) Walk(visit func(*Entry) bool) {
	if visit(e) {
		for i := range e.Entries {
			e.Entries[i].Walk(visit)
		}
	}
}

// Append encodes e as varints. Every snapshot reads its manifests, and gob or JSON
// would take longer over that than all the rest.
func (e *Entry) Append(data []byte) []byte {
	for _, n := range [...]uint64{
		uint64(e.Kind), e.Stamp.Inode, uint64(e.Stamp.Changed), uint64(e.Length), uint64(e.Space), e.Link, uint64(len(e.Entries)), uint64(len(e.Name)),
	} {
		data = binary.AppendUvarint(data, n)
	}
	data = append(data, e.Name...)
	for i := range e.Entries {
		data = e.Entries[i].Append(data)
	}
	return data
}

var errManifest = errors.New("its list of files is cut short or garbled")

// Decode undoes Append, and sets each entry's Layer.
func Decode(data []byte, layer int) (e Entry, err error) {
	d := decoder{data: data, text: string(data), layer: layer}
	if !d.entry(&e, 0) || d.at != len(data) {
		return Entry{}, errManifest
	}
	return e, nil
}

type decoder struct {
	data      []byte
	text      string // the same, for names to share
	at, layer int
}

func (d *decoder) entry(e *Entry, depth int) bool {
	var n [8]uint64
	for i := range n {
		var size int
		if n[i], size = binary.Uvarint(d.data[d.at:]); size <= 0 {
			return false
		}
		d.at += size
	}
	entries, nameLength := n[6], n[7]
	if left := uint64(len(d.data) - d.at); n[0] > uint64(Opaque) || entries > left/8 || nameLength > min(left, math.MaxUint8) || depth > MaxDepth+2 {
		return false
	}
	*e = Entry{d.text[d.at:][:nameLength], Kind(n[0]), Stamp{n[1], int64(n[2])}, int64(n[3]), int64(n[4]), n[5], d.layer, nil}
	if d.at += int(nameLength); entries > 0 {
		e.Entries = make([]Entry, entries)
	}
	for i := range e.Entries {
		if !d.entry(&e.Entries[i], depth+1) {
			return false
		}
	}
	return true
}
