package rootfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
)

// maxText is the size of the largest file that ReadFile reads.
const maxText = 16 << 20

// Exists reports whether a path leads anywhere.
func (t *Tree) Exists(name string) bool {
	_, err := t.resolve(name, false)
	return err == nil
}

// List returns the names in a folder, sorted. Anything else has none.
func (t *Tree) List(dir string) []string {
	n, err := t.resolve(dir, false)
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(n.children))
}

// ReadFile returns a file of settings. One that is missing is empty.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	if !t.Exists(name) {
		return nil, nil
	}
	n, _ := t.resolve(name, false)
	if n.size > maxText {
		return nil, fmt.Errorf("its %s has %d bytes, which is too many", name, n.size)
	}
	return io.ReadAll(io.NewSectionReader(t.spool, n.at, n.size))
}

// WriteFile puts a file that all may read in place of what has the name. owner is
// its user and its group.
func (t *Tree) WriteFile(name string, content []byte, owner int) error {
	return t.write(name, content, file{mode: 0o644, uid: owner, gid: owner})
}

// Rewrite gives a file new content, and keeps its mode and owner. A new one is root's.
func (t *Tree) Rewrite(name string, content []byte) error {
	old, err := t.resolve(name, false)
	if err != nil || old.kind != tar.TypeReg {
		return t.WriteFile(name, content, 0)
	}
	return t.write(name, content, file{mode: old.mode, uid: old.uid, gid: old.gid})
}

func (t *Tree) write(name string, content []byte, f file) error {
	f.kind, f.size = tar.TypeReg, int64(len(content))
	if err := t.store(&f, bytes.NewReader(content)); err != nil {
		return err
	}
	return t.add(name, &f)
}

// Mkdir makes name a real folder with this mode and owner. One that is there keeps its files.
func (t *Tree) Mkdir(name string, mode int64, uid, gid int) error {
	return t.add(name, &file{kind: tar.TypeDir, mode: mode, uid: uid, gid: gid})
}

// Symlink puts a link to target in place of what has the name.
func (t *Tree) Symlink(target, name string) error {
	return t.add(name, &file{kind: tar.TypeSymlink, mode: 0o777, target: target})
}

func (t *Tree) add(name string, f *file) error {
	if err := t.put(name, f); err != nil {
		return fmt.Errorf("cannot make %s in it: %w", name, err)
	}
	return nil
}

// Remove deletes a name and all under it, if it is there.
func (t *Tree) Remove(name string) {
	parent, base := split(name)
	if dir, err := t.resolve(parent, false); err == nil {
		delete(dir.children, base)
	}
}
