package diskguard

import (
	"context"
	"testing"
	"time"
)

// On a node's local storage, every sandbox sees the growth that one causes.
func TestOnlyAGuardNearItsLimitHurriesForGrowth(t *testing.T) {
	const quiet = 500 * time.Millisecond
	subject := Subject{QuietLook: quiet, Measure: func(context.Context) (Usage, error) { return Usage{}, nil }}
	for limit, want := range map[int64]time.Duration{20 << 30: quiet, 200 * fastest: 200 * time.Millisecond, fastest: minLook} {
		g := newGuard(subject, limit)
		g.frozen, g.grewAt, g.room = false, time.Now().Add(time.Hour), room{free: 1 << 40}
		if got := g.nextLook(); got != want {
			t.Errorf("with %d bytes to go it looks after %v, and not %v", limit, got, want)
		}
	}
}
