package replay

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/term"
	"cohort/session/trial/record"
	"cohort/session/trial/report"
	"cohort/store"
)

// A terminal does not say when its program is done with a line, so that is judged by silence.
const (
	poll          = 25 * time.Millisecond
	quietAtPrompt = 300 * time.Millisecond
	leastQuiet    = 2 * time.Second
	mostQuiet     = 20 * time.Second
)

// A twin is the fork's pane for one of the original's.
type twin struct {
	id     layout.PaneID
	used   bool
	before string // its text when the replay first used it
	halted string // why it got no more input
}

// A view is a pane at one instant.
type view struct {
	version uint64
	status  string
	prompt  string // the cursor's line
	ended   bool
}

func (r *replay) viewOf(id layout.PaneID) (v view) {
	r.m.Panes.View(id, func(screen *term.Screen) {
		_, top, _ := screen.Lines()
		line := top + screen.Cursor().Y
		v = view{version: screen.Version(), status: screen.Status(), prompt: screen.Text(term.Pos{Line: line}, term.Pos{Line: line, Col: math.MaxInt32})}
	})
	v.ended = !slices.ContainsFunc(r.m.State().Panes, func(p pane.Info) bool { return p.ID == id && p.ExitStatus == nil })
	return v
}

func (r *replay) textOf(id layout.PaneID) (text string, found bool) {
	found = r.m.Panes.View(id, func(screen *term.Screen) {
		first, _, end := screen.Lines()
		text = strings.TrimRight(screen.Text(term.Pos{Line: first}, term.Pos{Line: end, Col: math.MaxInt32}), "\n") + "\n"
	})
	return text, found
}

// waitQuiet waits until a pane has been silent for quiet, or briefly and atRest. An
// agent that says it works is waited for, and anything else for no more than timeout.
func (r *replay) waitQuiet(ctx context.Context, id layout.PaneID, quiet, timeout time.Duration, atRest func(view) bool) error {
	started, changed, last := time.Now(), time.Now(), r.viewOf(id)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(poll):
		}
		now := r.viewOf(id)
		if now.version != last.version {
			changed, last = time.Now(), now
		}
		silence, waited := time.Since(changed), time.Since(started)
		if now.ended || waited > r.Timeout || now.status != "working" && (silence > quiet || waited > timeout || silence > quietAtPrompt && atRest(now)) {
			return nil
		}
	}
}

func (r *replay) replayInPane(ctx context.Context, e record.Entry, later []record.Entry) (err error) {
	// The original had this long to deal with the input.
	gap := time.Since(e.Time)
	if len(later) > 0 {
		gap = later[0].Time.Sub(e.Time)
	}
	quiet, timeout := min(max(gap, leastQuiet), mostQuiet), 3*min(max(gap, mostQuiet/2), mostQuiet)
	if len(later) > 0 && later[0].Pane == e.Pane && record.IsInterrupt(later[0].Input) {
		timeout = gap
	}
	hasPrompt := func(v view) bool {
		return v.status == "" && v.prompt != "" || v.status == "idle" && e.Prompt == "" || v.status == "done"
	}
	if e.Kind == record.Open {
		pane := &twin{used: true}
		r.panes[e.Pane] = pane
		var run *store.AgentRun
		if e.Agent {
			run = &store.AgentRun{Prompt: e.Prompt}
		}
		if pane.id, err = r.m.Panes.Start(ctx, r.fork.Name, e.Command, run, layout.Place{}); err != nil {
			return err
		}
		r.matchSize(e.Pane, pane.id)
		return r.waitQuiet(ctx, pane.id, quiet, timeout, hasPrompt)
	}
	pane := r.panes[e.Pane]
	if pane == nil {
		pane = &twin{used: true, halted: "the fork has no such pane"}
		r.panes[e.Pane] = pane
	}
	if !pane.used { // On a tier that saves no memory, its program has only just started.
		if err := r.waitQuiet(ctx, pane.id, mostQuiet, mostQuiet, hasPrompt); err != nil {
			return err
		}
		pane.before, pane.used = r.textOrNone(pane.id), true
	}
	if e.Withheld != "" && pane.halted == "" { // The next line would be taken for the password.
		pane.halted = e.Withheld + recordAll
	}
	if pane.halted != "" {
		return nil
	}
	return r.typeLine(ctx, pane.id, e.Input, quiet, timeout)
}

func (r *replay) textOrNone(id layout.PaneID) string {
	text, _ := r.textOf(id) // A pane that has closed has none.
	return text
}

func (r *replay) matchSize(original int, id layout.PaneID) {
	var cols, rows int
	if r.m.Panes.View(layout.PaneID(original), func(screen *term.Screen) { cols, rows = screen.Size() }) {
		r.m.Panes.Resize(id, cols, rows)
	}
}

func (r *replay) typeLine(ctx context.Context, id layout.PaneID, keys []byte, quiet, timeout time.Duration) error {
	start := r.viewOf(id)
	// Some agents take an Enter that comes with the text for part of a paste.
	if text, entered := bytes.CutSuffix(keys, []byte("\r")); entered && len(text) > 0 {
		r.m.Panes.Send(id, text)
		if err := r.waitQuiet(ctx, id, leastQuiet, leastQuiet, func(v view) bool { return v.version != start.version }); err != nil {
			return err
		}
		keys = keys[len(text):]
	}
	typed, worked := r.viewOf(id), false
	r.m.Panes.Send(id, keys)
	return r.waitQuiet(ctx, id, quiet, timeout, func(v view) bool {
		worked = worked || v.status != typed.status
		return v.version != typed.version && (v.status == "" && v.prompt != "" && v.prompt == start.prompt || worked)
	})
}

// comparePanes compares what each pane has shown since the snapshot.
func (r *replay) comparePanes() {
	for _, id := range slices.Sorted(maps.Keys(r.panes)) {
		pane := r.panes[id]
		result := report.Result{Group: "output", Name: fmt.Sprint("pane-", id)}
		original, isOpen := r.textOf(layout.PaneID(id))
		switch {
		case !pane.used:
			continue
		case pane.halted != "":
			result.Status, result.Detail = report.Unchecked, "its input was cut short: "+pane.halted
		case !isOpen:
			result.Status, result.Detail = report.Skip, "the original has been closed, so there is no text to compare"
		default:
			before := r.anonymous(pane.before)
			r.compareText(result, after(original, before), after(r.anonymous(r.textOrNone(pane.id)), before))
			continue
		}
		r.results = append(r.results, result)
	}
}

// after returns text from the first line that before does not have.
func after(text, before string) string {
	for line := range strings.Lines(before) {
		rest, shared := strings.CutPrefix(text, line)
		if !shared {
			break
		}
		text = rest
	}
	return text
}
