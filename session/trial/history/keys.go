package history

import (
	"cmp"
	"math"
	"time"

	"cohort/session/config"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/session/trial/record"
)

const (
	// echoWait is how long a typed line may take to show, before it counts as a password.
	echoWait = 5 * time.Second
	echoPoll = 50 * time.Millisecond
	// maxUnechoed bounds the lines that wait for that, as after a paste of thousands.
	maxUnechoed = 64
)

// Typed implements pane.Recorder. A line that never shows is withheld.
func (h *History) Typed(name string, id layout.PaneID, input []byte, view func(func(*term.Screen))) {
	if !h.Recordings.Active(name) {
		return
	}
	lines := h.completeLines(id, input)
	if len(lines) == 0 {
		return
	}
	var top int
	view(func(screen *term.Screen) { _, top, _ = screen.Lines() })
	typed, all := time.Now(), h.level() == config.RecordAll
	// A script sends a line and its Enter at once, so the echo is yet to come.
	seen, mayWait := textFrom(view, top), h.unechoed.Add(1) <= maxUnechoed
	h.Work.Go(func() {
		defer h.Events.Changed()
		defer h.unechoed.Add(-1)
		for _, line := range lines {
			e := record.Entry{Kind: record.Keys, Time: typed, Pane: int(id)}
			switch {
			case line.TooLong:
				e.Withheld = "a line was too long"
			case all, line.ShownIn(seen), mayWait && h.awaitEcho(view, line, top, typed.Add(echoWait)):
				e.Input = line.Keys
			default:
				e.Withheld = "a line was not shown as it was typed, as a password is not"
			}
			h.note(name, e)
		}
	})
}

func (h *History) completeLines(id layout.PaneID, input []byte) []record.Line {
	h.typing.Lock()
	defer h.typing.Unlock()
	if h.typists == nil {
		h.typists = map[layout.PaneID]*record.Typist{}
	}
	h.typists[id] = cmp.Or(h.typists[id], &record.Typist{})
	return h.typists[id].Type(input)
}

// Closed implements pane.Recorder.
func (h *History) Closed(id layout.PaneID) {
	h.typing.Lock()
	defer h.typing.Unlock()
	delete(h.typists, id)
}

// textFrom returns a few screens of text, from a line on.
func textFrom(view func(func(*term.Screen)), line int) (text string) {
	const most = 500
	view(func(screen *term.Screen) {
		text = screen.Text(term.Pos{Line: line}, term.Pos{Line: line + most, Col: math.MaxInt32})
	})
	return text
}

func (h *History) awaitEcho(view func(func(*term.Screen)), line record.Line, top int, deadline time.Time) bool {
	for !line.ShownIn(textFrom(view, top)) {
		if h.Work.Context().Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(echoPoll)
	}
	return true
}
