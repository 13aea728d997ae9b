package session

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cohort/session/agent"
	"cohort/session/agent/task"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/store"
)

func TestStopCancelsAStartThatIsQueued(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("one")
		release := w.hold("suspend")
		suspended := begin(func() error { return w.m.Sandboxes.Suspend(w.Context(), "api") })
		resumed := begin(func() error { return w.m.Sandboxes.Resume(w.Context(), "api") })
		stopped := begin(func() error { return w.m.Sandboxes.Stop(w.Context(), "api") })
		release()
		w.must(suspended())
		w.fails(resumed(), "api was stopped while it started")
		w.must(stopped())
		w.expect("api", sandbox.Stopped)
		w.must(w.m.Sandboxes.Resume(w.Context(), "api")) // A later start goes ahead.
	})
}

func TestAForkOfATaskIsNoTask(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("one")
		_, err := w.m.Sandboxes.Fork(w.Context(), "api", "other", "")
		w.must(err)
		if !w.expect("api", sandbox.Running).Task || w.expect("other", sandbox.Running).Task {
			w.Errorf("the sandboxes are %+v", w.m.State().Sandboxes)
		}
	}, func(record *store.Sandbox) { record.Task = true })
}

func TestEachTaskThatFailsIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(exec.Command("git", "init", "--quiet", w.project).Run())
		profile := filepath.Join(w.home.Config, agent.Folder, "mine.toml")
		w.must(os.MkdirAll(filepath.Dir(profile), 0o700))
		w.must(os.WriteFile(profile, []byte("title = 'Mine'\nprogram = 'mine'\n"), 0o600))
		w.openPane("one")
		var starts atomic.Int32
		w.backend.intercept(func(call string) error {
			if call != "start" {
				return nil
			} else if starts.Add(1) == 1 {
				return errors.New("no memory")
			}
			return errors.New("no room")
		})
		started, err := w.m.Tasks.Start(w.Context(), task.Options{Dir: w.project, Agent: "mine", Backend: "qemu", Count: 3})
		for _, want := range []string{"no memory", "no room", "-1", "-2", "-3"} {
			w.fails(err, want)
		}
		if len(started) > 0 || strings.Count(err.Error(), "\n") != 1 {
			w.Errorf("%v have started, and the error is not one line for each cause: %v", started, err)
		}
		w.expectMachines(1, 1, 1)
	})
}

// The daemon recovers from a panic in a request, so that must leave no lock held.
func TestAPanicLeavesNoLockHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		bug := func() { panic("a bug") }
		for _, request := range []func(){
			func() { w.m.Panes.EditLayout(func(*layout.Layout) { bug() }) },
			func() { w.m.Panes.View(id, func(*term.Screen) { bug() }) },
			func() { w.m.Sandboxes.Where(func(*sandbox.Sandbox) bool { bug(); return false }) },
			func() {
				_ = w.m.Sandboxes.Operate(w.Context(), "api", func(*sandbox.Operation) error { bug(); return nil })
			},
		} {
			func() {
				defer func() { _ = recover() }()
				request()
			}()
		}
		w.must(w.m.Sandboxes.Suspend(w.Context(), "api"))
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
	})
}

func TestEachChangeOfPhaseIsLogged(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	inWorld(t, func(w *world) {
		w.openPane("one")
		w.must(w.m.Sandboxes.Stop(w.Context(), "api"))
		w.must(w.m.Sandboxes.Resume(w.Context(), "api"))
		w.must(w.backend.running()[0].Kill())
		w.expect("api", sandbox.Stopped)
	})
	for _, want := range []string{
		`from=stopped to=launched cause="it was started"`,
		`from=linked to=ready`,
		`from=launched to=stopped cause="it was told to stop"`,
		`from=launched to=stopped cause="its machine ended by itself"`,
	} {
		if !strings.Contains(log.String(), "sandbox=api "+want) {
			t.Errorf("the log lacks %s:\n%s", want, &log)
		}
	}
}
