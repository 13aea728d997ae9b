package qemu

import (
	"math"
	"sync"
	"time"
)

// counterKHz is the rate of the host's time-stamp counter.
var counterKHz = sync.OnceValue(func() uint64 {
	began, first := readBothClocks()
	time.Sleep(20 * time.Millisecond)
	ended, last := readBothClocks()
	return uint64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
})

// readBothClocks keeps the least disturbed of several readings.
func readBothClocks() (now time.Time, count uint64) {
	best := uint64(math.MaxUint64)
	for range 16 {
		before, t, after := readCounter(), time.Now(), readCounter()
		if after-before < best {
			best, now, count = after-before, t, before
		}
	}
	return now, count
}

func readCounter() uint64
