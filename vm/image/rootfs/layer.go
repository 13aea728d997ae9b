package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"cohort/vm/image/ext4"
)

// Names by which a layer deletes from those under it.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// maxXattrs is what one file's attributes may take. They must fit in a block.
const maxXattrs = 3 << 10

// Apply lays an uncompressed layer over the tree, and reads it to its end.
func (t *Tree) Apply(layer io.Reader) error {
	t.layer++
	// Headers and padding take no room, but must end too.
	stream := &io.LimitedReader{R: layer, N: t.limit - t.disk + blockSize}
	err := t.applyAll(tar.NewReader(stream))
	if err == nil {
		_, err = io.Copy(io.Discard, stream)
	}
	if stream.N == 0 {
		return t.spend(math.MaxInt64, 0)
	}
	return err
}

func (t *Tree) applyAll(archive *tar.Reader) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := t.apply(h, archive); errors.Is(err, ErrTooLarge) {
			return err
		} else if err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

func (t *Tree) apply(h *tar.Header, content io.Reader) error {
	dir, base := split(h.Name)
	switch {
	case strings.Contains(dir, "/"+whiteoutPrefix): // the bookkeeping of old union file systems
		return nil
	case strings.HasPrefix(base, whiteoutPrefix):
		return t.whiteOut(dir, base)
	}
	switch h.Typeflag {
	case tar.TypeLink:
		return t.link(h.Name, h.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
		f, err := t.newFile(h, content)
		if err != nil {
			return err
		}
		return t.put(h.Name, f)
	case tar.TypeChar, tar.TypeBlock:
		// Every tier brings its own devices. To an overlay, device 0:0 is a whiteout.
		t.Remove(h.Name)
	}
	return nil
}

func (t *Tree) newFile(h *tar.Header, content io.Reader) (*file, error) {
	f := &file{kind: h.Typeflag, mode: h.Mode & 0o7777, uid: h.Uid, gid: h.Gid, mtime: min(max(h.ModTime.Unix(), 0), math.MaxInt32)}
	if uint64(h.Uid) >= math.MaxUint32 || uint64(h.Gid) >= math.MaxUint32 {
		return nil, errors.New("its owner is not a valid id")
	}
	memory := f.keepXattrs(h.PAXRecords)
	switch h.Typeflag {
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPath {
			return nil, errors.New("the symlink's target is empty or too long")
		}
		f.target = strings.Clone(h.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse:
		f.kind, f.size = tar.TypeReg, h.Size
		if err := t.store(f, content); err != nil {
			return nil, err
		}
	}
	return f, t.spend(0, memory+len(f.target))
}

// keepXattrs keeps a file's capabilities, and users' attributes if they fit.
// The rest would label it for the builder's host, or give orders to an overlay.
func (f *file) keepXattrs(records map[string]string) (memory int) {
	const capability, maxCapability, perRecord = ext4.XattrPrefix + "security.capability", 24, 24
	kept := map[string]string{}
	for key, value := range records {
		name, own := strings.CutPrefix(key, ext4.XattrPrefix+"user.")
		if own && name != "" && len(key) <= maxName && !strings.HasPrefix(name, "overlay.") && !strings.HasPrefix(name, "fuseoverlayfs.") {
			kept[strings.Clone(key)] = strings.Clone(value)
			memory += perRecord + len(key) + len(value)
		}
	}
	if memory > maxXattrs {
		kept, memory = map[string]string{}, 0
	}
	if value := records[capability]; value != "" && len(value) <= maxCapability {
		kept[capability] = strings.Clone(value)
	}
	if len(kept) == 0 {
		return 0
	}
	f.xattrs = kept
	return memory + nodeMemory
}

func (f *file) header(name string) *tar.Header {
	return &tar.Header{
		Name: name, Typeflag: f.kind, Mode: f.mode, Uid: f.uid, Gid: f.gid, ModTime: time.Unix(f.mtime, 0),
		Linkname: f.target, Size: f.size, PAXRecords: f.xattrs,
	}
}

// find returns the node that has a name, even if that is a symlink; or nil.
func (t *Tree) find(name string) *node {
	parent, base := split(name)
	dir, err := t.resolve(parent, false)
	if err != nil {
		return nil
	}
	return dir.children[base]
}

func (t *Tree) link(name, target string) error {
	n := t.find(target)
	if n == nil || n.kind == tar.TypeDir {
		return fmt.Errorf("it is a hard link to %.200q, which is no file of the image", target)
	}
	n.linked = true
	return t.put(name, n.file)
}

// whiteOut deletes from earlier layers alone, wherever it stands in its own.
func (t *Tree) whiteOut(parent, base string) error {
	dir, err := t.resolve(parent, base == opaqueWhiteout)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case base == opaqueWhiteout:
		for name := range dir.children {
			t.removeEarlier(dir, name)
		}
	default:
		t.removeEarlier(dir, strings.TrimPrefix(base, whiteoutPrefix))
	}
	return nil
}

func (t *Tree) removeEarlier(dir *node, name string) {
	n := dir.children[name]
	if n == nil || n.layer < t.layer {
		delete(dir.children, name)
		return
	}
	for name := range n.children {
		t.removeEarlier(n, name)
	}
}
