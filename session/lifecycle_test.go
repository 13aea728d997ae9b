package session

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cohort/session/layout"
	"cohort/session/sandbox"
)

func TestSuspendKeepsProgramsAndStopKeepsTheScreen(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		w.must(w.m.Sandboxes.Suspend(w.Context(), "api"))
		w.expect("api", sandbox.Suspended)
		w.m.Panes.Send(id, []byte(" two")) // A key resumes it.
		w.expectScreen(id, "one two")
		w.expectMachines(1, 1, 1)

		w.must(w.m.Sandboxes.Stop(w.Context(), "api"))
		w.expect("api", sandbox.Stopped)
		w.fails(w.m.Panes.SendKeys(w.Context(), id, []string{"x"}), "api is stopped")
		w.fails(w.m.Sandboxes.Suspend(w.Context(), "api"), "nothing to suspend")
		w.must(w.m.Sandboxes.Resume(w.Context(), "api"))
		w.expectScreen(id, "one two\n[restarted]")
		w.expectMachines(1, 1, 2)
	})
}

func TestACrashIsShownAndTheNextStartClearsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("work")
		w.must(w.backend.running()[0].Kill())
		if got := w.expect("api", sandbox.Stopped).Failure; !strings.Contains(got, "its VM has ended") || !strings.Contains(got, "its last line") {
			w.Errorf("the failure is %q", got)
		}
		w.must(w.m.Sandboxes.Resume(w.Context(), "api"))
		if got := w.expect("api", sandbox.Running).Failure; got != "" {
			w.Errorf("the failure %q has stayed", got)
		}
	})
}

func TestAFailedFirstStartLeavesNoMachine(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fail("start", errors.New("no memory"))
		w.fails(w.m.Sandboxes.Resume(w.Context(), "api"), "no memory")
		if got := w.expect("api", sandbox.Stopped).Failure; got != "no memory" {
			w.Errorf("the failure is %q", got)
		}
		w.expectMachines(0, 0, 0)
	})
}

func TestAFailedSuspendLeavesItRunning(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		w.fail("suspend", errors.New("no room"))
		w.fails(w.m.Sandboxes.Suspend(w.Context(), "api"), "which runs on")
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
	})
}

func TestANewDaemonTakesUpWhatRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		w.restartDaemon()
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
		w.must(w.m.Sandboxes.Suspend(w.Context(), "api"))
		w.restartDaemon()
		w.expect("api", sandbox.Suspended)
		w.expectMachines(1, 0, 1)
	})
}

func TestABrokenLinkIsMadeAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		w.backend.running()[0].breakLink(w)
		time.Sleep(time.Minute)
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
		w.expectMachines(1, 1, 1)
	})
}

func TestRestoreAndForkHaveTheirOwnScreens(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		_, err := w.m.Sandboxes.Snapshot(w.Context(), "api", "early")
		w.must(err)
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")
		undo, err := w.m.Sandboxes.Restore(w.Context(), "api", "early")
		w.must(err)
		w.expectScreen(id, "one")
		_, err = w.m.Sandboxes.Fork(w.Context(), "api", "other", undo)
		w.must(err)
		w.m.Panes.Send(id+1, []byte(" three"))
		w.expectScreen(id+1, "one two three")
		w.expectScreen(id, "one")
		w.expectMachines(4, 2, 1)

		w.must(w.m.Sandboxes.Remove(w.Context(), "api"))
		w.expectMachines(1, 1, 1)
		if state := w.m.State(); len(state.Sandboxes) != 1 || len(state.Panes) != 1 || len(state.Layout.Panes()) != 1 {
			w.Errorf("what is left is %+v", state)
		}
	})
}

func TestAFailedCopyChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		_, err := w.m.Sandboxes.Snapshot(w.Context(), "api", "early")
		w.must(err)
		w.fail("copy", errors.New("no room"))
		_, err = w.m.Sandboxes.Restore(w.Context(), "api", "early")
		w.fails(err, "no room")
		_, err = w.m.Sandboxes.Fork(w.Context(), "api", "other", "")
		w.fails(err, "no room")
		_, err = w.m.Sandbox("other")
		w.fails(err, "there is no sandbox")
		w.expectScreen(id, "one")
		w.expectMachines(2, 1, 1)
	})
}

func TestACallerThatLeavesTheQueueChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		release := w.hold("start")
		started := begin(func() error { return w.m.Sandboxes.Resume(w.Context(), "api") })
		ctx, leave := context.WithCancel(w.Context())
		suspended := begin(func() error { return w.m.Sandboxes.Suspend(ctx, "api") })
		leave()
		w.fails(suspended(), "canceled")
		release()
		w.must(started())
		w.expect("api", sandbox.Running)
	})
}

func TestASandboxWaitsForTrustAndThenStarts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(os.WriteFile(filepath.Join(w.project, "cohort.toml"), []byte("[[egress.allow]]\nhost = 'example.com'\n"), 0o600))
		w.fails(w.m.Sandboxes.Resume(w.Context(), "api"), "has not been accepted")
		if got := w.expect("api", sandbox.Stopped); !got.Untrusted || got.Failure != "" {
			w.Errorf("it shows as %+v", got)
		}
		request := w.m.State().Trust[0]
		w.must(w.m.Projects.TrustInDeck(request.Project, request.Digest))
		w.expect("api", sandbox.Running)
	})
}

func TestASandboxOutOfReachIsNeverTakenForStopped(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.openPane("one")
		mend := w.host.cut()
		w.restartDaemon()
		w.expect("api", sandbox.Unreachable)
		w.fails(w.m.Sandboxes.Stop(w.Context(), "api"), "cannot reach")
		mend()
		w.expect("api", sandbox.Running)
		w.m.Panes.Send(id, []byte(" two"))
		w.expectScreen(id, "one two")

		mend = w.host.cut()
		w.must(w.m.Sandboxes.Remove(w.Context(), "api"))
		w.expectMachines(1, 0, 1)
		mend()
		w.expectMachines(0, 0, 1)
	}, onDevbox)
}

// Whatever overlaps, the session agrees with the back end afterwards, and no machine is left over.
func TestRandomOperationsAtOnce(t *testing.T) {
	for seed := range uint64(12) {
		inWorld(t, func(w *world) {
			ctx, random := w.Context(), rand.New(rand.NewPCG(seed, 0))
			operations := []func(name string){
				func(name string) { _ = w.m.Sandboxes.Resume(ctx, name) },
				func(name string) { _ = w.m.Sandboxes.Stop(ctx, name) },
				func(name string) { _ = w.m.Sandboxes.Suspend(ctx, name) },
				func(name string) { _, _ = w.m.Sandboxes.Snapshot(ctx, name, "mark") },
				func(name string) { _, _ = w.m.Sandboxes.Restore(ctx, name, "mark") },
				func(name string) { _, _ = w.m.Sandboxes.Reset(ctx, name) },
				func(name string) { _, _ = w.m.Panes.NewPane(name, nil, layout.Place{}) },
				func(string) { _, _ = w.m.Sandboxes.Fork(ctx, "api", "other", "") },
				func(string) { _ = w.m.Sandboxes.Remove(ctx, "other") },
				func(string) {
					if running := w.backend.running(); len(running) > 0 {
						_ = running[0].Kill()
					}
				},
			}
			w.openPane("one")
			for round := range 6 {
				var all sync.WaitGroup
				for range 4 {
					operation, name := operations[random.IntN(len(operations))], []string{"api", "other"}[random.IntN(2)]
					all.Go(func() { operation(name) })
				}
				all.Wait()
				time.Sleep(5 * time.Minute)
				synctest.Wait()
				shown := len(slices.DeleteFunc(w.m.State().Sandboxes, func(sb Sandbox) bool { return sb.State != sandbox.Running }))
				if running := len(w.backend.running()); running != shown {
					w.Fatalf("seed %d, round %d: %d machines run, but the session has %+v", seed, round, running, w.m.State().Sandboxes)
				}
			}
			for _, sb := range w.m.State().Sandboxes {
				w.must(w.m.Sandboxes.Remove(ctx, sb.Name))
			}
			if stored, _, _ := w.backend.count(); stored != 0 || len(w.m.State().Panes) != 0 {
				w.Errorf("seed %d: %d machines are left, and the panes %v", seed, stored, w.m.State().Panes)
			}
		})
	}
}
