package diskguard

import (
	"context"
	"math"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/fault"
)

const (
	// allowance is how much a machine may write each time that it is admitted, and
	// how far past its limit it may seem to be before it stands still to be measured.
	allowance = 32 << 20
	// The guard looks again before a writer at fastest, in bytes a millisecond, could pass a limit.
	fastest          = 4 << 20
	minLook, maxLook = 5 * time.Millisecond, 100 * time.Millisecond
	// leastGrowth is the least that is worth measuring for at once.
	leastGrowth = 4 << 20
)

// A guard decides when its Subject stands still.
//
// To measure a machine is to visit all its files, but to look at the file system is
// one call. A machine can hardly grow by more than its file system does, so it is
// measured when that growth could matter, and otherwise only now and then.
type guard struct {
	Subject
	orders  chan vm.GuardOrder
	shown   shown
	decided chan struct{} // closed after the first decision

	limit  int64
	room   room
	grewAt time.Time // when the file system last grew fast
	state  vm.Shortage
	// While it is admitted, it may use up to ceiling, and leave no less than floor free.
	ceiling, floor int64
	// frozen is also set for a measurement, which the state does not show.
	frozen bool

	usage               Usage
	known, measuring    bool
	since, sinceStarted movement // the start of the last whole measurement, and of the latest
	measuredAt          time.Time
	took                time.Duration
}

// movement sums the rises and the falls in a file system's use.
type movement struct{ up, down int64 }

func (m *movement) add(change int64) { m.up, m.down = m.up+max(change, 0), m.down+max(-change, 0) }

func newGuard(subject Subject, limit int64) *guard {
	// An earlier guard may have left it frozen.
	return &guard{Subject: subject, limit: limit, floor: math.MaxInt64, frozen: true, orders: make(chan vm.GuardOrder), decided: make(chan struct{})}
}

func (g *guard) run(ctx context.Context) {
	var measurer sync.WaitGroup
	defer measurer.Wait()
	decided := sync.OnceFunc(func() { close(g.decided) })
	measured := make(chan *Usage, 1)
	timer := time.NewTimer(0)
	for {
		g.look()
		if g.wantsMeasuring() {
			g.measuring, g.sinceStarted, g.measuredAt = true, movement{}, time.Now()
			measurer.Go(func() {
				if usage, err := g.Measure(ctx); err == nil {
					measured <- &usage
				} else {
					_ = vm.Sleep(ctx, time.Second) // It is tried again after that.
					measured <- nil
				}
			})
		}
		g.decide()
		decided()
		timer.Reset(g.nextLook())
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case order := <-g.orders:
			g.obey(order)
		case usage := <-measured:
			g.record(usage)
		}
	}
}

func (g *guard) look() {
	now, err := look(g.Dir)
	if err != nil {
		return // The machine is being removed.
	}
	change := now.used - g.room.used
	if g.room == (room{}) {
		change = 0
	} else if g.frozen {
		change = min(change, 1) // Others have written that, but for a last call that was under way.
	}
	if change >= leastGrowth/4 {
		g.grewAt = time.Now()
	}
	g.since.add(change)
	g.sinceStarted.add(change)
	g.room = now
}

// record takes a measurement. Without one it must assume that all growth was the machine's.
func (g *guard) record(usage *Usage) {
	if usage == nil {
		usage = &Usage{g.usage.Bytes + g.since.up - g.sinceStarted.up, g.usage.Deleted}
		g.sinceStarted.down++ // so that it is measured again
	}
	g.usage, g.since, g.known, g.measuring = *usage, g.sinceStarted, true, false
	g.took, g.measuredAt = time.Since(g.measuredAt), time.Now()
}

func (g *guard) limited() bool { return g.Measure != nil && g.limit > 0 && !fault.Weak("disk") }

// headroom is how much more it could write when it was last measured.
func (g *guard) headroom() int64 { return max(g.limit, g.ceiling) - g.usage.Bytes }

func (g *guard) wantsMeasuring() bool {
	if !g.limited() || g.measuring {
		return false
	}
	// Others' deletions can hide its growth, and some file systems tell theirs late.
	rest := max(10*time.Second, 500*g.took)
	if g.state.OverDisk {
		rest = max(time.Second, 50*g.took)
	}
	return !g.known || g.since.up >= max(g.headroom()/2, leastGrowth) ||
		g.state.OverDisk && g.since.down >= max(g.usage.Bytes-g.limit, leastGrowth) ||
		g.since != movement{} && time.Since(g.measuredAt) > rest
}

func (g *guard) obey(order vm.GuardOrder) {
	if order.DiskBytes > 0 {
		g.limit = order.DiskBytes
	}
	if order.Admit && g.state.Frozen && g.state.MayAdmit {
		g.look()
		g.state.Frozen = false // If it is short of something else by now, that is a new pause.
		if g.state.OverDisk {
			g.ceiling = g.usage.Bytes + g.since.up + allowance
		}
		if g.state.HostFull {
			g.floor = g.room.free - min(allowance, g.room.free/4)
		}
	}
}

func (g *guard) decide() {
	// A VM is never admitted: it could lose a write, and deleting its files makes no sure room.
	next := vm.Shortage{MayAdmit: g.Measure != nil, FrozenAt: g.state.FrozenAt}
	if g.limited() && g.usage.Bytes > g.limit {
		next.OverDisk, next.Used, next.Deleted, next.Limit = true, g.usage.Bytes, g.usage.Deleted, g.limit
	} else {
		g.ceiling = 0
	}
	if g.room.free < g.room.reserve() || g.state.HostFull && g.room.free < g.room.kept {
		next.HostFull, next.Wanted = true, g.room.kept
	} else {
		g.floor = math.MaxInt64
	}
	next.Frozen = next.OverDisk && g.headroom() < 0 || next.HostFull && g.room.free < g.floor
	if next.Frozen && !g.state.Frozen {
		next.FrozenAt = time.Now().UnixNano()
	}
	// A failure is tried again at the next look. Most likely a snapshot holds the machine.
	if next.Frozen || g.measuring && g.since.up > max(g.headroom(), 0)+allowance {
		g.frozen = g.Freeze() == nil || g.frozen
	} else if g.frozen {
		g.frozen = g.Thaw() != nil
	}
	g.state = next
	g.shown.set(next)
}

func (g *guard) nextLook() time.Duration {
	if g.frozen {
		return maxLook
	}
	margin := g.room.free - min(g.room.reserve(), g.floor)
	quiet := time.Duration(min(margin/fastest, g.QuietLook.Milliseconds())) * time.Millisecond
	if g.limited() {
		margin = min(margin, g.headroom()-g.since.up)
	}
	least := minLook
	if time.Since(g.grewAt) > time.Second {
		least = max(maxLook/2, quiet)
	}
	return max(least, time.Duration(min(margin/fastest, max(maxLook, g.QuietLook).Milliseconds()))*time.Millisecond)
}
