package sandbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"cohort/session/events"
	"cohort/vm"
)

const (
	// roomWait is how long a sandbox for which room was made leaves the others alone. By then it has tried
	// to take that room. It doubles each time, since one that can never fit would otherwise halt them all.
	roomWait = 30 * time.Second
	// spareFor is how long a sandbox keeps its room after the user has asked for it.
	spareFor = 2 * time.Minute
)

// room is a sandbox's part in sharing a host that can be full.
type room struct {
	users       int // see Use
	sparedUntil time.Time
	yielding    bool // it is being halted, so nobody may begin to use it
}

func (r room) inUse() bool { return r.users > 0 || time.Now().Before(r.sparedUntil) }

// A roomRequest is how often an operation has asked another sandbox to yield, and when it may again.
type roomRequest struct {
	count int
	next  time.Time
}

// MayWaitForRoom reports whether a start can wait until other sandboxes have ended, as in a full cluster.
func (sb *Sandbox) MayWaitForRoom() bool {
	_, waits := locked(sb, &sb.backend.Driver).(vm.Scheduler)
	return waits
}

// Use keeps a sandbox, if there is one of that name, from yielding its room until done is called. It comes before Connected.
func (s *Sandboxes) Use(name string) (done func()) {
	sb := s.lookUp(name)
	if sb == nil {
		return func() {}
	}
	count := func(change int) {
		sb.mu.Lock()
		defer sb.mu.Unlock()
		sb.room.users += change
	}
	count(1)
	return func() { count(-1) }
}

// Spare keeps the sandbox from yielding its room for a while.
func (sb *Sandbox) Spare() {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.room.sparedUntil = time.Now().Add(spareFor)
}

// askForRoom has one sandbox that is finished give up its room on the host. It does not wait.
func (op *Operation) askForRoom() {
	sb := op.Sandbox
	if time.Now().Before(op.asked.next) {
		return
	}
	host := sb.Record().Host
	finished := sb.all.Where(func(other *Sandbox) bool {
		conn, busy := other.readyConn()
		return conn != nil && !busy && other.Record().Host == host && !locked(other, &other.room).inUse() && sb.all.Parts.Tasks.IsFinished(other)
	})
	if len(finished) > 0 {
		op.asked = roomRequest{op.asked.count + 1, time.Now().Add(roomWait << min(op.asked.count, 5))}
		// One that cannot be halted must not be the only one that is asked.
		finished[rand.N(len(finished))].inBackground(func(op *Operation) { op.yieldTo(sb) })
	}
}

func (op *Operation) yieldTo(waiter *Sandbox) {
	sb, tasks := op.Sandbox, op.all.Parts.Tasks
	settling, cancel := context.WithTimeout(op.ctx, syncWait)
	defer cancel()
	if tasks.Settle(settling, sb); !tasks.IsFinished(sb) || !op.Yield("it made room for "+waiter.Name) {
		return
	}
	op.all.Events.Notify(events.Notice{Sandbox: sb.Name, Text: fmt.Sprintf("%s has finished, and was %s to make room for %s", sb.Name, sb.phase.state(), waiter.Name)})
	if !tasks.IsFinished(sb) { // It was given a prompt meanwhile.
		sb.Wake()
	}
}

// Yield suspends a ready sandbox that nobody uses, or stops it if it cannot save memory. It reports whether it has.
func (op *Operation) Yield(cause string) (yielded bool) {
	sb := op.Sandbox
	sb.edit(func() { sb.room.yielding = sb.phase == PhaseReady && !sb.room.inUse() })
	if !sb.room.yielding {
		return false
	}
	defer sb.edit(func() { sb.room.yielding = false })
	err := op.halt(cause)
	if op.report(err); err == nil {
		op.setWanted(false)
	}
	return err == nil
}
