package pane

import (
	"sync/atomic"
	"time"

	"cohort/session/layout"
)

// A flood can keep every core busy, and then the kernel makes a key's echo wait
// its turn. So while somebody types, the other panes are read no faster than this.
const (
	pacedBytesPerSecond = 4 << 20
	pacedFrom           = 4 << 10 // less at once is no flood
	typingPause         = time.Second
)

// A pacer knows which pane was typed into last.
type pacer struct{ last atomic.Pointer[keystroke] }

type keystroke struct {
	pane layout.PaneID
	time time.Time
}

func (p *pacer) typed(pane layout.PaneID, now time.Time) { p.last.Store(&keystroke{pane, now}) }

// delay returns how long to wait after size bytes of a pane's output.
func (p *pacer) delay(pane layout.PaneID, size int, now time.Time) time.Duration {
	if key := p.last.Load(); size < pacedFrom || key == nil || key.pane == pane || now.Sub(key.time) > typingPause {
		return 0
	}
	return time.Duration(size) * time.Second / pacedBytesPerSecond
}
