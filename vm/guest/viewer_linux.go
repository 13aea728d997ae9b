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
	batchSize    = link.MaxOutput - 4<<10 // a terminal is read 4 KiB at a time
)

var errOverrun = errors.New("the output was overwritten")

// A viewer is the attached host's place in a terminal, whose mutex guards it.
type viewer struct {
	changed   sync.Cond
	sent      int64
	spent     int // of the allowance
	lastWrite time.Time
	lastKey   time.Time
	batching  bool  // waiting for more, though there is some
	detached  error // why it is no longer the terminal's viewer
}

// due says whether there is enough output, up to end, to send now.
func (v *viewer) due(end int64) bool {
	return end > v.sent && !v.batching || end-v.sent >= batchSize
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
	v := &viewer{sent: min(max(from, t.ring.start()), t.ring.end)}
	v.changed.L = &t.mu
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

	buf := make([]byte, link.MaxOutput)
	for {
		n, exit, err := t.next(v, buf)
		if errors.Is(err, errOverrun) {
			host.Overrun()
		}
		if n == 0 {
			return exit, err
		}
		if _, err := host.Write(buf[:n]); err != nil {
			return 0, err
		}
	}
}

// next waits for output. With none to come, it returns the exit status.
func (t *terminal) next(v *viewer, buf []byte) (n, exit int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.await(v)
	if time.Since(v.lastWrite) > quietAfter {
		v.spent = 0
	}
	if v.spent >= allowance && t.ring.end-v.sent < batchSize && time.Since(v.lastKey) > quietAfter {
		v.batching = true
		timer := time.AfterFunc(batchDelay, func() { t.flushBatch(v, false) })
		t.await(v)
		timer.Stop()
		v.batching = false
	}
	switch {
	case v.detached != nil:
		return 0, 0, v.detached
	case v.sent < t.ring.start():
		return 0, 0, errOverrun
	case v.sent == t.ring.end:
		return 0, *t.exit, nil
	}
	n = t.ring.readAt(buf, v.sent)
	v.sent += int64(n)
	v.spent, v.lastWrite = min(v.spent+max(n, minWriteCost), allowance), time.Now()
	t.drained.Signal()
	return n, 0, nil
}

func (t *terminal) await(v *viewer) {
	for !v.due(t.ring.end) && v.detached == nil && t.exit == nil {
		v.changed.Wait()
	}
}

// flushBatch ends the wait for a batch. After a key, what follows goes at once too.
func (t *terminal) flushBatch(v *viewer, key bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if key {
		v.lastKey = time.Now()
	}
	if v.batching {
		v.batching = false
		v.changed.Signal()
	}
}

// writeInput passes input to the program, and waits while that reads none.
func (t *terminal) writeInput(v *viewer, in link.Input) {
	if in.IsReply && !t.noteReply(v, in.Offset) {
		return
	}
	t.flushBatch(v, true)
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
