//go:build linux

package layers

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"runtime/debug"
	"slices"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// capture is the order for the helper that makes a layer.
type capture struct {
	// Base lies under the Disk. Earlier is what earlier copies have of the Disk itself.
	Base, Earlier   []layer
	Disk            string
	Names           []string
	Into            layer
	Running, Counts bool
}

// captured is the helper's answer.
type captured struct {
	// Manifest is empty if nothing has changed.
	Manifest []byte
	Space    int64
	Tally    Tally
	// Afresh means that Earlier was damaged, so that the new layer has the whole disk.
	Afresh bool
	// Damage is that of the layer Damaged, in Base.
	Damaged layer
	Damage  string
}

var captureTask = userns.Define("copy", func(h userns.Helper, c capture) error {
	debug.SetGCPercent(400) // Nearly all that it allocates, it keeps.
	result, err := c.do(h)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
})

// An opened layer has its tree, or else says why it is damaged.
type opened struct {
	tree     *os.File
	manifest tree.Entry
	damage   error
	accepted bool
}

func openAll(chain []layer) ([]opened, error) {
	all := make([]opened, len(chain))
	for i, l := range chain {
		o := &all[i]
		if o.manifest, o.damage = l.read(i); o.damage != nil && !errors.Is(o.damage, vm.ErrDamaged) {
			return nil, o.damage
		} else if o.damage != nil {
			o.damage = errors.New("its list of files is missing or cut short")
		} else if o.tree, o.damage = os.Open(l.tree()); o.damage == nil {
			o.accepted = hostfs.Exists(l.acceptedMark())
		}
	}
	return all, nil
}

func (o opened) verify() error {
	if o.damage != nil {
		return o.damage
	}
	return tree.Verify(o.tree, &o.manifest)
}

func (c capture) do(h userns.Helper) (result captured, err error) {
	base, baseErr := openAll(c.Base)
	earlier, err := openAll(c.Earlier)
	if err := errors.Join(baseErr, err); err != nil {
		return result, err
	}
	open, err := untrusted.Enter(h, c.Into.tree(), c.Into.scratch(), cmp.Or(c.Disk, c.Into.tree()))
	if err != nil {
		return result, err
	}
	for i, l := range base {
		if l.accepted {
			continue
		}
		if err := l.verify(); err != nil {
			return captured{Damaged: c.Base[i], Damage: err.Error()}, nil
		}
	}
	if c.Disk == "" {
		return result, nil
	}
	r := rounds{into: open[0], scratch: open[1], disk: open[2], names: c.Names, known: tree.Stack(), made: tree.Stack()}
	if result.Afresh = slices.ContainsFunc(earlier, func(l opened) bool { return l.verify() != nil }); !result.Afresh {
		for _, l := range earlier {
			r.known = tree.Stack(r.known, l.manifest)
		}
	}
	if c.Running {
		err = r.whileRunning(caller{os.NewFile(userns.ExtraFD, "caller")}, len(c.Base)+len(r.known.Entries) > 0)
	} else {
		err = r.round()
	}
	if err = cmp.Or(err, r.fold()); err == nil && len(r.made.Entries) > 0 {
		result.Manifest, result.Space = r.made.Append(nil), r.made.TotalSpace()
	}
	if c.Counts {
		result.Tally = tally(&r.known)
	}
	return result, err
}

func tally(disk *tree.Entry) (t Tally) {
	counted := map[uint64]bool{}
	disk.Walk(func(e *tree.Entry) bool {
		if e != disk {
			t.Entries++
		}
		if e.Kind == tree.File && !counted[e.Link] {
			t.Length += e.Length
		}
		counted[e.Link] = e.Link != 0
		return true
	})
	return t
}
