package session

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cohort/session/sandbox"
	"cohort/vm"
)

// evict does to each running machine what a cluster does to its pod.
func (w *world) evict() {
	w.must(w.backend.do("evict", func() error {
		for _, disk := range w.backend.machines {
			if disk.running.runs() {
				disk.saved, disk.evicted, disk.running.cause = disk.running.guest.clone(), true, vm.ErrEvicted
				disk.running.end()
			}
		}
		return nil
	}))
}

func (w *world) expectNotice(want string) {
	w.Helper()
	synctest.Wait()
	if notices := fmt.Sprint(w.m.State().Notices); !strings.Contains(notices, want) {
		w.Fatalf("the notices are %s, want one with %q", notices, want)
	}
}

func TestAnEvictedSandboxComesBack(t *testing.T) {
	for name, evict := range map[string]func(*world){
		"under the daemon's eyes": (*world).evict,
		"while there is no daemon": func(w *world) {
			w.must(w.m.Close())
			w.evict()
			w.open()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				pane := w.openPane("one")
				evict(w)
				if got := w.expect("api", sandbox.Running); got.Failure != "" {
					w.Errorf("it shows the failure %q", got.Failure)
				}
				w.expectNotice("api is starting again with its files")
				w.m.Panes.Send(pane, []byte(" two"))
				w.expectScreen(pane, "one two")
				w.expectMachines(1, 1, 1)
			}, onDevbox)
		})
	}
}

func TestAStopOutlastsAnEviction(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("one")
		release := w.hold("adopt")
		w.evict()
		synctest.Wait()
		stopped := begin(func() error { return w.m.Sandboxes.Stop(w.Context(), "api") })
		release()
		w.must(stopped())
		w.expect("api", sandbox.Stopped)
	}, onDevbox)
}

func TestASandboxComesBackThoughItsNextPodIsEvictedToo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.openPane("one")
		w.fail("start", vm.ErrEvicted)
		w.evict()
		w.expect("api", sandbox.Suspended)
		w.backend.intercept(nil)
		time.Sleep(time.Minute) // on the bubble's clock
		w.expect("api", sandbox.Running)
	}, onDevbox)
}
