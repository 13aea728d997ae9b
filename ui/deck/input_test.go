package deck

import (
	"fmt"
	"image"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/colorprofile"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/view"
)

func (u *user) sized(id layout.PaneID, cols, rows int) {
	u.t.Helper()
	if gotCols, gotRows := u.world.screens[id].Size(); gotCols != cols || gotRows != rows {
		u.t.Fatalf("pane %d is %dx%d, want %dx%d", id, gotCols, gotRows, cols, rows)
	}
}

func TestKeysGoToTheFocusedPaneInItsEncoding(t *testing.T) {
	w := newWorld(t, "api", "web")
	w.print(2, "\x1b[?1h\x1b[?1004h")
	u := w.attach(t, 80, 24)
	u.send("a" + up + prefix + prefix + prefix + "o" + "b" + up + prefix + ";")
	u.reached(1, "a"+up+prefix)
	u.reached(2, "\x1b[Ib\x1bOA\x1b[O")
}

func TestResizeRepeatsWithoutThePrefixForAMoment(t *testing.T) {
	u := newWorld(t, "api", "web").attach(t, 80, 24)
	const ctrlRight = "\x1b[1;5C"
	u.send(prefix + ctrlRight + ctrlRight)
	u.sized(1, 40, 20)
	u.wait(repeatTime)
	u.send(ctrlRight + prefix + ctrlRight + "z" + ctrlRight)
	u.sized(1, 41, 20)
	u.reached(1, ctrlRight+"z"+ctrlRight)
}

func TestDestructiveActionsAskFirst(t *testing.T) {
	for keys, call := range map[string]string{
		"x": "kill 1", "&": "kill 1", "X": "stop api", ":remove\r": "remove api", "Sjd": "delete api old", "Sjr": "restore api old", "er": "revoke api-github",
	} {
		w := newWorld(t, "api")
		w.snapshots = []sandbox.Snapshot{{Label: "old"}}
		w.lend("api", "github", time.Hour)
		u := w.attach(t, 80, 24)
		u.send(prefix + keys + "\r" + "n")
		u.caused()
		u.send(prefix + keys + "y")
		u.caused(call)
	}
}

func TestASlowQuestionNeverOpensOverAPane(t *testing.T) {
	u := newWorld(t, "api").attach(t, 80, 24)
	looking := u.ui.Keys.Action("remove").Run()
	u.send(esc + "echo ")
	u.run(looking)
	u.send("y")
	u.caused()
	u.reached(1, "echo y")
}

func TestHabitNeverOpensOrTypesIntoAHostShell(t *testing.T) {
	u := newWorld(t, "api").attach(t, 120, 24)
	u.send(prefix + "H")
	u.sees("HOST", "NOT SANDBOXED")
	u.send(prefix + "%" + prefix + "*" + "rm")
	u.caused("host pane in /home/me/api", "pane in api")
	u.reached(1, "rm")
	u.reached(2, "")
	u.reached(3, "rm")
}

func TestPanesThatAreNotRunning(t *testing.T) {
	w := troubledWorld(t)
	w.print(3, "\x1b[?1004h\x1b[?1000h")
	u := w.attach(t, 132, 24)
	u.send("ahead" + prefix + "o" + "lost\r" + prefix + "o" + mouseAt(64, 80, 5, "M"))
	u.caused("resume failed")
	u.reached(1, "ahead")
	u.reached(2, "")
	u.reached(3, "") // Neither the focus nor the mouse resumes it.
	u.send("k")
	u.reached(3, "k")
}

func TestTheLatestActiveClientSetsTheSize(t *testing.T) {
	w := newWorld(t, "api")
	small, large := w.attach(t, 60, 20), w.attach(t, 90, 30)
	w.attachAs(t, 40, 10, session.Client{ReadOnly: true}, colorprofile.TrueColor)
	small.wait(0)
	small.sized(1, 88, 26)
	small.send("x")
	large.wait(0)
	small.sized(1, 58, 16)
	small.reached(1, "x")
	w.shared.Leave(small.ui.Seat)
	<-large.ui.Seat
	large.wait(0)
	large.sized(1, 88, 26)
}

