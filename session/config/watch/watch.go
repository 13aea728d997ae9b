// Package watch reports the content of small files each time that a person
// saves them, however their editor goes about it.
//
// One goroutine per Watcher owns all state but the sets of paths. It
// runs the callback, and its timer is set only between an event and its report.
package watch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"cohort/vm/link/notify"
	"cohort/vm/problem"
)

const (
	// debounce is the quiet after which a save counts as finished.
	debounce = 100 * time.Millisecond
	// grace is how long a file must stay empty or missing to be believed.
	// Many editors pass through that state on every save.
	grace = 2 * time.Second
)

// Event is the new content of a file. Use Data or Confirm rather than read the
// file again: by then the next save may be half way.
type Event struct {
	Path string
	Data []byte // empty if the file is empty or missing
	Err  error  // why the file cannot be read or watched

	isLatest func() bool
}

// ErrOutdated means that a file has changed since an Event, and that another will follow.
var ErrOutdated = errors.New("the file has changed again")

// Confirm returns Data and Err if the file still has them, and else ErrOutdated. It is
// for a callback that has had to wait, and only the callback may call it.
func (e Event) Confirm() ([]byte, error) {
	if !e.isLatest() {
		return nil, ErrOutdated
	}
	return e.Data, e.Err
}

// Watcher follows a changing set of files or folders, which need not exist.
type Watcher struct {
	read    func(path string) ([]byte, error)
	changed func(Event)
	grace   time.Duration
	notify  *notify.Watcher
	files   map[string]*file
	done    chan struct{}

	mu     sync.Mutex
	wanted []string
	// mustReport has the paths whose next change must be reported, even if it is none.
	mustReport    map[string]bool
	wake, recheck chan struct{}
}

type file struct {
	names    []string  // the path and, through symlinks, what it stands for
	folders  []string  // watched on its behalf
	due      time.Time // when to look at it; zero if nothing has happened
	wasEmpty bool      // at the last look, with no event since
	reported digest
}

type digest = [sha256.Size]byte

// New starts a Watcher. read returns no data and no error for a missing file.
// changed hears of each file soon after it joins the set, so that no edit is
// lost in between, and then whenever its content differs.
func New(read func(path string) ([]byte, error), changed func(Event)) (*Watcher, error) {
	system, err := notify.New()
	if err != nil {
		return nil, cannotWatch(err)
	}
	w := &Watcher{
		read: read, changed: changed, grace: grace, notify: system,
		files: map[string]*file{}, mustReport: map[string]bool{}, done: make(chan struct{}), wake: make(chan struct{}, 1), recheck: make(chan struct{}, 1),
	}
	go w.run()
	return w, nil
}

