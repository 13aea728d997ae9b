package pane

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// maxTypeAhead bounds the input that waits for a sandbox to start.
const maxTypeAhead = 1 << 20

var errStillStarting = problem.New("too much input for a pane that is still starting").Hint("Wait for its prompt, then send it again")

// A keyboard is where a pane's input goes. Its methods never block.
type keyboard interface {
	Input(p []byte) error
	// Reply answers the terminal queries in the output before offset.
	Reply(p []byte, offset int64) error
}

// input is the way into a pane's program. It has a lock of its own, so that no key waits for the screen.
type input struct {
	mu        sync.Mutex
	keyboard  keyboard // nil while no program is attached
	typeAhead []byte
	usedAt    atomic.Int64 // in Unix nanoseconds; 0 until the first key
}

// plug connects the keyboard, or with nil disconnects it.
func (in *input) plug(k keyboard) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.keyboard = k; k != nil && len(in.typeAhead) > 0 {
		_ = k.Input(in.typeAhead) // It is smaller than any keyboard's buffer.
	}
	in.typeAhead = nil
}

func (in *input) noteKey(at time.Time) { in.usedAt.Store(at.UnixNano()) }

func (in *input) lastKey() time.Time { return time.Unix(0, in.usedAt.Load()) }

func (in *input) current() keyboard {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.keyboard
}

// send types keys as soon as a program is there.
func (in *input) send(keys []byte) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.keyboard != nil {
		return in.keyboard.Input(keys)
	}
	if len(in.typeAhead)+len(keys) > maxTypeAhead {
		return errStillStarting
	}
	in.typeAhead = append(in.typeAhead, keys...)
	return nil
}

// Send types into a pane, and resumes its sandbox if that is suspended. It
// never blocks. What no program can get is dropped, as on a dead terminal.
func (ps *Panes) Send(id layout.PaneID, input []byte) {
	if err := ps.send(id, input); errors.Is(err, errStillStarting) || errors.Is(err, link.ErrInputFull) {
		ps.Events.Report("", fmt.Errorf("input to pane %d was dropped: %w", id, err))
	}
}

func (ps *Panes) send(id layout.PaneID, keys []byte) error {
	p, err := ps.get(id)
	if err != nil {
		return err
	}
	sb, now := p.sandbox, time.Now()
	p.input.noteKey(now)
	if ps.pacer.typed(id, now); sb != nil {
		ps.Recorder.Typed(sb.Name, id, keys, p.view)
	}
	if sb == nil || p.input.current() != nil {
		return p.input.send(keys)
	}
	if p.describe().ExitStatus != nil {
		return problem.New("the command in pane %d has ended", id).Hint("`cohort pane new %s` opens another", sb.Name)
	}
	busy := sb.Busy() // First, since a start may end at any moment.
	switch sb.Phase() {
	case sandbox.PhaseSuspended:
		defer sb.Wake()
	case sandbox.PhaseStopped:
		if !busy {
			return sb.NotRunning()
		}
	}
	return p.input.send(keys)
}

// DropTypeAhead implements sandbox.Screens.
func (ps *Panes) DropTypeAhead(sb *sandbox.Sandbox) {
	for _, p := range ps.of(sb) {
		p.input.plug(nil)
	}
}

// AloneAndUnused reports whether a pane is the only one, and nobody has typed into it.
func (ps *Panes) AloneAndUnused(id layout.PaneID) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byID[id]
	return p != nil && len(ps.byID) == 1 && p.input.usedAt.Load() == 0
}