func TestReadOnlyClientChangesNothing(t *testing.T) {
	w := busyWorld(t)
	w.state.Trust, w.state.Notices = []project.TrustRequest{request}, []events.Notice{{ID: 1, Text: "news"}}
	w.print(1, "\x1b[?1000h\x1b[?1004h")
	before := fmt.Sprint(w.State())
	u := w.attachAs(t, 132, 24, session.Client{ReadOnly: true}, colorprofile.TrueColor)
	for _, opening := range []string{"", prefix, prefix + "e", prefix + "eg\r", prefix + "Sj", prefix + "[", prefix + ":"} {
		for c := byte(' '); c <= '~'; c++ {
			u.send(opening + string(c) + "\ry" + esc + esc)
		}
	}
	u.send(drag(image.Pt(46, 5), image.Pt(20, 5)) + drag(image.Pt(5, 5), image.Pt(9, 5)) + mouseAt(1, 5, 5, "M"))
	u.wait(time.Hour)
	u.caused()
	if after := fmt.Sprint(w.State()); after != before || len(w.typed) > 0 || len(w.shared.Buffers()) > 0 {
		t.Fatalf("typed %v, copied %v, and the state went from\n%s\nto\n%s", w.typed, w.shared.Buffers(), before, after)
	}
}

func TestCopyModeSearchesCopiesAndPastes(t *testing.T) {
	for editor, keys := range map[string]string{"vi": "?needle\rv2ey", "emacs": "\x12needle\r\x00\x1bf\x1bf\x1bw"} {
		w := newWorld(t, "api")
		u := w.attach(t, 80, 24, "EDITOR="+editor)
		w.print(1, "a needle here, far up\n"+strings.Repeat("hay\n", 100))
		u.send(prefix + "[")
		w.print(1, "later")
		u.seesNo("later")
		u.send(keys + prefix + "]")
		u.reached(1, "needle here")
		if u.sees("later"); u.clipboard != "needle here" {
			t.Fatalf("%s copied %q", editor, u.clipboard)
		}
	}
}

func TestMouse(t *testing.T) {
	w := newWorld(t, "api", "web")
	u := w.attach(t, 80, 24)
	w.print(1, "first\n"+strings.Repeat("two words\n", 21))
	w.print(2, "\x1b[?1002h\x1b[?1006h")

	u.send(mouseAt(64, 5, 5, "M"))
	u.sees("first")
	u.send(mouseAt(65, 5, 5, "M") + "x")
	u.reached(1, "x")

	u.send(drag(image.Pt(5, 2), image.Pt(3, 3)))
	dragged := u.clipboard
	click := mouseAt(0, 7, 4, "M") + mouseAt(0, 7, 4, "m")
	if u.send(click + click); dragged != "words\ntwo" || u.clipboard != "words" {
		t.Fatalf("dragging copied %q, and two clicks %q", dragged, u.clipboard)
	}

	u.send(drag(image.Pt(43, 4), image.Pt(10, 4)) + "y")
	u.reached(2, mouseAt(0, 2, 2, "M")+mouseAt(32, 0, 2, "M")+mouseAt(0, 0, 2, "m")+"y")
	u.send(drag(image.Pt(40, 9), image.Pt(30, 12)))
	u.sized(1, 28, 20)

	u.send(prefix + "c" + mouseAt(0, 11, 0, "M"))
	u.sees("1:web*")
}

func TestAPaneWritesTheClipboardOnlyAsTheUserAllows(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 80, 24)
	holds := func(want, offered string, keys string, after time.Duration) {
		t.Helper()
		u.apply(view.PaneEventsMsg{{Pane: 1, Event: term.Event{Kind: term.Clipboard, Text: offered}}})
		u.wait(after)
		if u.send(keys); u.clipboard != want {
			t.Fatalf("the clipboard has %q, want %q", u.clipboard, want)
		}
	}
	holds("", "one", "y\r", time.Second)
	u.sees("api wants to copy 3 characters")
	holds("", "swapped", prefix+"y", 0)
	holds("two", "two", prefix+"y", time.Second)
	w.state.User.Clipboard = config.ClipboardDeny
	u.wait(0)
	holds("two", "three", prefix+"y", time.Second)
	w.state.User.Clipboard = config.ClipboardAllow
	u.wait(0)
	holds("four", "four", "", 0)
}

