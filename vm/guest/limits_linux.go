package guest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cohort/vm/guest/reserve"
	"cohort/vm/link"
	"cohort/vm/problem"
)

const (
	// lookAfter is how long after a terminal's output the limits are looked at.
	lookAfter = 300 * time.Millisecond
	// blameWithin is how long a limit that was hit can explain a terminal's complaint.
	blameWithin = 3 * time.Second
)

// Levels keeps programs from the guest's reserve. See package reserve.
type Levels interface {
	// Start is syscall.ForkExec. own is for a command of Cohort's.
	Start(path string, argv []string, attr *syscall.ProcAttr, own bool) (pid int, err error)
	// Hits returns counts that grow when a program is killed for want of memory,
	// and when one is refused a process or a thread.
	Hits() (kills, refusals int64)
	// MissesRefusals reports whether a program that is refused, and ends at once, may go uncounted.
	MissesRefusals() bool
}

type noLevels struct{}

func (noLevels) Hits() (kills, refusals int64) { return 0, 0 }
func (noLevels) MissesRefusals() bool          { return false }
func (noLevels) Start(path string, argv []string, attr *syscall.ProcAttr, _ bool) (int, error) {
	return syscall.ForkExec(path, argv, attr)
}

// hits counts how often each limit was hit.
type hits map[link.Limit]int64

// limits notices the limits that programs run into. The kernel only counts that, so it
// looks whenever a command starts or ends, and soon after a terminal has had output.
type limits struct {
	levels  Levels
	disk    *reserve.Disk
	willSee atomic.Bool // a look is due
	news    chan struct{}

	mu       sync.Mutex
	count    hits
	believed int64 // refusals that only a program's own words tell of
	diskFull bool
	untold   map[link.Limit]bool      // to the host
	unblamed map[link.Limit]time.Time // when it was hit, unless a program's output has said so since
}

func newLimits(levels Levels, disk *reserve.Disk) *limits {
	return &limits{levels: levels, disk: disk, news: make(chan struct{}, 1), untold: map[link.Limit]bool{}, unblamed: map[link.Limit]time.Time{}}
}

func (l *limits) look() hits {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, wasFull := hits{link.Disk: l.count[link.Disk]}, l.diskFull
	now[link.Memory], now[link.Processes] = l.levels.Hits()
	now[link.Processes] += l.believed
	if l.diskFull = l.disk.Full(); l.diskFull && !wasFull {
		now[link.Disk]++
	}
	for limit := range now {
		if now[limit] > l.count[limit] {
			l.untold[limit], l.unblamed[limit] = true, time.Now()
			select {
			case l.news <- struct{}{}:
			default:
			}
		}
	}
	l.count = now
	return now
}

func (l *limits) lookSoon() {
	if !l.willSee.Swap(true) {
		time.AfterFunc(lookAfter, func() { l.willSee.Store(false); l.look() })
	}
}

// tailBytes is how much of a failed program's output is searched for refusalWords.
const tailBytes = 4 << 10

// refusalWords are those with which dash, Python, Go and Java end for want of a process or a
// thread. Unlike a commentator's complaints, they mean nothing else.
var refusalWords = []string{"Cannot fork", "can't start new thread", "failed to create new OS thread", "unable to create native thread"}

// believe counts the refusal that a failed program's output ends on, if the levels
// may have missed it, and have counted none since an earlier look.
func (l *limits) believe(tail []byte, before hits) {
	if !l.levels.MissesRefusals() {
		return
	}
	refused := slices.ContainsFunc(refusalWords, func(words string) bool { return bytes.Contains(tail, []byte(words)) })
	if refused && l.look()[link.Processes] <= before[link.Processes] {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.believed++
	}
}

// explainSince words the limits that were hit since an earlier look, for a command that has ended.
// One that has succeeded may have lost a child, but a refusal was most likely another's.
func (l *limits) explainSince(before hits, failed bool) string {
	now := l.look()
	return l.explain(func(limit link.Limit) bool {
		return now[limit] > before[limit] && (failed || limit == link.Memory) || limit == link.Disk && l.diskFull && failed
	})
}

// explainRecent words those of the suspects that have just been hit, and that nothing has been blamed on.
func (l *limits) explainRecent(suspects ...link.Limit) string {
	l.look()
	return l.explain(func(limit link.Limit) bool {
		return slices.Contains(suspects, limit) && (time.Since(l.unblamed[limit]) < blameWithin || limit == link.Disk && l.diskFull)
	})
}

func (l *limits) explain(applies func(link.Limit) bool) (text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, limit := range link.Limits {
		if applies(limit) {
			delete(l.unblamed, limit)
			text += "cohort: " + problem.Text(limit.Problem()) + "\n"
		}
	}
	return text
}

// AwaitLimits implements link.Guest.
func (s *Services) AwaitLimits(ctx context.Context) []link.Limit {
	l := s.limits
	l.look()
	select {
	case <-l.news:
	case <-ctx.Done():
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	defer clear(l.untold)
	return slices.Collect(maps.Keys(l.untold))
}
