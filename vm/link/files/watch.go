package files

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"cohort/vm/link/notify"

	"github.com/fsnotify/fsnotify"
)

const (
	// maxDirty is how many changed names are worth telling apart.
	maxDirty = 20_000
	// blindPeriod is how often everything counts as changed while it cannot be watched.
	blindPeriod = 3 * time.Second
	// markerName is the file whose event CatchUp waits for, until an overflow must have lost it.
	markerName = tempPrefix + "marker"
	markerWait = 2 * time.Second
)

// A Watcher gathers the names that change in the folders that it was given.
// When it cannot tell, it says that everything has. One goroutine at a time may
// call its methods.
type Watcher struct {
	// Changed fires when Take may have something new.
	Changed chan struct{}

	dir        string
	system     *notify.Watcher // nil if there is none to be had
	reading    sync.WaitGroup
	watched    Listing
	whyPolling error
	poll       *time.Timer

	mu    sync.Mutex
	dirty map[string]bool // true if the name may stand for another folder now
	// passed is closed once the marker in markerDir has been seen.
	passed    chan struct{}
	markerDir string
}

// Watch returns a watcher of nothing yet, for which all of dir has changed.
func Watch(dir string) *Watcher {
	w := &Watcher{Changed: make(chan struct{}, 1), dir: dir, dirty: map[string]bool{}}
	if w.system, w.whyPolling = notify.New(); w.whyPolling == nil {
		w.reading.Go(w.read)
	}
	w.poll = time.AfterFunc(blindPeriod, func() { w.Mark(".") })
	w.poll.Stop()
	w.Mark(".")
	return w
}

func (w *Watcher) read() {
	for {
		select {
		case event, open := <-w.system.Events:
			if !open {
				return
			}
			if filepath.Base(event.Name) == markerName {
				w.pass(filepath.Dir(event.Name))
			} else if name, err := filepath.Rel(w.dir, event.Name); err == nil && !IsTemp(name) {
				w.mark(name, event.Has(fsnotify.Rename|fsnotify.Remove|fsnotify.Create))
			}
		case _, open := <-w.system.Errors: // The kernel's queue overflowed.
			if !open {
				return
			}
			w.mark(".", true)
		}
	}
}

// CatchUp reports whether Take now has every change that was made before the call.
// Events come in order, so it makes one of its own, under scratch, and waits for that.
func (w *Watcher) CatchUp(ctx context.Context, scratch string) bool {
	dir, err := os.MkdirTemp(scratch, tempPrefix)
	if err != nil {
		return false
	}
	defer os.RemoveAll(dir)
	if w.whyPolling != nil || !w.system.InOrder || w.system.Add(dir) != nil {
		return false
	}
	defer func() { _ = w.system.Remove(dir) }() // It would go with the folder too.
	passed := make(chan struct{})
	w.mu.Lock()
	w.passed, w.markerDir = passed, dir
	w.mu.Unlock()
	if os.WriteFile(filepath.Join(dir, markerName), nil, 0o600) != nil {
		return false
	}
	select {
	case <-passed:
		return true
	case <-time.After(markerWait):
	case <-ctx.Done():
	}
	return false
}

func (w *Watcher) pass(markerDir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if markerDir == w.markerDir {
		close(w.passed)
		w.markerDir = ""
	}
}

// Mark counts a name as changed.
func (w *Watcher) Mark(name string) { w.mark(name, false) }

// MarkReplaced counts all as changed, and each folder as another than the one that is watched.
func (w *Watcher) MarkReplaced() { w.mark(".", true) }

func (w *Watcher) mark(name string, moved bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.dirty) >= maxDirty {
		name, moved = ".", true
	}
	w.dirty[name] = w.dirty[name] || moved
	select {
	case w.Changed <- struct{}{}:
	default:
	}
}

// Add watches what one folder holds. Call it before reading the folder.
func (w *Watcher) Add(dir string) {
	if w.system == nil || w.watched.Get(dir).Exists() {
		return
	}
	switch err := w.system.Add(filepath.Join(w.dir, dir)); {
	case err == nil:
		w.watched.Set(dir, Version{Kind: Plain})
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENAMETOOLONG):
		w.whyPolling = err
		w.poll.Reset(blindPeriod)
	}
}

// WhyPolling says why changes are found by looking now and then, if they are.
func (w *Watcher) WhyPolling() error { return w.whyPolling }

// Take returns what has changed since the last call. All that is under a name
// may have, and the caller must Add the folders there again.
func (w *Watcher) Take() []string {
	w.mu.Lock()
	dirty := w.dirty
	w.dirty = map[string]bool{}
	w.mu.Unlock()
	for name, moved := range dirty {
		if !moved {
			continue
		}
		// A watch follows its folder, and would go on reporting under the old name.
		for dir := range maps.Collect(w.watched.Under(name)) {
			_ = w.system.Remove(filepath.Join(w.dir, dir)) // It has gone with a deleted folder.
			w.watched.Set(dir, Version{})
		}
	}
	if w.whyPolling != nil {
		w.poll.Reset(blindPeriod)
	}
	return slices.Sorted(maps.Keys(dirty))
}

// Close ends the watch.
func (w *Watcher) Close() {
	w.poll.Stop()
	if w.system != nil {
		w.system.Close()
	}
	w.reading.Wait()
}

// CoveringNames returns the fewest names that cover the changed ones. A folder's ignore
// rules bear on all of it.
func CoveringNames(changed []string) []string {
	set := map[string]bool{}
	for _, name := range changed {
		if path.Base(name) == ".gitignore" {
			name = path.Dir(name)
		}
		set[name] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(name string) bool {
		return name != "." && Covered(set, path.Dir(name))
	})
}

// Covered reports whether tops has name, or a folder above it.
func Covered(tops map[string]bool, name string) bool {
	for ; !tops[name]; name = path.Dir(name) {
		if name == "." {
			return false
		}
	}
	return true
}
