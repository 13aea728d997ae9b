//go:build linux

package tree

import (
	"cmp"
	"runtime"
	"sync"
)

// walkers lets a walk of a tree use several CPUs. Each token in it is a goroutine at work.
type walkers chan struct{}

func newWalkers() walkers { return make(walkers, min(runtime.GOMAXPROCS(0), 8)) }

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
	select {
	case g.walkers <- struct{}{}:
		g.running.Go(func() { do(); <-g.walkers })
	default:
		do()
	}
}

func (g *group) wait() error {
	g.running.Wait()
	return g.err
}
