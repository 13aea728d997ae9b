package sandbox

import (
	"context"
	"sync"
	"time"

	"cohort/session/events"
	"cohort/vm"
	"cohort/vm/problem"
)

// A machine's guard freezes all of it when it is short of disk. To let the user in,
// the sandbox has the guard admit it and the guest stop its programs, in the same
// moment. A guest that writes on is frozen again, and is admitted only so often.
const maxAdmissions = 8

// A shortage follows one machine's guard.
type shortage struct {
	sandbox *Sandbox
	machine vm.Machine
	// changed wakes giveOrders, and programsChanged the connection's pausePrograms.
	changed, programsChanged events.Signal

	mu    sync.Mutex
	state vm.Shortage
	// connected means that there is a connection, or one is being opened.
	connected  bool
	admissions int
	// admitted is the FrozenAt for which the programs are paused: 0 if they are to
	// run, and -1 if they are to stay as an earlier daemon has left them.
	admitted int64
	// obeyed is the latest of those that the guest has answered.
	obeyed int64
	// untilStuck ends once the guest cannot answer, and untilPaused when programs are paused.
	untilStuck, untilPaused period
	told                    reason
	notice                  int
	// callers are the commands that are under way, by the end of their contexts.
	callers map[<-chan struct{}]vm.Progress
}

// A period is a context that ends with an event, after which another can begin.
type period struct {
	context.Context
	end context.CancelCauseFunc
}

func newPeriod() (p period) {
	p.Context, p.end = context.WithCancelCause(context.Background())
	return p
}

// within returns a context that ends with both ctx and p.
func (p period) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(p, func() { cancel(context.Cause(p)) })
	return ctx, func() { stop(); cancel(nil) }
}

func newShortage(sb *Sandbox) *shortage {
	return &shortage{
		sandbox: sb, changed: events.NewSignal(), programsChanged: events.NewSignal(), admitted: -1,
		untilStuck: newPeriod(), untilPaused: newPeriod(), callers: map[<-chan struct{}]vm.Progress{},
	}
}

// follow lasts until ctx ends or the machine does.
func (s *shortage) follow(ctx context.Context, machine vm.Machine, guard vm.Guarded) {
	ctx, cancel := context.WithCancel(ctx)
	var ordering sync.WaitGroup
	defer ordering.Wait()
	defer cancel()
	ordering.Go(func() { s.giveOrders(ctx, guard) })
	for last := (vm.Shortage{FrozenAt: -1}); ; {
		state, err := guard.NextShortage(ctx, last)
		if err != nil { // It has ended, or its host has a Cohort that guards nothing.
			return
		}
		s.edit(func() {
			if s.machine == machine {
				s.state = state
			}
		})
		last = state
	}
}

// watch makes machine, which may be nil, the one whose state counts.
func (s *shortage) watch(machine vm.Machine) {
	s.edit(func() { s.machine, s.state, s.admitted, s.admissions = machine, vm.Shortage{}, -1, 0 })
	if guard, ok := machine.(vm.Guarded); ok {
		work := s.sandbox.all.Work
		work.Go(func() { s.follow(work.Context(), machine, guard) })
	}
}

// edit makes a change, and draws its consequences.
func (s *shortage) edit(change func()) {
	s.sandbox.all.Events.Edit(&s.mu, func() {
		change()
		if !s.state.Paused() && s.state.MayAdmit {
			s.admissions, s.admitted = 0, 0
		}
		switch wasStuck := s.untilStuck.Err() != nil; {
		case s.stuck():
			s.untilStuck.end(s.explain())
		case wasStuck:
			s.untilStuck = newPeriod()
			s.sandbox.reconnect()
		}
		s.tell()
	})
	s.changed.Fire()
	s.programsChanged.Fire()
}

func (s *shortage) awaitsAdmission() bool { return s.state.Frozen && s.state.FrozenAt != s.admitted }

func (s *shortage) stuck() bool {
	return s.awaitsAdmission() && (!s.state.MayAdmit || s.admissions >= maxAdmissions)
}

// giveOrders tells the guard of each new limit, and has it admit a machine that is frozen.
func (s *shortage) giveOrders(ctx context.Context, guard vm.Guarded) {
	var given vm.GuardOrder
	for {
		order := vm.GuardOrder{DiskBytes: s.sandbox.Settings().Resources.DiskBytes}
		s.mu.Lock()
		if order.Admit = s.connected && s.awaitsAdmission() && !s.stuck(); order.Admit {
			s.admissions, s.admitted = s.admissions+1, s.state.FrozenAt
			why := problem.New("%s has run out of disk: %s", s.sandbox.Name, cause(s.state))
			if !s.state.OverDisk {
				why = why.Kind(problem.NoSpace)
			}
			s.untilPaused.end(why.Hint("Raise `disk` under [sandbox] in cohort.toml, or free some space"))
			s.untilPaused = newPeriod()
			s.programsChanged.Fire()
		}
		s.mu.Unlock()
		if order.Admit || order.DiskBytes != given.DiskBytes {
			for given = order; guard.Instruct(ctx, order) != nil; {
				if vm.Sleep(ctx, time.Second) != nil {
					return
				}
			}
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

// pausePrograms keeps the guest's programs as they should be, while the connection lasts.
func (c *Conn) pausePrograms() {
	s, ctx := c.Sandbox.shortage, c.Context()
	for done := int64(-1); ; {
		s.mu.Lock()
		wanted := s.admitted
		s.mu.Unlock()
		if wanted != done && wanted >= 0 {
			_ = c.Link.PausePrograms(ctx, wanted > 0) // If the guest does not, its guard freezes it.
			s.edit(func() { s.obeyed = wanted })
		}
		done = wanted
		select {
		case <-s.programsChanged:
		case <-ctx.Done():
			return
		}
	}
}

// settling reports whether a command that started now would be paused with the programs.
func (s *shortage) settling() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Frozen || s.admitted > 0 && s.obeyed != s.admitted
}

// admitAgain is for the user's own wish to get in.
func (s *shortage) admitAgain() { s.edit(func() { s.admissions = 0 }) }

// periods returns untilStuck and untilPaused.
func (s *shortage) periods() (untilStuck, untilPaused period) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.untilStuck, s.untilPaused
}

// checkAnswers fails if the sandbox is paused so that not even its guest runs.
func (sb *Sandbox) checkAnswers() error {
	untilStuck, _ := sb.shortage.periods()
	return context.Cause(untilStuck)
}

// awaitGuard gives the guard time to see room that was made just before a command.
func (sb *Sandbox) awaitGuard(ctx context.Context) {
	if sb.checkAnswers() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = sb.all.Events.Await(ctx, func() (bool, error) { return sb.checkAnswers() == nil, nil }) // The caller checks again.
}

// UnlessPaused returns a context for a command that must not wait for room, as nobody could make any meanwhile.
// Its cause is a problem.NoSpace if only the host lacks room.
func (c *Conn) UnlessPaused(ctx context.Context) (context.Context, context.CancelFunc) {
	_, untilPaused := c.Sandbox.shortage.periods()
	return untilPaused.within(ctx)
}

// reconnect takes up a machine that could not answer when it was last tried.
func (sb *Sandbox) reconnect() {
	sb.inBackground(func(op *Operation) {
		if sb.phase == PhaseLaunched {
			op.heedLaterStops()
			_ = op.Start(op.ctx) // It shows as the sandbox's Failure.
		}
	})
}
