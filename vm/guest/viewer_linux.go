package guest

import (
	"context"
	"errors"
	"sync"
	"time"

	"cohort/vm/link"
)

// Output goes to the host at once until it has used up an allowance, which a quiet
// moment renews. Beyond that it is a flood, and goes in batches, except just after a
// key: the prompt that follows Ctrl-C must not wait for one.
const (
	allowance    = link.MaxWrite
	minWriteCost = 1 << 10 // many tiny writes are a flood too
	quietAfter   = 20 * time.Millisecond
	batchDelay   = 4 * time.Millisecond
	batchSize    = link.MaxBatch - 2*readSize
)

var errOverrun = errors.New("the output was overwritten")

// A viewer is the attached host's place in a terminal, whose mutex guards it.
//
// Whoever finds output to be due sends it, since waking a goroutine costs more than
// that. Only when the link has no room does the viewer's own goroutine take over.
type viewer struct {
	tryWrite   func(...[]byte) bool
	pieces     [][]byte // room for its arguments
	changed    sync.Cond
	sent       int64
	due        int64 // the output up to here waits for no batch
	behind     bool  // the viewer's goroutine is to send that
	spent      int   // of the allowance
	lastWrite  time.Time
	lastKey    time.Time
	batching   bool // output waits for batchTimer
	batchTimer *time.Timer
	detached   error // why it is no longer the terminal's viewer
}

func (v *viewer) noteSent(n int) {
	v.sent += int64(n)
	v.spent, v.lastWrite = min(v.spent+max(n, minWriteCost), allowance), time.Now()
}

// sendOrBatch decides on new output. The caller holds t.mu.
func (t *terminal) sendOrBatch(v *viewer) {
	now := time.Now()
	if now.Sub(v.lastWrite) > quietAfter {
		v.spent = 0
	}
	switch {
	case v.spent < allowance || now.Sub(v.lastKey) <= quietAfter || t.ring.end-v.sent >= batchSize:
		t.send(v)
	case !v.batching:
		v.batching = true
		if v.batchTimer == nil {
			v.batchTimer = time.AfterFunc(batchDelay, func() { t.endBatch(v) })
		}
		v.batchTimer.Reset(batchDelay) // A fast flood keeps putting it off.
	}
}

func (t *terminal) endBatch(v *viewer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.send(v)
}

// send makes all output due, and never waits. The caller holds t.mu.
func (t *terminal) send(v *viewer) {
	v.due, v.batching = t.ring.end, false
	if v.sent == v.due || v.behind || v.detached != nil {
		return
	}
	if v.sent >= t.ring.start() && v.due-v.sent < link.MaxBatch {
		v.pieces = t.ring.appendPieces(v.pieces[:0], v.sent)
		defer clear(v.pieces)
		if v.tryWrite(v.pieces...) {
			v.noteSent(int(v.due - v.sent))
			t.drained.Signal()
			return
		}
	}
	v.behind = true
	v.changed.Signal()
}

func (t *terminal) dismissViewer(why error) {
	if v := t.viewer; v != nil {
		v.detached = why
		t.wakeLocked()
		t.viewer = nil
	}
}

// attach sends output to host until the program has ended.
func (t *terminal) attach(ctx context.Context, from int64, host *link.Viewer) (int, error) {
	t.mu.Lock()
	if t.gone != nil {
		defer t.mu.Unlock()
		return 0, t.gone
	}
	t.dismissViewer(errReplaced)
	v := &viewer{tryWrite: host.TryWrite, sent: min(max(from, t.ring.start()), t.ring.end), due: t.ring.end, behind: true}
	v.changed.L = &t.mu
	t.compaction.Grew(int(v.due - v.sent)) // Catching up unpacks that much.
	t.viewer, t.latest = v, v
	offset, answered := v.sent, t.answered
	t.mu.Unlock()

	detach := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.viewer == v {
			t.dismissViewer(context.Canceled)
		}
	}
	defer detach()
	defer context.AfterFunc(ctx, detach)()
	if err := host.Begin(offset, answered, func(in link.Input) { t.writeInput(v, in) }); err != nil {
		return 0, err
	}

	for {
		piece, exit, err := t.next(v)
		if errors.Is(err, errOverrun) {
			host.Overrun()
		}
		if len(piece) == 0 {
			return exit, err
		}
		_, err = host.Write(piece)
		if link.Buffers.Put((*[link.MaxWrite]byte)(piece[:link.MaxWrite])); err != nil {
			return 0, err
		}
	}
}

// next waits for output that send has left, and copies it to one of link.Buffers.
// With none to come, it returns the exit status.
func (t *terminal) next(v *viewer) (piece []byte, exit int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for v.sent >= v.due && v.detached == nil && t.exit == nil {
		v.behind = false
		v.changed.Wait()
	}
	switch v.behind = true; {
	case v.detached != nil:
		return nil, 0, v.detached
	case v.sent < t.ring.start():
		return nil, 0, errOverrun
	case v.sent == t.ring.end:
		return nil, *t.exit, nil
	}
	piece = append(link.Buffers.Get().(*[link.MaxWrite]byte)[:0], t.ring.piece(v.sent)...)
	v.noteSent(len(piece))
	t.drained.Signal()
	return piece, 0, nil
}

// noteKey ends the wait for a batch, and has what follows go at once too.
func (t *terminal) noteKey(v *viewer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v.lastKey = time.Now()
	t.send(v)
}

// writeInput passes input to the program, and waits while that reads none.
func (t *terminal) writeInput(v *viewer, in link.Input) {
	if in.IsReply && !t.noteReply(v, in.Offset) {
		return
	}
	t.noteKey(v)
	t.typing.Lock()
	defer t.typing.Unlock()
	_, _ = t.keyboard.Write(in.Bytes) // fails only once the program has ended
}

// noteReply says whether a reply may be typed. One from a viewer that has been
// replaced may not: its successor was told that the query is still open.
func (t *terminal) noteReply(v *viewer, offset int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v != t.latest {
		return false
	}
	t.answered = max(t.answered, min(offset, t.ring.end))
	return true
}
