// Package background runs goroutines that end together, such as those of the
// daemon or of one connection.
package background

import (
	"context"
	"sync"
)

// A Group is a context and the goroutines that end with it. Unlike with a
// sync.WaitGroup, anyone may try to add one at any time.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu     sync.Mutex
	closed bool
}

// New returns a Group whose context also ends with parent.
func New(parent context.Context) *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(parent)
	return g
}

// Context ends when the work is to end.
func (g *Group) Context() context.Context { return g.ctx }

// Join counts in the caller's own work, until it calls leave. It refuses once Close has begun.
func (g *Group) Join() (leave func(), joined bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, false
	}
	g.work.Add(1)
	return g.work.Done, true
}

// Go starts a goroutine, and reports whether it did. It refuses once Close has begun.
func (g *Group) Go(work func()) bool {
	leave, joined := g.Join()
	if joined {
		go func() {
			defer leave()
			work()
		}()
	}
	return joined
}

// Close ends the context and waits for the work.
func (g *Group) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.cancel()
	g.work.Wait()
}
