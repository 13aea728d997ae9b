package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a Watcher that reports each read and each event.
type rig struct {
	*testing.T
	*Watcher
	dir    string
	reads  chan string
	events chan Event
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{T: t, dir: t.TempDir(), reads: make(chan string, 1000), events: make(chan Event)}
	var err error
	r.Watcher, err = New(func(path string) ([]byte, error) {
		data, err := os.ReadFile(path)
		r.reads <- string(data)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return data, err
	}, func(e Event) {
		select {
		case r.events <- e:
		case <-t.Context().Done():
		}
	})
	r.check(err)
	t.Cleanup(func() { r.check(r.Close()) })
	return r
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r rig) write(name, text string) {
	r.Helper()
	r.check(os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	r.check(os.WriteFile(r.path(name), []byte(text), 0o600))
}

func receive[T any](r rig, from chan T) (value T) {
	r.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		r.Fatal("the watcher is silent")
	}
	return value
}

// want fails unless the very next event is this one.
func (r rig) want(name, text string) {
	r.Helper()
	if e := receive(r, r.events); e.Path != r.path(name) || string(e.Data) != text || e.Err != nil {
		r.Fatalf("got %s = %q, %v; want %s = %q", e.Path, e.Data, e.Err, name, text)
	}
}

// awaitRead returns once the watcher has found text in a file.
func (r rig) awaitRead(text string) {
	r.Helper()
	for seen := false; !seen; {
		seen = receive(r, r.reads) == text
	}
}

func (r rig) start(name string) {
	r.Helper()
	r.write(name, "first")
	r.Set(r.path(name))
	r.want(name, "first")
	r.awaitRead("first")
}

func TestASaveThatWasReadAndThenUndoneIsReported(t *testing.T) {
	r := newRig(t)
	r.start("f")
	r.write("f", "second")
	data, err := r.Read(r.path("f"))
	if r.check(err); string(data) != "second" {
		t.Fatalf("read %q", data)
	}
	r.write("f", "first")
	for heard := ""; heard != "first"; { // On a slow machine, "second" has time to settle.
		heard = string(receive(r, r.events).Data)
	}
}

func TestEveryWayOfSavingGivesOneEvent(t *testing.T) {
	for name, save := range map[string]func(r rig, text string){
		"in place": func(r rig, text string) { r.write("f", text) },
		"by rename": func(r rig, text string) {
			r.write("f.new", text)
			r.check(os.Rename(r.path("f.new"), r.path("f")))
		},
		"moved away, slowly": func(r rig, text string) {
			r.check(os.Rename(r.path("f"), r.path("f~")))
			r.awaitRead("")
			r.write("f", text)
		},
		"deleted, slowly": func(r rig, text string) {
			r.check(os.Remove(r.path("f")))
			r.awaitRead("")
			r.write("f", text)
		},
		"truncated, slowly": func(r rig, text string) {
			r.write("f", "")
			r.awaitRead("")
			r.write("f", text)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.grace = time.Hour // However long a busy machine makes the save take.
			r.start("f")
			for _, text := range []string{"second", "third"} {
				save(r, text)
				r.want("f", text)
			}
		})
	}
}

func TestTheSameContentIsNoEvent(t *testing.T) {
	r := newRig(t)
	r.start("f")
	r.write("f", "first")
	r.awaitRead("first")
	r.write("f", "second")
	r.want("f", "second")
}

func TestFilesAndFoldersComeAndGo(t *testing.T) {
	r := newRig(t)
	r.Set(r.path("a/b/f"))
	r.want("a/b/f", "")
	r.write("a/b/f", "made")
	r.want("a/b/f", "made")
	r.check(os.RemoveAll(r.path("a")))
	r.want("a/b/f", "")
	r.write("a/b/f", "back")
	r.want("a/b/f", "back")
}

func TestAFolderIsReplaced(t *testing.T) {
	r := newRig(t)
	r.start("a/f")
	r.write("clone/f", "cloned")
	r.check(os.Rename(r.path("a"), r.path("old")))
	r.check(os.Rename(r.path("clone"), r.path("a")))
	r.want("a/f", "cloned")
	r.write("a/f", "edited")
	r.want("a/f", "edited")
}

func TestSymlinksAreFollowed(t *testing.T) {
	r := newRig(t)
	r.write("dotfiles/real", "first")
	r.write("home/other", "")
	r.check(os.Symlink("../dotfiles/real", r.path("home/f")))
	r.check(os.Symlink("home", r.path("alias")))
	r.Set(r.path("alias/f"))
	r.want("alias/f", "first")
	r.write("dotfiles/real", "second")
	r.want("alias/f", "second")
}

func TestTheSetChanges(t *testing.T) {
	r := newRig(t)
	r.start("a/f")
	r.start("b/f")
	r.write("a/f", "unheard")
	r.write("b/f", "heard")
	r.want("b/f", "heard")
	if folders := r.notify.WatchList(); len(folders) != 1 {
		t.Errorf("still watching %q", folders)
	}
}

func TestAnUnreadableFileIsAnEvent(t *testing.T) {
	r := newRig(t)
	r.write("f/inside", "")
	r.Set(r.path("f"))
	if e := receive(r, r.events); e.Err == nil {
		t.Errorf("got %+v", e)
	}
}

func TestASaveIsNotLostWhenTheQueueOverflows(t *testing.T) {
	r := newRig(t)
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	r.check(err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	r.check(err)
	r.write("noise0", "")
	r.write("noise1", "")
	r.start("f")
	r.write("f", "second")
	r.awaitRead("second") // the watcher now waits in its callback
	for i := range queue + 5000 {
		r.check(os.Chmod(r.path(fmt.Sprint("noise", i%2)), 0o600))
	}
	r.write("f", "third")
	r.want("f", "second")
	r.want("f", "third")
}

func TestNoTimerRunsWhileIdle(t *testing.T) {
	r := newRig(t)
	r.start("f")
	r.check(r.Close())
	if r.nextCheck() != nil {
		t.Error("a look is still scheduled")
	}
}
