package notify

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

const (
	// A poller rests for restFactor times as long as its last look took, and at least for minRest.
	restFactor = 10
	minRest    = 250 * time.Millisecond
	// clockTick is the longest that a file's change time may stand still.
	clockTick = 20 * time.Millisecond
)

// A poller holds no descriptor but that of the folder which it is reading.
type poller struct {
	events chan fsnotify.Event // closed when it has stopped
	stop   context.CancelFunc

	mu      sync.Mutex
	folders map[string]*listing
}

type listing struct{ entries map[string]entry }

// An entry differs after any change to its file. A folder's content is no part of it.
type entry struct {
	inode         uint64
	mode          uint32
	size, changed int64
	// fresh means that the next write may leave the change time as it is.
	fresh bool
}

func startPoller() *poller {
	ctx, stop := context.WithCancel(context.Background())
	p := &poller{events: make(chan fsnotify.Event), stop: stop, folders: map[string]*listing{}}
	go func() {
		defer close(p.events)
		for rest := minRest; ; {
			select {
			case <-time.After(rest):
			case <-ctx.Done():
				return
			}
			began := time.Now()
			events := p.look(ctx)
			rest = max(minRest, restFactor*time.Since(began))
			for _, event := range events {
				select {
				case p.events <- event:
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	return p
}

// look returns what has changed since the last look. Only it touches a listing once that is added.
func (p *poller) look(ctx context.Context) (events []fsnotify.Event) {
	p.mu.Lock()
	folders := maps.Clone(p.folders)
	p.mu.Unlock()
	for dir, known := range folders {
		if ctx.Err() != nil {
			break
		}
		add := func(op fsnotify.Op, name string) {
			events = append(events, fsnotify.Event{Name: filepath.Join(dir, name), Op: op})
		}
		now, err := list(dir)
		if (err != nil) != (known.entries == nil) { // It has gone, or come back.
			add(fsnotify.Create|fsnotify.Remove, ".")
		}
		for name, e := range now {
			if old, existed := known.entries[name]; !existed || old.inode != e.inode {
				add(fsnotify.Create, name)
			} else if old != e {
				add(fsnotify.Write, name)
			}
		}
		for name := range known.entries {
			if _, exists := now[name]; !exists {
				add(fsnotify.Remove, name)
			}
		}
		known.entries = now
	}
	return events
}

func list(dir string) (map[string]entry, error) {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	fd, now := int(folder.Fd()), time.Now()
	entries := make(map[string]entry, len(names))
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		e := entry{inode: stat.Ino, mode: uint32(stat.Mode)} //nolint:unconvert // It is narrower on macOS.
		if e.mode&unix.S_IFMT != unix.S_IFDIR {
			e.size, e.changed = stat.Size, stat.Ctim.Nano()
			e.fresh = e.changed > now.Add(-clockTick).UnixNano()
		}
		entries[name] = e
	}
	return entries, nil
}

func (p *poller) Add(dir string) error {
	entries, err := list(dir)
	p.mu.Lock()
	defer p.mu.Unlock()
	if dir = filepath.Clean(dir); err == nil && p.folders[dir] == nil {
		p.folders[dir] = &listing{entries}
	}
	return err
}

func (p *poller) Remove(dir string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.folders, filepath.Clean(dir))
	return nil
}

func (p *poller) WatchList() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.folders))
}

func (p *poller) Close() error {
	p.stop()
	for range p.events { //nolint:revive // It waits for the goroutine.
	}
	return nil
}
