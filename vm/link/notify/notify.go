// Package notify reports changes in folders, as fsnotify does. On macOS fsnotify
// keeps every file of a watched folder open, so that a large project would use up
// the daemon's descriptors. There the package looks at the folders again and again.
//
// Each Watcher has one goroutine.
package notify

import (
	"runtime"

	"github.com/fsnotify/fsnotify"
)

// A Watcher follows what some folders hold, but not their subfolders.
type Watcher struct {
	folders
	Events <-chan fsnotify.Event
	// Errors tells that events were lost.
	Errors <-chan error
	// InOrder means that no event comes before that of an earlier change.
	InOrder bool
}

// folders has the methods of fsnotify.Watcher.
type folders interface {
	Add(dir string) error
	Remove(dir string) error
	WatchList() []string
	Close() error
}

// Polls says which kind of Watcher New makes. Only tests change it.
var Polls = runtime.GOOS == "darwin"

// New returns a Watcher of nothing yet.
func New() (*Watcher, error) {
	if Polls {
		p := startPoller()
		return &Watcher{folders: p, Events: p.events}, nil
	}
	w, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	return &Watcher{folders: w, Events: w.Events, Errors: w.Errors, InOrder: true}, nil
}
