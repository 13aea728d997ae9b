// Package wakeup tells when this machine has slept, or has had its clock set. Go's timers
// stand still in a sleep, and so cannot. It holds no state and starts no goroutines.
package wakeup

import (
	"context"
	"time"

	"cohort/vm"
)

// Watch calls woke each time, until ctx ends.
func Watch(ctx context.Context, woke func()) {
	awaitKernel(ctx, woke)
	poll(ctx, woke, time.Now)
}

// poll compares the time of day with the monotonic clock.
func poll(ctx context.Context, woke func(), timeOfDay func() time.Time) {
	start := time.Now()
	zero := func() time.Time { return timeOfDay().Round(0).Add(-time.Since(start)) }
	for was := zero(); vm.Sleep(ctx, time.Second) == nil; {
		if is := zero(); is.Sub(was).Abs() > time.Second {
			was = is
			woke()
		}
	}
}
