//go:build linux

package layers

import (
	"cmp"
	"io"
	"math"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/jail/tree"
)

const (
	// longScan is how long a machine stands still for a look at its disk that may not be the last.
	longScan = 400 * time.Millisecond
	// fewBytes are copied in a few tens of milliseconds. Making a file is as slow as copying entryBytes.
	fewBytes, entryBytes = 32 << 20, 128 << 10

	askFreeze, askThaw = 'f', 't'
)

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
	var changes tree.Entry
	var err error
	if mayBeFew {
		if err := machine.ask(askFreeze); err != nil {
			return err
		}
		thaw := sync.OnceValue(func() error { return machine.ask(askThaw) })
		overdue := time.AfterFunc(longScan, func() { _ = thaw() }) // The call below has its error.
		if changes, err = r.scan(); err == nil && overdue.Stop() && effort(&changes) <= fewBytes {
			return cmp.Or(r.copy(changes), thaw())
		}
		err = cmp.Or(err, thaw())
	} else {
		changes, err = r.scan()
	}
	// Copying ahead goes on for as long as it gains on the writers.
	for last := int64(math.MaxInt64); err == nil && effort(&changes) > fewBytes && effort(&changes) <= last/2; {
		last = effort(&changes)
		if err = cmp.Or(r.copy(changes), r.fold()); err == nil {
			changes, err = r.scan()
		}
	}
	if err == nil {
		err = machine.ask(askFreeze)
	}
	if err != nil {
		return err
	}
	return cmp.Or(r.round(), machine.ask(askThaw))
}

// effort is how many bytes take as long to copy as the changes.
func effort(changes *tree.Entry) (bytes int64) {
	changes.Walk(func(e *tree.Entry) bool { bytes += entryBytes + e.Space; return true })
	return bytes
}

func (r *rounds) scan() (tree.Entry, error) { return tree.Changes(r.disk, r.known, r.names...) }

func (r *rounds) round() error {
	changes, err := r.scan()
	if err != nil {
		return err
	}
	return r.copy(changes)
}

// copy leaves the changes in scratch.
func (r *rounds) copy(changes tree.Entry) error {
	if len(changes.Entries) == 0 {
		return nil
	}
	if effort(&changes) > fewBytes {
		_ = unix.Syncfs(int(r.disk.Fd())) // Else tree.Copy waits for each file to be written, one by one.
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
