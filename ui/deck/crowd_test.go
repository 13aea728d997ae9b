package deck

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"cohort/session"
	"cohort/session/activity"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
)

// newCrowd has a thousand sandboxes, each in a window of its own.
func newCrowd(t *testing.T) *world {
	w := newWorld(t)
	for n := 1; n <= 1000; n++ {
		name := fmt.Sprint("fix-", n)
		w.state.Sandboxes = append(w.state.Sandboxes, session.Sandbox{Name: name, State: sandbox.Running})
		w.add(name, layout.Place{NewWindow: true})
	}
	return w
}

func TestTheBarOfAThousandWindows(t *testing.T) {
	w := newCrowd(t)
	w.state.Layout.Select(776)
	w.state.Panes[4].Status, w.state.Panes[5].Status = "done", "done"
	u := w.attach(t, 120, 24)
	u.sees("776:fix-776  777:fix-777*", "✓ 2 done")
	before, _, _ := strings.Cut(u.screen(), "775:")
	u.send(mouseAt(0, len([]rune(before)), 0, "M"))
	u.sees("775:fix-775*")
}

func TestHiddenPanesGetANewSizeAFewAtATime(t *testing.T) {
	w := newCrowd(t)
	w.state.Layout.Select(999)
	u := w.attach(t, 100, 30)
	waiting := func() []pane.Info {
		return slices.DeleteFunc(w.State().Panes, func(p pane.Info) bool { return p.Rows == 26 })
	}
	if left := waiting(); len(left) < 900 || left[len(left)-1].ID == 1000 {
		t.Fatalf("%d panes wait for their size, and the one that shows must not", len(left))
	}
	for left := len(waiting()); left > 0; left = len(waiting()) {
		if u.wait(0); len(waiting()) == left {
			t.Fatalf("%d panes never get their size", left)
		}
	}
}

func TestTheOverviewOfAThousandAsksThoseInView(t *testing.T) {
	u := newCrowd(t).attach(t, 120, 24)
	var asked []string
	u.ui.Session.Overview = func(_ context.Context, only ...string) []activity.Info {
		asked = only
		return nil
	}
	u.send(prefix + "V")
	u.sees("fix-18", "1/1000")
	if !slices.Contains(asked, "fix-18") || len(asked) > 50 {
		t.Fatalf("it asked %q", asked)
	}
	u.send("G")
	u.sees("› fix-1000", "fix-983", "1000/1000")
}
