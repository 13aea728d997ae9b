package vmm

import (
	"context"
	"sync"
)

// upkeep lets work on running machines' files go on behind, and gives way to every call about them.
type upkeep struct {
	mu      sync.Mutex
	heldOff map[folder]int
	working map[folder]func() // ends the work, and waits for that
	changed chan struct{}     // closed when there may be more to do
	// leftPaused has the folders whose guest may have missed a call to resume. It is not
	// part of a machine, as a copy or a suspend watches the VMM through one of its own.
	leftPaused sync.Map
}

func newUpkeep() *upkeep {
	return &upkeep{heldOff: map[folder]int{}, working: map[folder]func(){}, changed: make(chan struct{})}
}

// holdOff ends the work on f until release, after which every machine is looked at again.
func (u *upkeep) holdOff(f folder) (release func()) {
	u.mu.Lock()
	u.heldOff[f]++
	stop := u.working[f]
	u.mu.Unlock()
	if stop != nil {
		stop()
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.heldOff[f]--; u.heldOff[f] == 0 {
			delete(u.heldOff, f)
		}
		close(u.changed)
		u.changed = make(chan struct{})
	}
}

// repeat does the work whenever a call has ended, until ctx does.
func (u *upkeep) repeat(ctx context.Context, f folder, work func(context.Context)) {
	for ctx.Err() == nil {
		once, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		u.mu.Lock()
		changed, free := u.changed, u.heldOff[f] == 0 && u.working[f] == nil
		if free {
			u.working[f] = func() { cancel(); <-done }
		}
		u.mu.Unlock()
		if free {
			work(once)
			u.mu.Lock()
			delete(u.working, f)
			u.mu.Unlock()
		}
		cancel()
		close(done)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
