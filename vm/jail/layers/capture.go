//go:build linux

package layers

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

const (
	// shortPause is how long a machine stands still in the hope that little has changed.
	shortPause = 250 * time.Millisecond
	// Copying ahead ends with a round that is this quick, or not twice as quick as the last.
	quickRound = 100 * time.Millisecond

	askFreeze, askThaw = 'f', 't'
)

// capture is the order for the helper that makes a layer.
type capture struct {
	// Base lies under the Disk. Earlier is what earlier copies have of the Disk itself.
	Base, Earlier []layer
	Disk          string
	Names         []string
	Into          layer
	Running       bool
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
	result.Tally = tally(&r.known)
	return result, err
}

// caller is the socket on which the helper has the machine held still.
type caller struct{ socket io.ReadWriter }

func (c caller) ask(request byte) error {
	_, err := c.socket.Write([]byte{request})
	if err == nil {
		_, err = c.socket.Read(make([]byte, 1))
	}
	return err
}

// rounds copies a disk again and again, each time only what has changed since the last.
type rounds struct {
	disk, into, scratch *os.File
	names               []string
	// known is the whole disk as it has been copied, and made is the new layer's part of that.
	known, made tree.Entry
}

// whileRunning ends with a round during which the machine stands still, and makes that one short.
func (r *rounds) whileRunning(machine caller, mayBeFew bool) error {
	if mayBeFew {
		if err := machine.ask(askFreeze); err != nil {
			return err
		}
		thawed := make(chan error, 1)
		overdue := time.AfterFunc(shortPause, func() { thawed <- machine.ask(askThaw) })
		err := r.round()
		if overdue.Stop() {
			return cmp.Or(err, machine.ask(askThaw))
		}
		if err := cmp.Or(err, <-thawed, r.fold()); err != nil {
			return err
		}
	}
	for last := time.Duration(math.MaxInt64); ; {
		began := time.Now()
		if err := cmp.Or(r.round(), r.fold()); err != nil {
			return err
		}
		took := time.Since(began)
		if took < quickRound || took > last/2 {
			break
		}
		last = took
	}
	if err := machine.ask(askFreeze); err != nil {
		return err
	}
	return cmp.Or(r.round(), machine.ask(askThaw))
}

// round leaves what it copies in scratch.
func (r *rounds) round() error {
	changes, err := tree.Changes(r.disk, r.known, r.names...)
	if err != nil || len(changes.Entries) == 0 {
		return err
	}
	if err := tree.Copy(r.disk, r.scratch, &changes); err != nil {
		return err
	}
	r.known, r.made = tree.Stack(r.known, changes), tree.Stack(r.made, changes)
	return nil
}

func (r *rounds) fold() error {
	if _, err := r.scratch.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return tree.Fold(r.scratch, r.into)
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
