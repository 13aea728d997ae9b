package pane

import (
	"testing"

	"cohort/session/layout"
	"cohort/session/term"
)

func TestAKeyDoesNotWaitForTheScreen(t *testing.T) {
	p, keys := newPane(1, nil, nil, nil), make(hostKeyboard, 1)
	p.input.plug(keys)
	ps := &Panes{byID: map[layout.PaneID]*pane{1: p}}
	ps.View(1, func(*term.Screen) { ps.Send(1, []byte("x")) }) // It would wait for ever.
	if got := string(<-keys); got != "x" {
		t.Errorf("the program got %q", got)
	}
}
