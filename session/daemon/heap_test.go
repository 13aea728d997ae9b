package daemon

import "testing"

func TestOnlyASmallHeapMayDouble(t *testing.T) {
	for megabytes, want := range map[uint64]int{0: 100, 96: 100, 192: 50, 600: 33, 60_000: 33} {
		if got := garbagePercent(megabytes << 20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", megabytes, got, want)
		}
	}
}
