// Package rootfs stacks the layers of an untrusted image into one root.
//
// Names, owners and links live in a tree in memory, and all content in one spool
// file. No name from a layer ever reaches the host's file system, so none can
// lead out of it. A Tree belongs to one goroutine, and starts none.
package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"
)

// Limits that Linux itself sets, or that no real image comes near.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
	// maxMemory is what names and attributes may take: about two million files.
	maxMemory = 640 << 20
	// nodeMemory and blockSize are what any entry costs in memory and on disk.
	nodeMemory = 300
	blockSize  = 4096
)

// ErrTooLarge is the cause when layers exceed a Tree's limits.
var ErrTooLarge = errors.New("it is too large")

var errNotFolder = errors.New("not a folder")

// A file is an inode: hard links share one.
type file struct {
	kind     byte // as tar spells it
	mode     int64
	uid, gid int
	mtime    int64
	target   string            // of a symlink
	xattrs   map[string]string // as PAX records
	at, size int64             // in the spool
	linked   bool              // it may have several names
}

// A node is one name.
type node struct {
	*file
	children map[string]*node // nil for all but folders
	layer    int              // the last that wrote this name or anything under it
	length   int              // of its whole path
}

// Tree is a root file system in the making. Paths may be absolute or not, and
// symlinks in them resolve as they would after chroot.
type Tree struct {
	root  *node
	layer int
	spool *os.File
	end   int64

	limit, disk, memory int64
}

// New returns an empty Tree that keeps content in spool, an empty file. All its
// layers together may unpack to limit bytes.
func New(spool *os.File, limit int64) *Tree {
	return &Tree{root: &node{file: folder(), children: map[string]*node{}}, spool: spool, limit: limit}
}

func folder() *file { return &file{kind: tar.TypeDir, mode: 0o755} }

// spend accounts for room before it is used.
func (t *Tree) spend(disk int64, memory int) error {
	if disk > t.limit-t.disk {
		return fmt.Errorf("%w: it unpacks to more than %s", ErrTooLarge, units.BytesSize(float64(t.limit)))
	}
	t.disk += disk
	if t.memory += int64(memory); t.memory > maxMemory {
		return fmt.Errorf("%w: it has too many files", ErrTooLarge)
	}
	return nil
}

// resolve follows a path to its end. With create, it makes missing folders and
// counts those on the way as the current layer's.
func (t *Tree) resolve(name string, create bool) (*node, error) {
	trail := []*node{t.root}
	for rest, followed := strings.Split(name, "/"), 0; len(rest) > 0; {
		dir, part := trail[len(trail)-1], rest[0]
		rest = rest[1:]
		if part == "" || part == "." {
			continue
		} else if part == ".." {
			trail = trail[:max(1, len(trail)-1)]
			continue
		}
		next, err := t.step(dir, part, create)
		if err != nil {
			return nil, err
		}
		if next.kind != tar.TypeSymlink {
			trail = append(trail, next)
			continue
		}
		if followed++; followed > maxSymlinks {
			return nil, errors.New("too many levels of symlinks")
		}
		if path.IsAbs(next.target) {
			trail = trail[:1]
		}
		rest = append(strings.Split(next.target, "/"), rest...)
	}
	return trail[len(trail)-1], nil
}

func (t *Tree) step(dir *node, name string, create bool) (*node, error) {
	next := dir.children[name]
	switch {
	case next == nil && create:
		return t.place(dir, name, folder())
	case next == nil:
		return nil, fs.ErrNotExist
	case create && next.children != nil:
		next.layer = t.layer
	}
	return next, nil
}

// place gives f a name in dir. A folder over a folder keeps what that held.
func (t *Tree) place(dir *node, name string, f *file) (*node, error) {
	n := &node{file: f, layer: t.layer, length: dir.length + 1 + len(name)}
	switch {
	case dir.children == nil:
		return nil, errNotFolder
	case len(name) > maxName || n.length > maxPath:
		return nil, errors.New("the name is too long")
	}
	if err := t.spend(blockSize, nodeMemory+len(name)); err != nil {
		return nil, err
	}
	if old := dir.children[name]; f.kind == tar.TypeDir && old != nil && old.children != nil {
		n.children = old.children
	} else if f.kind == tar.TypeDir {
		n.children = map[string]*node{}
	}
	dir.children[strings.Clone(name)] = n
	return n, nil
}

// split returns a path's folder and last element, which is empty for the root.
func split(name string) (dir, base string) { return path.Split(path.Clean("/" + name)) }

// put makes name stand for f, and makes its folders if it must.
func (t *Tree) put(name string, f *file) error {
	parent, base := split(name)
	if base == "" {
		return nil // the root's own mode and owner are not the image's to set
	}
	dir, err := t.resolve(parent, true)
	if err == nil {
		_, err = t.place(dir, base, f)
	}
	return err
}

// store copies a file's content into the spool.
func (t *Tree) store(f *file, content io.Reader) error {
	if err := t.spend(f.size, 0); err != nil {
		return err
	}
	f.at = t.end
	t.end += f.size
	_, err := io.CopyN(t.spool, content, f.size)
	return err
}

// Pack writes everything but the root itself: each name once, in order, after
// its folder.
func (t *Tree) Pack(ctx context.Context, archive *tar.Writer) error {
	return t.pack(ctx, archive, "", t.root, map[*file]string{})
}

func (t *Tree) pack(ctx context.Context, archive *tar.Writer, dir string, parent *node, written map[*file]string) error {
	for _, base := range slices.Sorted(maps.Keys(parent.children)) {
		n, name := parent.children[base], dir+base
		h := n.header(name)
		if first, seen := written[n.file]; seen {
			h = &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}
		} else if n.linked {
			written[n.file] = name
		}
		if err := errors.Join(ctx.Err(), archive.WriteHeader(h)); err != nil {
			return err
		}
		if h.Size > 0 {
			if _, err := io.Copy(archive, io.NewSectionReader(t.spool, n.at, n.size)); err != nil {
				return err
			}
		}
		if err := t.pack(ctx, archive, name+"/", n, written); err != nil {
			return err
		}
	}
	return nil
}
