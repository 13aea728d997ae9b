package deck

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/colorprofile"

	"cohort/session"
	"cohort/session/layout"
	"cohort/vm/egress"
)

// threeWindows has the panes 1 and 2, 3 and 4, and 5, and the focus on 1.
func threeWindows(t *testing.T) *world {
	w := newWorld(t, "api", "web")
	w.add("api", layout.Place{NewWindow: true, Name: "logs"})
	w.add("web", layout.Place{With: 3})
	w.add("web", layout.Place{NewWindow: true})
	return w
}

func arrangement(l layout.Layout) string {
	var windows []string
	for _, w := range l.Windows {
		windows = append(windows, fmt.Sprint(w.Panes()))
	}
	return fmt.Sprint(strings.Join(windows, ""), " on ", l.Focused())
}

func TestPanesMoveBetweenWindows(t *testing.T) {
	const unchanged = "[1 2][3 4][5] on 1"
	for keys, want := range map[string]string{
		"m3\r":                         "[2][3 4][5 1] on 1",
		"mnew\r":                       "[2][3 4][5][1] on 1",
		":move\rlogs\r":                "[2][3 4 1][5] on 1",
		"j3\r":                         "[1 2 5][3 4] on 5",
		":join-pane\r2.2\r":            "[1 2 4][3][5] on 4",
		":join-pane -t :3\r":           "[2][3 4][5 1] on 1",
		":joinp -h -s 2.2\r":           "[1 4 2][3][5] on 4",
		":move-pane -dv -s%5 -tlogs\r": "[1 2][3 5 4] on 1",
		":movep -ds .2 -t 3\r":         "[1][3 4][5 2] on 1",
		":move-pane -t 9\r":            unchanged,
		":move-pane -t 1\r":            unchanged,
		":join-pane -x\r":              unchanged,
		":join-pane -t\r":              unchanged,
	} {
		w := threeWindows(t)
		w.attach(t, 80, 24).send(prefix + keys)
		if got := arrangement(w.state.Layout); got != want {
			t.Errorf("%q left %s, want %s", keys, got, want)
		}
		w = threeWindows(t)
		w.attachAs(t, 80, 24, session.Client{ReadOnly: true}, colorprofile.TrueColor).send(prefix + keys)
		if got := arrangement(w.state.Layout); got != unchanged {
			t.Errorf("%q of a read-only client left %s", keys, got)
		}
	}
}

func TestAMoveThatCannotBeMadeSaysWhy(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 80, 24)
	u.send(prefix + "m")
	u.sees("There is no other window")
	other := w.add("api", layout.Place{NewWindow: true})
	u.wait(0)
	u.send(prefix + ":join-pane -s 7")
	u.sees("There is no window or pane 7")
	u.send(prefix + "j")
	_ = w.KillPane(other)
	u.wait(0)
	u.send("\r")
	u.sees("That pane has closed")
	for range layout.WindowCapacity {
		w.add("api", layout.Place{})
	}
	u.wait(0)
	u.send(prefix + "j\r")
	u.sees("There is no room for another pane in window 1")
}

func TestThePaletteOffersNothingDestructiveByChance(t *testing.T) {
	u := threeWindows(t).attach(t, 80, 24)
	for query, want := range map[string]string{
		"move": "move-pane", "MOVE": "move-pane", "join": "join-pane", "re": "review", "do": "split-down", "pane": "panel", "sandbox": "audit", "st": "resume",
		"rem": "remove", "destroy": "remove", "kill": "kill-pane", "kill-w": "kill-window", "stop": "stop", "undo": "undo-turn", "close the w": "kill-window",
	} {
		u.send(prefix + ":" + query)
		u.sees("│› " + want + " ")
	}
	for _, a := range u.ui.Keys.Actions {
		for from := 1; a.Destructive && from < len(a.Name)-1; from++ {
			if inside := a.Name[from:]; a.Name[from-1] != '-' {
				u.send(prefix + ":" + inside)
				u.seesNo("› " + a.Name + "  ")
			}
		}
	}
}

func TestTitlesTellTasksApart(t *testing.T) {
	const stem = "storefront-fix-the-flaky-"
	for _, count := range []int{3, 9, 16} {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprint(stem, "k3x9-", i+1))
		}
		w := newWorld(t, names...)
		for i := range w.state.Panes {
			w.state.Panes[i].Status = "working"
		}
		w.state.Layout.Windows[0].Name = stem + "k3x9"
		w.add(names[0], layout.Place{NewWindow: true, Name: stem + "p7q2"})
		w.decide(names[1], egress.Deny, "paste.example.com")
		u := w.attach(t, 80, 24)
		u.sees("-k3x9* ", "-p7q2 ", "✗ paste.example.com")
		for i := range count {
			u.sees(fmt.Sprint("-", i+1, "  "))
		}
		if strings.Count(u.screen(), "◐") < count {
			t.Fatalf("a name has pushed its status out:\n%s", u.screen())
		}
		u.send(prefix + "e")
		u.sees("…-2 paste.example.com")
	}

	w := newWorld(t, "api")
	w.add("api", layout.Place{})
	w.state.Panes[0].Title, w.state.Panes[1].Title = "me@api: /workspace/packages/storefront/web", "me@api: /workspace/packages/storefront/docs"
	w.attach(t, 80, 24).sees("…/web ", "…/docs ")
}
