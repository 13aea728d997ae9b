package sandbox

import (
	"context"
	"errors"
	"sync"
	"time"
	"unique"

	"cohort/session/events"
	"cohort/vm"
	"cohort/vm/link"
)

const (
	// clockPeriod is how often the clock of a busy guest is checked. An idle one is left in peace.
	clockPeriod = 3 * time.Second
	// clockWait is how long a guest that is paused holds up what waits for its clock.
	clockWait = 2 * time.Second
)

// A guest with a kernel of its own has a clock of its own, which stands still while its
// VM is paused, and while the host sleeps. That may be another host than the daemon's.
type clock struct {
	checking sync.Mutex            // Two corrections at once would add up.
	roots    unique.Handle[string] // for a guest whose clock only a Setup sets. They can be large, and forks have the same.
	woke     events.Signal
}

func (c *Conn) hasClock() bool { return c.Machine.Isolation().Tier >= vm.TierVM }

// checkClock sets the guest's clock, if it is off. It reports whether the guest knows how.
func (c *Conn) checkClock(ctx context.Context) bool {
	if !c.hasClock() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, clockWait)
	defer cancel()
	c.clock.checking.Lock()
	defer c.clock.checking.Unlock()
	err := c.Link.CorrectClock(ctx, time.Now)
	if errors.Is(err, context.DeadlineExceeded) {
		c.Active.Fire() // It is asked until it goes on.
	}
	return !errors.Is(err, link.ErrTooOld)
}

// CheckClocks is to be called when this machine has slept.
func (s *Sandboxes) CheckClocks() {
	for _, sb := range s.Where(func(*Sandbox) bool { return true }) {
		if conn := locked(sb, &sb.conn); conn != nil {
			conn.clock.woke.Fire()
		}
	}
}

// keepClock checks the clock when this machine wakes up, and while programs are active.
func (c *Conn) keepClock() {
	if !c.hasClock() {
		return
	}
	ctx := c.Context()
	for active, rested := c.Active, (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-rested:
			active = c.Active
		case <-active:
			c.checkClock(ctx)
			active, rested = nil, time.After(clockPeriod)
		case <-c.clock.woke:
			if !c.checkClock(ctx) {
				_, _ = c.Link.Setup(ctx, link.Setup{Hostname: c.Sandbox.Name, CA: []byte(c.clock.roots.Value())}) // That sets it too. A failure ends the link.
			}
		}
	}
}
