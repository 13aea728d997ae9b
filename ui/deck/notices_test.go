package deck

import (
	"fmt"
	"image"
	"slices"
	"testing"
	"time"

	"cohort/session/events"
	"cohort/session/term"
	"cohort/ui/deck/notices"
	"cohort/ui/deck/view"
)

func (w *world) notify(n events.Notice) {
	n.ID = len(w.state.Notices) + 1
	w.state.Notices = append(w.state.Notices, n)
}

func TestNoNoticeTouchesADialogAndNoneIsMissed(t *testing.T) {
	for _, size := range []image.Point{{60, 15}, {80, 24}, {100, 30}, {200, 60}} {
		for _, keys := range []string{"?", ":", "w", "S", "x", ",", "e", "eg\r"} {
			w := busyWorld(t)
			u := w.attach(t, size.X, size.Y)
			u.send(prefix + keys)
			w.notify(events.Notice{Sandbox: "web", Text: "its port has moved"})
			u.wait(0)
			u.sees("its port has moved")
			areas := []image.Rectangle{u.model.panel.Area()}
			for _, d := range u.ui.Dialogs {
				areas = append(areas, u.model.dialogLayer(d).Area)
			}
			for _, toast := range u.model.notices.View() {
				if slices.ContainsFunc(areas, toast.Area.Overlaps) {
					t.Fatalf("after %q a toast is in the way:\n%s", keys, u.screen())
				}
			}
		}
	}

	w := newWorld(t, "api")
	u := w.attach(t, 80, 24)
	u.send(prefix + "?")
	w.notify(events.Notice{Text: "worth the wait"})
	u.wait(0)
	u.wait(time.Hour)
	u.seesNo("worth the wait")
	u.send(esc)
	u.wait(notices.NoteTime - time.Second)
	u.sees("│ worth the wait │")
	u.wait(time.Second)
	u.seesNo("worth the wait")
}

func TestACopyThatADialogHidCannotBeAllowedUnread(t *testing.T) {
	u := newWorld(t, "api").attach(t, 80, 24)
	u.send(prefix + "?")
	u.apply(view.PaneEventsMsg{{Pane: 1, Event: term.Event{Kind: term.Clipboard, Text: "rm -rf ~"}}})
	u.send(prefix)
	u.ui.Now = u.ui.Now.Add(5 * time.Second)
	u.send("y")
	if u.sees("rm -rf ~"); u.clipboard != "" {
		t.Fatal("it was copied unread")
	}
	u.wait(time.Second)
	if u.send(prefix + "y"); u.clipboard != "rm -rf ~" {
		t.Fatalf("the clipboard has %q", u.clipboard)
	}
}

func TestACaveatIsNotCountedAndShowsOnce(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 80, 24)
	w.notify(events.Notice{Sandbox: "api", Text: "Secrets stayed out\nInclude them", Caveat: "secrets"})
	u.wait(0)
	u.sees("Secrets stayed out")
	u.seesNo("^b ~")
	u.wait(notices.ProblemTime)
	u.wait(0)
	u.seesNo("Secrets stayed out")
	w.attach(t, 80, 24).seesNo("Secrets stayed out")
	u.send(prefix + "~")
	u.sees("Include them")
}

func TestOneProblemOfManySandboxesCountsOnce(t *testing.T) {
	w := newWorld(t, "api")
	for i := range 3 {
		w.notify(events.Notice{Sandbox: fmt.Sprint("task-", i), Text: "its start command failed", Problem: true})
	}
	u := w.attach(t, 80, 24)
	u.sees("! 1 problem", "task-2 and 2 more")
	u.send(prefix + "~")
	u.sees("task-0", "task-1", "task-2")
}
