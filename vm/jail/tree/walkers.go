//go:build linux

package tree

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
)

// Walkers lets a walk of a tree use several CPUs. It counts the goroutines that may still be started.
type Walkers struct{ spare *atomic.Int32 }

// NewWalkers allows as many as there are CPUs, up to eight.
func NewWalkers() Walkers {
	w := Walkers{new(atomic.Int32)}
	w.spare.Store(int32(min(runtime.GOMAXPROCS(0), 8)))
	return w
}

// A Group is the work on one folder's subfolders.
type Group struct {
	Walkers
	running sync.WaitGroup
	mu      sync.Mutex
	err     error
}

// Group returns one that has no work yet.
func (w Walkers) Group() *Group { return &Group{Walkers: w} }

// Run does the work at once if no goroutine is to be had, so a walk never waits for itself.
func (g *Group) Run(work func() error) {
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

// Wait returns the first error, and lets another goroutine work in the caller's place.
func (g *Group) Wait() error {
	g.spare.Add(1)
	g.running.Wait()
	g.spare.Add(-1)
	return g.err
}