func TestNextWaitingFindsAPaneThatRang(t *testing.T) {
	u := newWorld(t, "api", "web", "docs").attach(t, 80, 24)
	bell := events.PaneEvent{Pane: 3, Event: term.Event{Kind: term.Bell}}
	u.apply(view.PaneEventsMsg{bell, bell})
	u.sees("1 needs you")
	u.send(prefix + "ax")
	u.reached(3, "x")
	if u.seesNo("needs you"); u.bells != 1 {
		t.Fatalf("%d bells", u.bells)
	}
}

func TestPaletteTakesTmuxCommands(t *testing.T) {
	u := newWorld(t, "api").attach(t, 80, 24)
	u.send(prefix + ":split-window -h\r" + prefix + ":rnmwin\rreview\r")
	u.sized(2, 38, 20)
	u.sees("1:review*")
}

func TestEmptyDeckOpensAProject(t *testing.T) {
	for keys, dir := range map[string]string{"": "/home/me/api", "we": "/home/me/web", "~/a b": "/home/me/a b", "../new/": "/home/me/new"} {
		u := newWorld(t).attach(t, 80, 24)
		u.send(keys + "\r")
		u.caused("open " + dir)
	}
}

func TestRebindingAppliesOnSave(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 120, 40)
	w.state.User.Keys = map[string]string{"prefix": "ctrl+a", "split-right": "x root:M-s", "zoom": "none", "spilt-down": "-"}
	u.wait(0)
	u.sees("keys.spilt-down: there is no such action", "The nearest is split-down", "^a ? keys")
	u.send(prefix + "\x01x" + "\x1bs" + "\x01%" + "\x01z")
	u.caused("pane in api", "pane in api")
	u.reached(1, prefix)
	u.sees("^a z does nothing")
	u.send("\x01?")
	u.sees("x root:M-s", ":kill-pane")
	w.state.User.Keys = nil
	u.wait(0)
	u.seesNo("no such action")
}

func TestBadKeysNameTheirCause(t *testing.T) {
	actions := newWorld(t).attach(t, 80, 24).model.actions()
	for want, user := range map[string]map[string]string{
		`keys.prefix: "Ctrl" is not a key`:       {"prefix": "Ctrl"},
		"keys.zoom: k is also the key of detach": {"detach": "k", "zoom": "k"},
		"keys.zoom: C-b is the prefix":           {"zoom": "^B"},
		"keys.panel-once: this action has no":    {"panel-once": "root:o"},
		`keys.copy-keys: "ed" is neither`:        {"copy-keys": "ed"},
	} {
		if k, err := keys.NewMap(actions, user, ""); err == nil || !strings.Contains(err.Error(), want) || k.Label("help") != "^b ?" {
			t.Errorf("%v: got %v, want %q", user, err, want)
		}
	}
}

func TestEveryActionIsSoundAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/keys.md")
	if err != nil {
		t.Fatal(err)
	}
	var seen []string
	for _, a := range newWorld(t).attach(t, 80, 24).model.actions() {
		taken := []string{a.Name}
		for key := range strings.FieldsSeq(a.Keys) {
			taken = append(taken, fmt.Sprint(a.Scope, key))
		}
		for key := range strings.FieldsSeq(a.Keys + " " + a.Emacs) {
			if name, _ := keys.Parse(key); name != key {
				t.Errorf("%s: %q is spelt %q", a.Name, key, name)
			}
		}
		if slices.ContainsFunc(taken, func(s string) bool { return slices.Contains(seen, s) }) {
			t.Errorf("%s repeats a name or a key", a.Name)
		}
		seen = append(seen, taken...)
		if !strings.HasPrefix(a.Name, "window-") && !strings.Contains(string(manual), "`"+a.Name+"`") {
			t.Errorf("docs/keys.md lacks %s", a.Name)
		}
	}
}
