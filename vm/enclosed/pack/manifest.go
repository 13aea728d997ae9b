//go:build linux

package pack

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/hostfs"
)

// An entry is a folder, a file, a symlink or a FIFO.
type entry struct {
	name     string // The root has none, and keeps its Source.Numbering here.
	mode     uint32
	modified int64 // in nanoseconds
	size     int64
	stamp    stamp
	// link is the same for all names of a file that has several, and else 0.
	link    uint64
	content place
	target  string   // The root keeps its Source.Tree here.
	entries []*entry // in the order of their names
}

// A place is where a file's content starts. An empty file has none.
type place struct {
	pack   string
	offset int64
}

func (e *entry) kind() uint32 { return e.mode & unix.S_IFMT }

// find returns an empty entry if e has none of that name.
func (e *entry) find(name string) *entry {
	if i, found := slices.BinarySearchFunc(e.entries, name, func(e *entry, name string) int { return cmp.Compare(e.name, name) }); found {
		return e.entries[i]
	}
	return &entry{}
}

// each visits e and all that is in it.
func (e *entry) each(visit func(*entry)) {
	visit(e)
	for _, inner := range e.entries {
		inner.each(visit)
	}
}

// A use is how much of a pack a tree needs, and where the last of that ends.
type use struct{ bytes, end int64 }

func (e *entry) usage() map[string]use {
	used := map[string]use{}
	e.each(func(e *entry) {
		if pack := e.content.pack; pack != "" {
			used[pack] = use{used[pack].bytes + e.size, max(used[pack].end, e.content.offset+e.size)}
		}
	})
	return used
}

// write encodes the manifest as varints and a checksum. A sandbox stands still while it
// is read and written, and JSON would take several times as long.
func (s Snapshot) write(root *entry) error {
	data := root.append(nil)
	return hostfs.WriteUnsynced(s.Manifest(), binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func (e *entry) append(data []byte) []byte {
	for _, n := range [...]int64{int64(e.mode), e.modified, e.size, int64(e.stamp.inode), e.stamp.changed, int64(e.link), e.content.offset, int64(len(e.entries))} {
		data = binary.AppendVarint(data, n)
	}
	for _, text := range [...]string{e.name, e.content.pack, e.target} {
		data = append(binary.AppendVarint(data, int64(len(text))), text...)
	}
	for _, inner := range e.entries {
		data = inner.append(data)
	}
	return data
}

// read trusts a manifest whose checksum is right, as no sandbox can reach one.
func (s Snapshot) read() (*entry, error) {
	data, err := os.ReadFile(s.Manifest())
	if err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if end <= 0 || binary.LittleEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil, fmt.Errorf("%s is %w: it is cut short or garbled", s.Manifest(), vm.ErrDamaged)
	}
	return (&decoder{data: data, all: string(data)}).entry(), nil
}

type decoder struct {
	data []byte
	all  string // the same, for texts to share
	at   int
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.data[d.at:])
	d.at += size
	return n
}

func (d *decoder) text() string {
	length := int(d.number())
	d.at += length
	return d.all[d.at-length : d.at]
}

func (d *decoder) entry() *entry {
	e := &entry{mode: uint32(d.number()), modified: d.number(), size: d.number(), stamp: stamp{uint64(d.number()), d.number()}, link: uint64(d.number())}
	e.content.offset = d.number()
	e.entries = make([]*entry, d.number())
	e.name, e.content.pack, e.target = d.text(), d.text(), d.text()
	for i := range e.entries {
		e.entries[i] = d.entry()
	}
	return e
}
