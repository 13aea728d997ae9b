package deck

import (
	"sync/atomic"
	"time"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/keys"
)

// How long the keyboard must rest before the user counts as not typing.
const (
	pauseAfterEnter = time.Second
	pauseMidLine    = 5 * time.Second
)

// A route lets typing reach panes without passing through the model. It is
// nil whenever the model needs to see every key.
type route struct {
	panes  []layout.PaneID
	keymap *keymap
}

func (r *route) takes(event uv.Event) bool {
	switch event := event.(type) {
	case uv.KeyEvent:
		return r != nil && !r.keymap.reserves(keys.Name(event.Key()))
	case uv.PasteEvent:
		return r != nil
	}
	return false
}

// keyboard types into panes, from any goroutine.
type keyboard struct {
	panes paneHost
	// busyUntil is when the user's last typing is over, in Unix nanoseconds.
	busyUntil atomic.Int64
}

// send gives each pane a key or a paste, encoded as its program has asked.
func (k *keyboard) send(now time.Time, panes []layout.PaneID, event uv.Event) {
	k.note(now, event)
	for _, id := range panes {
		k.encode(id, func(screen *term.Screen) []byte {
			if paste, ok := event.(uv.PasteEvent); ok {
				return screen.EncodePaste(paste.Content)
			}
			return screen.EncodeKey(event.(uv.KeyEvent))
		})
	}
}

// encode sends a pane what input returns, if that is anything.
func (k *keyboard) encode(id layout.PaneID, input func(*term.Screen) []byte) {
	var encoded []byte
	k.panes.View(id, func(screen *term.Screen) { encoded = input(screen) })
	if len(encoded) > 0 {
		k.panes.Send(id, encoded)
	}
}

// note records that the user is typing.
func (k *keyboard) note(now time.Time, event uv.Event) {
	if key, ok := event.(uv.KeyPressEvent); ok && key.Code == uv.KeyEnter {
		k.busyUntil.Store(now.Add(pauseAfterEnter).UnixNano())
	} else if _, released := event.(uv.KeyReleaseEvent); !released {
		k.busyUntil.Store(now.Add(pauseMidLine).UnixNano())
	}
}

func (k *keyboard) restsAt() time.Time { return time.Unix(0, k.busyUntil.Load()) }
