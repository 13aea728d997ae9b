package ext4

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"time"
)

// What Write always chooses. It also puts all inodes in one table, and each
// file's data in one run of blocks.
const (
	superblockAt = 1024
	blockSize    = 4096
	inodeSize    = 256
	rootInode    = 2
	// lostAndFound is the folder that every ext4 has, and no image does.
	lostAndFound = 11
)

var errDamaged = errors.New("the disk is damaged")

var le = binary.LittleEndian

// inode is the record on disk.
type inode struct {
	Mode, UID        uint16
	Size             uint32
	_                [2]uint32
	Mtime            int32
	_                uint32
	GID, Links       uint16
	_                [3]uint32
	Block            [60]byte // extents, a short link's target or a device's number
	_                uint32
	XattrBlock       uint32
	SizeHigh         uint32
	_                [8]byte
	UIDHigh, GIDHigh uint16
	_                [28]byte
	Xattrs           [104]byte
}

// entryTypes maps the top four bits of a mode to tar's types.
var entryTypes = map[uint16]byte{
	0x1: tar.TypeFifo, 0x2: tar.TypeChar, 0x4: tar.TypeDir, 0x6: tar.TypeBlock, 0x8: tar.TypeReg, 0xa: tar.TypeSymlink,
}

// xattrSpaces maps the index that an attribute has on disk to the start of its name.
var xattrSpaces = map[byte]string{1: "user.", 6: "security."}

// A Visit hears of one entry. content is empty for all but regular files.
type Visit func(entry *tar.Header, content io.Reader) error

type walker struct {
	disk  io.ReaderAt
	table int64
	visit Visit
	names map[uint32]string // of the folders and linked files seen so far
}

// Walk visits all that a disk holds but its top folder, in an order that Write accepts.
// Names are clean and relative, and none leads through a symlink.
func Walk(disk io.ReaderAt, visit Visit) error {
	const magicAt, magic, tableAt = superblockAt + 0x38, 0xef53, blockSize + 8
	head := make([]byte, tableAt+4)
	if _, err := disk.ReadAt(head, 0); err != nil || le.Uint16(head[magicAt:]) != magic {
		return errors.Join(errDamaged, err)
	}
	w := walker{disk: disk, table: int64(le.Uint32(head[tableAt:])) * blockSize, visit: visit, names: map[uint32]string{rootInode: "."}}
	root, err := w.inode(rootInode)
	if err != nil {
		return err
	}
	return w.folder("", root)
}

func (w walker) inode(number uint32) (*inode, error) {
	node := new(inode)
	return node, binary.Read(io.NewSectionReader(w.disk, w.table+int64(number-1)*inodeSize, inodeSize), le, node)
}

func (w walker) folder(dir string, node *inode) error {
	content, err := w.content(node)
	if err != nil {
		return err
	}
	list, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	const nameAt = 8
	for len(list) >= nameAt {
		number, length, end := le.Uint32(list), int(le.Uint16(list[4:])), nameAt+int(list[6])
		if length < end || length > len(list) {
			return errDamaged
		}
		name := string(list[nameAt:end])
		list = list[length:]
		if number == 0 || number == lostAndFound || name == "." || name == ".." {
			continue
		}
		if err := w.entry(path.Join(dir, name), number); err != nil {
			return err
		}
	}
	return nil
}

func (w walker) entry(name string, number uint32) error {
	node, err := w.inode(number)
	if err != nil {
		return err
	}
	h, err := w.header(name, node)
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	if first, seen := w.names[number]; seen {
		h.Typeflag, h.Linkname, h.PAXRecords = tar.TypeLink, first, nil
	} else if node.Links > 1 {
		w.names[number] = name
	}
	content := io.NewSectionReader(w.disk, 0, 0)
	if h.Typeflag == tar.TypeReg {
		if content, err = w.content(node); err != nil {
			return err
		}
		h.Size = content.Size()
	}
	folder := h.Typeflag == tar.TypeDir
	if err := w.visit(h, content); err != nil || !folder {
		return err
	}
	return w.folder(name, node)
}

func (w walker) header(name string, node *inode) (*tar.Header, error) {
	h := &tar.Header{
		Name: name, Typeflag: entryTypes[node.Mode>>12], Mode: int64(node.Mode & 0o7777), ModTime: time.Unix(int64(node.Mtime), 0),
		Uid: int(node.UIDHigh)<<16 | int(node.UID), Gid: int(node.GIDHigh)<<16 | int(node.GID),
	}
	switch h.Typeflag {
	case 0:
		return nil, errDamaged
	case tar.TypeChar, tar.TypeBlock:
		device := int64(le.Uint32(node.Block[4:]))
		h.Devmajor, h.Devminor = device>>8&0xfff, device&0xff|device>>12&0xfff00
	case tar.TypeSymlink:
		target, err := w.target(node)
		if err != nil {
			return nil, err
		}
		h.Linkname = string(target)
	}
	return h, w.addXattrs(h, node)
}

func (w walker) target(link *inode) ([]byte, error) {
	if int(link.Size) < len(link.Block) {
		return link.Block[:link.Size], nil
	}
	content, err := w.content(link)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(content)
}

// content follows the extent tree to the first block.
func (w walker) content(node *inode) (*io.SectionReader, error) {
	const magic, depthAt, childAt, startAt = 0xf30a, 6, 16, 20
	size := int64(node.SizeHigh)<<32 | int64(node.Size)
	extents := bytes.Clone(node.Block[:])
	if le.Uint16(extents[depthAt:]) > 0 {
		if _, err := w.disk.ReadAt(extents, int64(le.Uint32(extents[childAt:]))*blockSize); err != nil {
			return nil, err
		}
	}
	if size > 0 && le.Uint16(extents) != magic {
		return nil, errDamaged
	}
	return io.NewSectionReader(w.disk, int64(le.Uint32(extents[startAt:]))*blockSize, size), nil
}

// addXattrs reads the attributes in the inode, and those that did not fit there.
func (w walker) addXattrs(h *tar.Header, node *inode) error {
	const inodeHeader, blockHeader = 4, 32
	if err := parseXattrs(h, node.Xattrs[inodeHeader:], 0); err != nil || node.XattrBlock == 0 {
		return err
	}
	block := make([]byte, blockSize)
	if _, err := w.disk.ReadAt(block, int64(node.XattrBlock)*blockSize); err != nil {
		return err
	}
	return parseXattrs(h, block, blockHeader)
}

// parseXattrs reads the list that starts at area[at]. Its offsets count from area[0].
func parseXattrs(h *tar.Header, area []byte, at int) error {
	const nameAt = 16
	for at+nameAt <= len(area) && le.Uint32(area[at:]) != 0 {
		record := area[at:]
		nameEnd, from := nameAt+int(record[0]), int(le.Uint16(record[2:]))
		to := from + int(le.Uint32(record[8:]))
		if nameEnd > len(record) || to > len(area) {
			return errDamaged
		}
		if space, known := xattrSpaces[record[1]]; known {
			if h.PAXRecords == nil {
				h.PAXRecords = map[string]string{}
			}
			h.PAXRecords[XattrPrefix+space+string(record[nameAt:nameEnd])] = string(area[from:to])
		}
		at += (nameEnd + 3) &^ 3
	}
	return nil
}
