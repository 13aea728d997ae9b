package pane

import (
	"testing"
	"time"

	"cohort/session/layout"
)

func TestOnlyANeighboursFloodWaitsForTyping(t *testing.T) {
	var keys pacer
	start := time.Now()
	if wait := keys.delay(2, 32<<10, start); wait != 0 {
		t.Errorf("with nobody typing, a flood waits %v", wait)
	}
	keys.typed(1, start)
	for _, c := range []struct {
		name  string
		pane  layout.PaneID
		size  int
		after time.Duration
		waits bool
	}{
		{"a neighbour's flood", 2, 32 << 10, 0, true},
		{"a neighbour's prompt", 2, 100, 0, false},
		{"a flood in the pane that got Ctrl-C", 1, 32 << 10, 0, false},
		{"a flood once the typing has stopped", 2, 32 << 10, 2 * typingPause, false},
	} {
		if wait := keys.delay(c.pane, c.size, start.Add(c.after)); wait > 0 != c.waits {
			t.Errorf("%s waits %v", c.name, wait)
		}
	}
}
