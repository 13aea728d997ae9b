package session

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cohort/session/agent"
	"cohort/session/agent/task"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/session/trial"
	"cohort/store"
	"cohort/vm/lease"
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

func TestAStopThatIsAbandonedLeavesItConnected(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		release := w.hold("copy")
		taken := begin(func() error { _, err := w.m.Sandboxes.Snapshot(w.Context(), "api", "early"); return err })
		w.backend.running()[0].breakLink(w)
		time.Sleep(time.Minute) // A new link is queued.
		ctx, leave := context.WithCancel(w.Context())
		stopped := begin(func() error { return w.m.Sandboxes.Stop(ctx, "api") })
		leave()
		w.fails(stopped(), "canceled")
		release()
		w.must(taken())
		synctest.Wait()
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
	})
}

func TestAPanicInAServiceLeavesThePanes(t *testing.T) {
	inWorld(t, func(w *world) {
		services := &w.m.Sandboxes.Parts.Services
		*services = slices.Insert(*services, 1, func(context.Context, *sandbox.Operation) error { panic("a bug") })
		w.fails(w.m.Sandboxes.Resume(w.Context(), "api"), "a bug")
		w.openPane("one")
	})
}

func TestTheLastLineOfAPaneThatClosesIsRecorded(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("$")
		_, err := w.m.Sandboxes.Snapshot(w.Context(), "api", "early")
		w.must(err)
		w.m.Panes.Send(id, []byte("make clean; exit\r"))
		synctest.Wait()
		w.must(w.m.Panes.KillPane(id))
		tape, err := w.m.History.Since(w.Context(), "api", "early")
		if w.must(err); string(tape[len(tape)-1].Input) != "make clean; exit\r" {
			w.Errorf("the recording is %+v", tape)
		}
	})
}

func TestAQuietTrialNeverShowsInThePanel(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("one")
		decoy := trial.DecoyCredential{Credential: lease.Credential{Secret: "decoy", Env: "TOKEN", Hosts: []string{"example.com"}}, Value: "a made-up secret value"}
		fork, err := w.m.Trials.Start(w.Context(), trial.Options{Purpose: "audit", Sandbox: "api", Quiet: true, Overlay: trial.Overlay{Credentials: []trial.DecoyCredential{decoy}}})
		w.must(err)
		_, err = fork.Lease("TOKEN")
		w.must(err)
		shown, onRemove := w.m.State().Leases, &w.m.Sandboxes.Parts.OnRemove
		*onRemove = slices.Insert(*onRemove, 0, func(*sandbox.Sandbox) error {
			shown = append(shown, w.m.State().Leases...)
			return nil
		})
		if w.must(fork.Close()); len(shown) > 0 {
			w.Errorf("the panel has shown %+v", shown)
		}
	})
}
