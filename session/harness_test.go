package session

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"cohort/session/home"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is a session on the in-memory back end, in a synctest bubble. It has the
// sandbox "api", which has never run.
type world struct {
	*testing.T
	m       *Manager
	home    home.Home
	project string
	backend *memoryBackend
	host    *memoryHost
}

// inWorld runs a test. Each edit changes the record of "api" before the session opens.
func inWorld(t *testing.T, test func(*world), edits ...func(*store.Sandbox)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			T: t, home: home.Home{Config: t.TempDir(), State: t.TempDir(), Cache: t.TempDir(), Moved: true}, project: t.TempDir(),
			backend: &memoryBackend{machines: map[vm.ID]*memoryDisk{}}, host: &memoryHost{},
		}
		w.must(w.home.Create())
		// A fork does not watch its project. A goroutine that waits for inotify would stop the bubble's clock.
		record := store.Sandbox{Name: "api", Project: w.project, Backend: "qemu", Authority: "first", Forked: true}
		for _, edit := range edits {
			edit(&record)
		}
		db, err := store.Open(w.home.Database())
		w.must(err)
		w.must(db.Update(func(tx *store.Tx) error { return store.Sandboxes.Put(tx, "api", record) }))
		w.must(db.Close())
		w.open()
		defer func() {
			w.backend.intercept(nil)
			w.must(w.m.Close())
			for _, machine := range w.backend.running() {
				w.must(machine.Kill())
			}
			time.Sleep(time.Minute) // The guests' timers run out.
		}()
		test(w)
	})
}

func onDevbox(record *store.Sandbox) { record.Host = "devbox" }

func (w *world) open() {
	here := vm.Descriptor{Name: "qemu", Tier: vm.TierVM, SavesMemory: true}
	there := here
	there.Host = w.host
	var err error
	w.m, err = Open(w.Context(), w.home, backends.List{
		{Descriptor: vm.Descriptor{Name: "firecracker", Tier: vm.TierMicroVM}, Driver: &unbootable{memoryBackend: w.backend}},
		{Descriptor: here, Driver: w.backend}, {Descriptor: there, Driver: w.backend},
	})
	w.must(err)
}

func (w *world) restartDaemon() {
	w.must(w.m.Close())
	w.open()
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) fails(err error, want string) {
	if w.Helper(); err == nil || !strings.Contains(problem.Text(err), want) {
		w.Fatalf("got the error %v, want one with %q", err, want)
	}
}

// expect checks a sandbox's state once all work has come to rest.
func (w *world) expect(name string, state sandbox.State) Sandbox {
	w.Helper()
	synctest.Wait()
	got, err := w.m.Sandbox(name)
	if w.must(err); got.State != state {
		w.Fatalf("%s is %s, want %s: %+v", name, got.State, state, got)
	}
	return got
}

func (w *world) expectMachines(stored, running, boots int) {
	w.Helper()
	synctest.Wait()
	if s, r, b := w.backend.count(); s != stored || r != running || b != boots {
		w.Fatalf("%d machines are stored, %d run, and %d have booted; want %d, %d and %d", s, r, b, stored, running, boots)
	}
}

func (w *world) expectScreen(id layout.PaneID, want string) {
	w.Helper()
	synctest.Wait()
	got, err := w.m.Panes.Capture(w.Context(), id, true)
	if w.must(err); strings.TrimSpace(got) != want {
		w.Fatalf("pane %d shows %q, want %q", id, got, want)
	}
}

// openPane opens a shell in "api" and types into it at once, which starts the sandbox.
func (w *world) openPane(typed string) layout.PaneID {
	w.Helper()
	id, err := w.m.Panes.NewPane("api", nil, layout.Place{})
	w.must(err)
	w.m.Panes.Send(id, []byte(typed))
	w.expectScreen(id, typed)
	return id
}

// hold blocks the back end's calls of one kind until release is called.
func (w *world) hold(held string) (release func()) {
	gate := make(chan struct{})
	w.backend.intercept(func(call string) error {
		if call == held {
			<-gate
		}
		return nil
	})
	return func() { close(gate) }
}

// fail makes the back end's calls of one kind fail, until the next intercept.
func (w *world) fail(failing string, err error) {
	w.backend.intercept(func(call string) error {
		if call == failing {
			return err
		}
		return nil
	})
}

// begin starts work that may block, lets it go as far as it can, and returns the wait for its result.
func begin(work func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- work() }()
	synctest.Wait()
	return func() error { return <-result }
}
