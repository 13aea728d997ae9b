package guest

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// fullRead is the most that one read of a terminal gives.
	fullRead = 4095
	// Output is a flood once floodBytes have come with no gap of floodGap.
	floodBytes, floodGap = 32 << 10, 2 * time.Millisecond
	// floodRest lets a fast writer all but fill the kernel's buffer.
	floodRest = 400 * time.Microsecond
)

// A pacer keeps a reader from racing a flood. On another CPU it would take each line
// as it comes, and the kernel would wake two threads for every one.
type pacer struct {
	last  time.Time
	bytes int
}

// pace follows a read of n bytes.
func (p *pacer) pace(n int) {
	now := time.Now()
	if now.Sub(p.last) > floodGap {
		p.bytes = 0
	}
	if p.last, p.bytes = now, p.bytes+n; p.bytes > floodBytes && n < fullRead {
		rest := unix.NsecToTimespec(int64(floodRest))
		_ = unix.Nanosleep(&rest, nil) // Go's own timers take a millisecond.
	}
}
