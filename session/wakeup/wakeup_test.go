package wakeup

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestPollNoticesEachSleepOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slept, wakes atomic.Int64
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go poll(ctx, func() { wakes.Add(1) }, func() time.Time { return time.Now().Add(time.Duration(slept.Load())) })
		for want, sleep := range []time.Duration{0, 8 * time.Hour, 2 * time.Second, -time.Hour} {
			slept.Add(int64(sleep))
			if <-time.After(time.Minute); wakes.Load() != int64(want) {
				t.Fatalf("%d wake-ups after %d jumps", wakes.Load(), want)
			}
		}
	})
}
