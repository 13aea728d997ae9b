//go:build linux

// Package layers keeps the folders that copies of a jail's machines share. A copy is
// a chain of them, lowest first. Each holds what had changed on its source's disk
// since the one below, in the form that an overlay reads.
//
//	ID/tree/      like a machine's disk
//	ID/manifest   a line of JSON, and then the list of what is in tree
//
// A layer lasts for as long as some machine's record names it. All state is on disk,
// under a lock on the store's folder. No goroutine outlives the call that started it.
package layers

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
)

// ID names a layer.
type ID string

// A User is a machine that names layers.
type User struct {
	Machine vm.ID
	Chain   []ID
	Use     Use
}

// Use is what a user is doing with its layers.
type Use int

// No layer is folded while it is mounted, or changed at all while it is read.
const (
	Keeps Use = iota
	Mounts
	Reads
)

// Store is the layers in one folder.
type Store struct {
	Dir string
	// Users lists the machines. An error means that the list may lack some.
	Users func() ([]User, error)
}

// header describes a layer.
type header struct {
	// Source is the machine whose disk the manifest's stamps are from.
	Source vm.ID      `json:"source"`
	Made   time.Time  `json:"made"`
	IDs    userns.IDs `json:"ids"`
	// Absorbed names the layers that were folded into this one, the latest last.
	// Machines' records go on naming them.
	Absorbed []ID `json:"absorbed,omitempty"`
}

// layer is the path of one layer's folder.
type layer string

func (s Store) layer(id ID) layer { return layer(filepath.Join(s.Dir, filepath.Base(string(id)))) }

func (s Store) layers(chain []ID) (all []layer) {
	for _, id := range chain {
		all = append(all, s.layer(id))
	}
	return all
}

func (l layer) tree() string     { return filepath.Join(string(l), "tree") }
func (l layer) manifest() string { return filepath.Join(string(l), "manifest") }

// scratch is for a layer on its way into tree.
func (l layer) scratch() string { return filepath.Join(string(l), "scratch") }

// acceptedMark is the user's word that a damaged layer is to be used as it is.
func (l layer) acceptedMark() string { return filepath.Join(string(l), "accept-damage") }

func (l layer) damaged(cause error) error {
	return fmt.Errorf("%s is %w: %w", string(l), vm.ErrDamaged, cause)
}

func (l layer) header() (h header, err error) {
	f, err := os.Open(l.manifest())
	if err != nil {
		return h, err
	}
	defer f.Close()
	line, _ := bufio.NewReader(f).ReadBytes('\n') // What is cut short is no JSON.
	err = json.Unmarshal(line, &h)
	return h, err
}

// read returns the manifest, with its place in a chain as each entry's Layer.
func (l layer) read(place int) (tree.Entry, error) {
	data, err := os.ReadFile(l.manifest())
	if errors.Is(err, fs.ErrNotExist) {
		return tree.Entry{}, l.damaged(err)
	} else if err != nil {
		return tree.Entry{}, err
	}
	_, data, _ = bytes.Cut(data, []byte("\n"))
	manifest, err := tree.Decode(data, place)
	if err != nil {
		return manifest, l.damaged(err)
	}
	return manifest, nil
}

func readAll(chain []layer) (manifests []tree.Entry, err error) {
	manifests = make([]tree.Entry, len(chain))
	for i, l := range chain {
		if manifests[i], err = l.read(i); err != nil {
			return nil, err
		}
	}
	return manifests, nil
}

func (l layer) write(h header, manifest []byte) error {
	line, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return hostfs.WritePrivate(l.manifest(), slices.Concat(line, []byte("\n"), manifest))
}

func (l layer) explain(damage string) error {
	return problem.New("%w", l.damaged(errors.New(damage))).Hint("To use what is left of it, create the file %s", l.acceptedMark())
}

// locked runs change while nothing else looks at who uses which layer.
func (s Store) locked(change func(*index) error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	unlock, err := hostfs.Lock(s.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	return change(&index{Store: s, headers: map[ID]header{}})
}

// An index is what one holder of the lock has read.
type index struct {
	Store
	headers map[ID]header
}

// header is the zero one for a layer that is half made or damaged.
func (x *index) header(id ID) header {
	if _, known := x.headers[id]; !known {
		x.headers[id], _ = x.layer(id).header()
	}
	return x.headers[id]
}

// resolve leaves out the layers of a recorded chain that others have absorbed.
func (x *index) resolve(recorded []ID) (chain []ID) {
	var absorbed []ID
	for _, id := range slices.Backward(recorded) {
		if !slices.Contains(absorbed, id) {
			chain, absorbed = append(chain, id), append(absorbed, x.header(id).Absorbed...)
		}
	}
	slices.Reverse(chain)
	return chain
}

// ready is resolve for one who is about to read the trees.
func (x *index) ready(ctx context.Context, recorded []ID) ([]ID, error) {
	chain := x.resolve(recorded)
	for _, id := range chain {
		if err := x.finishFold(ctx, id); err != nil {
			return nil, err
		}
	}
	return chain, nil
}

// Trees returns the folders of the chain of a user that Reads, lowest first.
func (s Store) Trees(ctx context.Context, recorded []ID) (trees []string, err error) {
	err = s.locked(func(x *index) error {
		chain, err := x.ready(ctx, recorded)
		for _, l := range s.layers(chain) {
			if trees = append(trees, l.tree()); !hostfs.Exists(l.tree()) {
				return l.damaged(errors.New("its files are gone"))
			}
		}
		return err
	})
	return trees, err
}
