package sandbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"cohort/session/events"
	"cohort/vm"
)

// roomWait is how long a sandbox for which room was made leaves the others alone. By then it has tried to take that room.
const roomWait = 30 * time.Second

// room is a sandbox's part in sharing a host that can be full.
type room struct {
	users    int       // see Use
	yielding bool      // it is being halted, so nobody may begin to use it
	askedAt  time.Time // when it last asked another to yield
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

// askForRoom has one sandbox that is finished give up its room on the host. It does not wait.
func (sb *Sandbox) askForRoom() {
	if time.Since(locked(sb, &sb.room.askedAt)) < roomWait {
		return
	}
	host := sb.Record().Host
	finished := sb.all.Where(func(other *Sandbox) bool {
		conn, busy := other.readyConn()
		return conn != nil && !busy && other.Record().Host == host && locked(other, &other.room.users) == 0 && sb.all.Parts.Tasks.IsFinished(other)
	})
	if len(finished) > 0 {
		sb.edit(func() { sb.room.askedAt = time.Now() })
		// One that cannot be halted must not be the only one that is asked.
		finished[rand.N(len(finished))].inBackground(func(op *Operation) { op.yieldTo(sb) })
	}
}

func (op *Operation) yieldTo(waiter *Sandbox) {
	sb, tasks := op.Sandbox, op.all.Parts.Tasks
	settling, cancel := context.WithTimeout(op.ctx, syncWait)
	defer cancel()
	if tasks.Settle(settling, sb); tasks.IsFinished(sb) && op.Yield("it made room for "+waiter.Name) {
		op.all.Events.Notify(events.Notice{Sandbox: sb.Name, Text: fmt.Sprintf("%s is done, and was %s to make room for %s", sb.Name, sb.phase.state(), waiter.Name)})
	}
}

// Yield suspends a ready sandbox that nobody uses, or stops it if it cannot save memory. It reports whether it has.
func (op *Operation) Yield(cause string) (yielded bool) {
	sb := op.Sandbox
	sb.edit(func() { sb.room.yielding = sb.phase == PhaseReady && sb.room.users == 0 })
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
