// Package wakeup tells when this machine has slept, or has had its clock set. Go's timers
// stand still in a sleep, and so cannot. Each Watch has one goroutine, which ends with its context.
package wakeup

import (
	"context"
	"time"

	"cohort/session/events"
	"cohort/vm"
)

// Watch returns a signal that fires each time.
func Watch(ctx context.Context) events.Signal {
	woke := events.NewSignal()
	go func() {
		if awaitKernel(ctx, woke); ctx.Err() == nil {
			poll(ctx, woke, time.Second, time.Now)
		}
	}()
	return woke
}

// poll compares the time of day with the monotonic clock.
func poll(ctx context.Context, woke events.Signal, period time.Duration, timeOfDay func() time.Time) {
	start := time.Now()
	zero := func() time.Time { return timeOfDay().Round(0).Add(-time.Since(start)) }
	for was := zero(); vm.Sleep(ctx, period) == nil; {
		if is := zero(); is.Sub(was).Abs() > time.Second {
			was = is
			woke.Fire()
		}
	}
}
