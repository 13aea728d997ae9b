//go:build linux

package layers

import (
	"context"
	"fmt"
	"os"
	"slices"

	"cohort/vm"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// A Target is a copy that is about to run for the first time.
type Target struct {
	Machine vm.ID
	IDs     userns.IDs
	Chain   []ID
	// Disk is empty.
	Disk string
	// Whole is where a tree that is the whole disk, and that nobody else has, is moved in place of a copy.
	Whole string
	// Mountable says how many of the lowest layers can be mounted under the disk.
	Mountable func(manifests []tree.Entry) int
	// Overlay is false if the disk is used as it is, with no overlay to read its marks.
	Overlay bool
}

// A step copies part of one layer.
type step struct {
	Tree string
	List []byte
}

type fill struct {
	Disk  string
	Steps []step
}

var fillTask = userns.Define("fill", func(h userns.Helper, f fill) error {
	paths := []string{f.Disk}
	for _, step := range f.Steps {
		paths = append(paths, step.Tree)
	}
	open, err := untrusted.Enter(h, paths...)
	if err != nil {
		return err
	}
	for i, step := range f.Steps {
		list, err := tree.Decode(step.List, 0)
		if err == nil {
			err = tree.Copy(open[i+1], open[0], &list)
		}
		if err != nil {
			return err
		}
	}
	return nil
})

// Fill durably copies to the disk of a user that Reads what it cannot share, and returns the layers that it still needs.
func (s Store) Fill(ctx context.Context, t Target) (chain []ID, err error) {
	if err := s.locked(func(x *index) (err error) {
		chain, err = x.ready(ctx, t.Chain)
		return err
	}); err != nil {
		return nil, err
	}
	all := s.layers(chain)
	manifests, err := readAll(all)
	if err != nil {
		return nil, err
	}
	mounted := t.Mountable(manifests)
	if mounted == 0 && len(chain) == 1 {
		if taken, err := s.take(chain[0], &manifests[0], t); taken || err != nil {
			return nil, err
		}
	}
	rest := tree.Stack(manifests[mounted:]...).Trim(!t.Overlay)
	// Beside the overlay's folder there is nothing to hide.
	rest.Entries = slices.DeleteFunc(rest.Entries, func(e tree.Entry) bool { return e.Kind == tree.Whiteout })
	if !t.Overlay {
		rest.Walk(dropOpaque)
	}
	order := fill{Disk: t.Disk}
	for _, list := range []tree.Entry{hardLinks(manifests, mounted), rest} {
		for i, l := range all {
			if part := list.Select(func(e *tree.Entry) bool { return e.Layer == i }); len(part.Entries) > 0 {
				order.Steps = append(order.Steps, step{l.tree(), part.Append(nil)})
			}
		}
	}
	if len(order.Steps) == 0 {
		return chain[:mounted], nil
	}
	if _, err := untrusted.Run(ctx, fillTask, t.IDs, order); err != nil {
		return nil, fmt.Errorf("cannot copy the disk: %w", err)
	}
	return chain[:mounted], untrusted.SyncAll(t.Disk)
}

// take spares the fork of a running machine a second copy of its files.
func (s Store) take(id ID, manifest *tree.Entry, t Target) (taken bool, err error) {
	fits := true
	manifest.Walk(func(e *tree.Entry) bool { fits = fits && (t.Overlay || e.Kind != tree.Whiteout); return fits })
	err = s.locked(func(x *index) error {
		users, unknown := s.Users()
		shared := slices.ContainsFunc(users, func(u User) bool { return u.Machine != t.Machine && slices.Contains(u.Chain, id) })
		if taken = fits && unknown == nil && !shared && len(x.header(id).Absorbed) == 0; !taken {
			return nil
		}
		return os.Rename(s.layer(id).tree(), t.Whole)
	})
	return taken, err
}

func dropOpaque(e *tree.Entry) bool {
	if e.Kind == tree.Opaque {
		e.Kind = tree.Folder
	}
	return true
}

// packageFolders is where pnpm, bun and uv put links to their stores. They make clones
// instead wherever they can, so nothing relies on a write showing under the other name.
var packageFolders = []string{"node_modules", "site-packages"}

// hardLinks selects the files in the mounted layers that have several names, but for packages'.
// At the first write, an overlay would part one name from the others.
func hardLinks(manifests []tree.Entry, mounted int) tree.Entry {
	if mounted == 0 {
		return tree.Entry{}
	}
	view, shared := tree.Stack(manifests...), map[uint64]bool{}
	view.Walk(func(e *tree.Entry) bool {
		if !slices.Contains(packageFolders, e.Name) {
			return true
		}
		e.Walk(func(e *tree.Entry) bool { shared[e.Link] = true; return true })
		return false
	})
	links := view.Select(func(e *tree.Entry) bool { return e.Layer < mounted && e.Link != 0 && !shared[e.Link] })
	links.Walk(dropOpaque) // Its folders must not hide the rest.
	return links
}
