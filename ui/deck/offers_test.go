package deck

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/grid"
	"cohort/ui/deck/notices"
)

const trustTitle = "Trust this cohort.toml?"

func TestTypingNeverAnswersTheTrustDialog(t *testing.T) {
	for _, gap := range []time.Duration{0, 100 * time.Millisecond, time.Second, 4 * time.Second} {
		w := newWorld(t, "api")
		u := w.attach(t, 80, 24)
		u.send("echo ")
		w.state.Trust = []project.TrustRequest{request}
		for _, key := range "yn y" {
			u.wait(gap)
			u.send(string(key))
		}
		u.caused()
		u.reached(1, "echo yn y")
		u.sees("^b T review")
		u.wait(grid.PauseMidLine)
		u.sees(trustTitle)
		u.wait(dialog.ReactionTime)
		u.send("y")
		u.caused("trust /home/me/api d1")
	}
}

func TestTypingThatStartsUnderTheDialogTakesItAway(t *testing.T) {
	for text, after := range map[string]time.Duration{"yarn": dialog.ReactionTime / 2, "python": time.Minute} {
		w := newWorld(t, "api")
		w.state.Trust = []project.TrustRequest{request}
		u := w.attach(t, 80, 24)
		u.wait(after)
		u.send(text)
		u.reached(1, text)
		u.wait(time.Minute)
		u.seesNo(trustTitle)
		u.send(prefix + "Tn")
		u.caused("decline /home/me/api")
	}
}

func TestCommandsTypedIntoAWaitingPaneAcceptNothing(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Sandboxes[0].State, w.state.Sandboxes[0].Untrusted = sandbox.Stopped, true
	w.state.Trust = []project.TrustRequest{request}
	u := w.attach(t, 80, 24)
	u.send("ls\ryarn\rnpm test\r")
	u.caused()
	u.sees(trustTitle)
}

func TestConsentIsForWhatWasRead(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Trust = []project.TrustRequest{request}
	u := w.attach(t, 80, 24)
	u.wait(time.Second)
	edited := project.TrustRequest{Project: request.Project, Digest: "d2"}
	for i := range 25 {
		edited.Changes = append(edited.Changes, config.Change{Kind: config.Widens, Text: fmt.Sprintf("allow host%d.test", i)})
	}
	w.state.Trust = []project.TrustRequest{edited}
	u.wait(0)
	u.send("y")
	u.caused()
	u.send(prefix + "Ty")
	u.caused()
	u.sees("host24.test")
	u.send("y")
	u.caused("trust /home/me/api d2")
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func (w *world) reloadUser(t *testing.T) {
	t.Helper()
	var err error
	if w.state.User, err = config.LoadUser(w.dir); err != nil {
		t.Fatal(err)
	}
}

func TestTmuxPrefixIsOfferedOnce(t *testing.T) {
	for answer, want := range map[string]string{"y": "^a ? keys", "n": "^b ? keys"} {
		home, w := t.TempDir(), newWorld(t, "api")
		write(t, filepath.Join(home, ".tmux.conf"), "set -g prefix C-a\n")
		u := w.attach(t, 80, 24, "HOME="+home)
		u.wait(time.Second)
		u.send(answer)
		w.reloadUser(t)
		again := w.attach(t, 80, 24, "HOME="+home)
		again.seesNo("tmux")
		again.sees(want)
	}
}

func TestThemePickerPreviewsAndSaves(t *testing.T) {
	w := newWorld(t, "api")
	write(t, filepath.Join(w.dir, "themes", "mine.toml"), "[colors]\naccent = 5")
	u := w.attach(t, 80, 24)
	var shown []string
	for _, keys := range []string{prefix + "Cmine", esc, prefix + "Cember\r"} {
		u.send(keys)
		shown = append(shown, u.ui.Look.Theme.Name)
	}
	w.reloadUser(t)
	if got := strings.Join(append(shown, w.state.User.Theme), " "); got != "mine dark ember ember" {
		t.Fatal(got)
	}
}

func TestProblemsStayUntilReadAndNotesGo(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Notices = []events.Notice{{ID: 1, Text: "cohort.toml:3: unknown key", Problem: true}, {ID: 2, Text: "a note"}}
	u := w.attach(t, 80, 24)
	u.sees("cohort.toml:3", "a note")
	u.wait(notices.ProblemTime)
	u.seesNo("cohort.toml:3")
	u.sees("1 problem")
	if len(w.state.Notices) != 1 {
		t.Fatalf("notices: %v", w.state.Notices)
	}
	u.send(prefix + "~")
	u.wait(0)
	u.sees("cohort.toml:3")
	u.seesNo("1 problem")
}

func TestTmuxPrefixIsOfferedBeforeTheAgent(t *testing.T) {
	home, w := t.TempDir(), newWorld(t, "api")
	write(t, filepath.Join(home, ".tmux.conf"), "set -g prefix C-a\n")
	w.state.FirstRun = true
	u := w.attach(t, 80, 24, "HOME="+home)
	u.wait(time.Second)
	u.sees("Use your tmux prefix?")
	u.send("n")
	u.sees("Which agent?")
}
