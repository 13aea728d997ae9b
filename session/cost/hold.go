package cost

import (
	"time"

	"cohort/session/events"
	"cohort/session/sandbox"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A hold is what the user has been told of a sandbox that is held back.
type hold struct {
	// limit changes whenever there is news to tell.
	limit  string
	notice int
}

// reached returns the budget that holds a sandbox back, if one does.
func (c *Costs) reached(sb *sandbox.Sandbox) (b Budget, limited bool) {
	own, today := c.budget(sb), c.budget(nil)
	if b = today; own.Reached() {
		b = own
	}
	return b, own.Limit != nil || today.Limit != nil
}

func (c *Costs) admit(sb *sandbox.Sandbox, signedIn bool) error {
	b, limited := c.reached(sb)
	a, _ := c.read(sb)
	c.mu.Lock()
	unstored := c.failure != nil
	c.mu.Unlock()
	if a.Refused.IsZero() && (signedIn || !limited || !b.Reached() && !unstored) {
		return nil
	}

	c.changing.Lock()
	defer c.changing.Unlock()
	b, limited = c.reached(sb) // It may have been raised meanwhile.
	refused := b.Reached() && !signedIn
	c.setRefused(sb, refused)
	c.updateHolds()
	if refused {
		return problem.New("Cohort's budget is used up: %s. To go on, the user can run this on the host: %s", b.Figures(), b.Command())
	}
	if limited && !signedIn && c.retryStore() != nil { // The cause has the host's paths, so it is for the user alone.
		return problem.New("Cohort cannot store what is spent, and so cannot keep to the budget. The user should check that the host's disk has room")
	}
	return nil
}

// The methods from here on need c.changing to be held, but for watch.

func (c *Costs) setRefused(sb *sandbox.Sandbox, refused bool) {
	if a, _ := c.read(sb); a.Refused.IsZero() != refused {
		return
	}
	c.edit(sb, func(a *account, _ *day) {
		if a.Refused = (time.Time{}); refused {
			a.Refused = time.Now()
		}
	})
	_ = c.store(sb, false) // It has told the user.
}

// updateHolds makes the panes and the notices say which sandboxes were refused and would be again.
func (c *Costs) updateHolds() {
	held := map[*sandbox.Sandbox]Budget{}
	for _, sb := range c.Sandboxes.All() {
		if a, _ := c.read(sb); a.Refused.IsZero() {
			continue
		}
		if b, _ := c.reached(sb); b.Reached() {
			held[sb] = b
		} else {
			c.setRefused(sb, false)
		}
	}
	for sb, h := range c.holds {
		if _, still := held[sb]; !still {
			delete(c.holds, sb)
			c.Events.Dismiss(h.notice)
			c.Panes.SetBlocked(sb, "")
		}
	}
	for sb, b := range held {
		if old, limit := c.holds[sb], b.Sandbox+" "+b.Limit.Number(); old.limit != limit {
			c.Events.Dismiss(old.notice)
			c.Panes.SetBlocked(sb, "the budget is used up\n"+b.Command())
			c.holds[sb] = hold{limit, c.Events.Notify(events.Notice{Sandbox: sb.Name, Text: "Held back: " + b.Figures(), Action: "raise-budget"})}
		}
	}
	if len(c.holds) > 0 && !c.watching {
		c.watching = c.Work.Go(c.watch)
	}
}

// watch ends holds when a file or the day changes. It ticks, since a timer for midnight would stand still while the machine sleeps.
func (c *Costs) watch() {
	defer fault.Recover("watching the budgets", c.Events.Reporter(""))
	changes := c.Events.Observe()
	defer changes.Close()
	for c.keepWatching() {
		select {
		case <-changes.Changed:
		case <-time.After(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))):
		case <-c.Work.Context().Done():
			return
		}
	}
}

func (c *Costs) keepWatching() bool {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.updateHolds()
	c.watching = len(c.holds) > 0
	return c.watching
}