// Set replaces the set of files with these clean, absolute paths. It never
// blocks, so the callback may call it.
func (w *Watcher) Set(paths ...string) {
	w.mu.Lock()
	w.wanted = slices.Clone(paths)
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Recheck looks at each file again, in whichever folder its path leads to now.
func (w *Watcher) Recheck() {
	select {
	case w.recheck <- struct{}{}:
	default:
	}
}

// Read reads a file now. The caller may get a save that is undone before it has
// settled, so the file's next save is reported even if it changes nothing.
func (w *Watcher) Read(path string) ([]byte, error) {
	w.mu.Lock()
	if slices.Contains(w.wanted, path) {
		w.mustReport[path] = true
	}
	w.mu.Unlock()
	return w.read(path)
}

// Close stops the Watcher, and waits for a callback that is under way.
func (w *Watcher) Close() error {
	err := w.notify.Close()
	<-w.done
	return err
}

func (w *Watcher) run() {
	defer close(w.done)
	for {
		select {
		case event, open := <-w.notify.Events:
			if !open {
				return
			}
			w.scheduleCheck(event.Name)
		case _, open := <-w.notify.Errors:
			if !open {
				return
			}
			// The queue overflowed, or a read of it failed: anything may have changed.
			w.scheduleCheck("/")
		case <-w.recheck:
			w.scheduleCheck("/")
		case <-w.wake:
			w.adoptWanted()
		case <-w.nextCheck():
			w.checkDue()
		}
	}
}

// nextCheck is nil, and so never ready, while no file is due.
func (w *Watcher) nextCheck() <-chan time.Time {
	var next time.Time
	for _, f := range w.files {
		if !f.due.IsZero() && (next.IsZero() || f.due.Before(next)) {
			next = f.due
		}
	}
	if next.IsZero() {
		return nil
	}
	return time.After(time.Until(next))
}

// scheduleCheck schedules a look at every file that is at or below name, and at the folder that holds name.
func (w *Watcher) scheduleCheck(name string) {
	folder := strings.TrimSuffix(name, "/") + "/"
	parent := filepath.Dir(name)
	concerns := func(path string) bool { return path == name || path == parent || strings.HasPrefix(path, folder) }
	for _, f := range w.files {
		if slices.ContainsFunc(f.names, concerns) {
			f.due, f.wasEmpty = time.Now().Add(debounce), false
		}
	}
}

func (w *Watcher) adoptWanted() {
	w.mu.Lock()
	wanted := w.wanted
	w.mu.Unlock()
	files := make(map[string]*file, len(wanted))
	for _, path := range wanted {
		if files[path] = w.files[path]; files[path] == nil {
			files[path] = &file{due: time.Now()}
		}
	}
	w.files = files
	w.dropUnusedFolders()
}

func (w *Watcher) checkDue() {
	for path, f := range w.files {
		if !f.due.IsZero() && !f.due.After(time.Now()) {
			w.check(path, f)
		}
	}
	w.dropUnusedFolders()
}

func (w *Watcher) check(path string, f *file) {
	f.due = time.Time{}
	w.mu.Lock()
	if w.mustReport[path] {
		f.reported = digest{}
	}
	delete(w.mustReport, path)
	w.mu.Unlock()
	event, sum := w.examine(path, f)
	event.isLatest = func() bool {
		if _, now := w.examine(path, f); now == sum {
			return true
		}
		// It must be reported even if it changes back.
		f.reported, f.due = digest{}, time.Now().Add(debounce)
		return false
	}
	switch {
	case sum == f.reported:
	case event.Err == nil && len(event.Data) == 0 && !f.wasEmpty:
		f.due, f.wasEmpty = time.Now().Add(w.grace), true
	default:
		f.reported = sum
		w.changed(event)
	}
}

func (w *Watcher) examine(path string, f *file) (Event, digest) {
	event := Event{Path: path}
	// Watch first and read second, so that a write falls on one side or the other.
	if event.Err = w.watchFolders(path, f); event.Err == nil {
		event.Data, event.Err = w.read(path)
	}
	return event, sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", problem.Text(event.Err), event.Data))
}

// watchFolders watches the folders in which a change to path would show. A watch on the
// file itself would be lost with the first save by rename.
func (w *Watcher) watchFolders(path string, f *file) error {
	f.names, f.folders = aliases(path), nil
	for _, name := range f.names {
		folder, err := w.watchNearest(filepath.Dir(name))
		if err != nil {
			return cannotWatch(err)
		}
		f.folders = append(f.folders, folder)
	}
	// What read makes of a folder may depend on its entries.
	last := f.names[len(f.names)-1]
	if info, err := os.Lstat(last); err == nil && info.IsDir() && w.notify.Add(last) == nil {
		f.folders = append(f.folders, last)
	}
	return nil
}

// watchNearest watches folder or, while that is missing, its nearest ancestor.
func (w *Watcher) watchNearest(folder string) (string, error) {
	missing := func(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }
	err := w.notify.Add(folder)
	if !missing(err) || folder == "/" {
		return folder, err
	}
	ancestor, err := w.watchNearest(filepath.Dir(folder))
	// The folder may have been made before its parent was watched.
	if err == nil && w.notify.Add(folder) == nil {
		return folder, nil
	}
	return ancestor, err
}

func (w *Watcher) dropUnusedFolders() {
	used := map[string]bool{}
	for _, f := range w.files {
		for _, folder := range f.folders {
			used[folder] = true
		}
	}
	for _, folder := range w.notify.WatchList() {
		if !used[folder] {
			_ = w.notify.Remove(folder) // it fails only for a folder that is gone
		}
	}
}

func cannotWatch(err error) error {
	return problem.New("cannot watch for changes: %w", err).Hint("Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl")
}
