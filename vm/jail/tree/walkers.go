//go:build linux

package tree

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
)

// walkers lets a walk of a tree use several CPUs. It counts the goroutines that may still be started.
type walkers struct{ spare *atomic.Int32 }

func newWalkers() walkers {
	w := walkers{new(atomic.Int32)}
	w.spare.Store(int32(min(runtime.GOMAXPROCS(0), 8)))
	return w
}

// A group is the work on one folder's subfolders.
type group struct {
	walkers
	running sync.WaitGroup
	mu      sync.Mutex
	err     error
}

func (w walkers) group() *group { return &group{walkers: w} }

// run does the work at once if no goroutine is to be had, so a walk never waits for itself.
func (g *group) run(work func() error) {
	do := func() {
		err := work()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.err = cmp.Or(g.err, err)
	}
	if g.spare.Add(-1) >= 0 {
		g.running.Go(func() { do(); g.spare.Add(1) })
		return
	}
	g.spare.Add(1)
	do()
}

// wait lets another goroutine work in the caller's place.
func (g *group) wait() error {
	g.spare.Add(1)
	g.running.Wait()
	g.spare.Add(-1)
	return g.err
}
