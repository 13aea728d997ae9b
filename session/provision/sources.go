package provision

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/personal"
)

// sources tells each home folder when a host's file that any of them is made from has been
// saved. They share one watcher, as the kernel allows a user few. It runs while one needs it.
type sources struct {
	mu      sync.Mutex
	watcher *watch.Watcher
	paths   map[events.Signal][]string
	failure error // the watcher's latest
}

// watch replaces the paths that stale is fired for.
func (s *sources) watch(stale events.Signal, paths []string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watcher == nil {
		if s.watcher, err = watch.New(describe, s.changed); err != nil {
			return err
		}
		s.paths, s.failure = map[events.Signal][]string{}, nil
	}
	s.paths[stale] = paths
	s.setPaths()
	return s.failure
}

func (s *sources) forget(stale events.Signal) {
	var idle *watch.Watcher
	s.mu.Lock()
	if delete(s.paths, stale); len(s.paths) == 0 {
		idle, s.watcher = s.watcher, nil
	} else {
		s.setPaths()
	}
	s.mu.Unlock()
	if idle != nil {
		idle.Close() // It waits for changed, which takes the lock.
	}
}

func (s *sources) setPaths() {
	all := slices.Concat(slices.Collect(maps.Values(s.paths))...)
	slices.Sort(all)
	s.watcher.Set(slices.Compact(all)...)
}

func (s *sources) changed(event watch.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Err != nil {
		s.failure = event.Err
	}
	for stale := range s.paths {
		stale.Fire()
	}
}

// describe returns what differs whenever a file's content or a folder's entries do.
func describe(path string) ([]byte, error) {
	file, entries, _, err := new(personal.Reader).Read(path)
	return fmt.Append(file.Content, file.Mode, entries, err), nil
}
