package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A walk finds the files that git would not ignore. It reads several folders at once.
type walk struct {
	ctx      context.Context
	folder   *Folder
	exclude  []string
	identify func(name string, info fs.FileInfo, open Opener) Version
	before   *Listing // what an earlier walk found

	mu      sync.Mutex
	watcher *Watcher
	waiting []unread
	found   [][]Entry
	changed []Entry // those of found that differ from before
	again   int     // how many of found are listed in before
}

// An unread is a folder, with the rules of the folders above it.
type unread struct {
	dir   string
	above rules
}

// run returns what differs from before at or under the tops, of which none may cover another.
// A folder that cannot be read is listed as Unknown, so that the host can name it.
func (w *walk) run(tops []string) []Entry {
	known := map[string]rules{}
	for _, top := range tops {
		w.start(top, known)
	}
	for len(w.waiting) > 0 {
		level := w.waiting
		w.waiting = nil
		var next atomic.Int64
		var reading sync.WaitGroup
		for range min(len(level), runtime.GOMAXPROCS(0)) {
			reading.Go(func() {
				for i := next.Add(1) - 1; i < int64(len(level)) && w.ctx.Err() == nil; i = next.Add(1) - 1 {
					w.read(level[i])
				}
			})
		}
		reading.Wait()
	}
	return append(w.changed, w.gone(tops)...)
}

// gone returns the absence of each file under the tops that was there before and is not found.
func (w *walk) gone(tops []string) (gone []Entry) {
	if w.before.Len() == 0 || w.again == w.before.Len() && len(tops) == 1 { // Two tops may list one folder.
		return nil
	}
	there := map[string]bool{}
	for _, entries := range w.found {
		for _, e := range entries {
			there[e.Name] = true
		}
	}
	for _, top := range tops {
		for name := range w.before.Under(top) {
			if !there[name] {
				gone = append(gone, Entry{Name: name})
			}
		}
	}
	return gone
}

func (w *walk) start(top string, known map[string]rules) {
	if top == "." {
		w.waiting = append(w.waiting, unread{dir: top})
		return
	}
	for end := range top {
		if top[end] == '/' && w.skips(top[:end], true, w.rulesIn(path.Dir(top[:end]), known)) {
			return
		}
	}
	if info, err := w.folder.Lstat(top); err == nil {
		w.visit(path.Dir(top), []fs.FileInfo{info}, w.rulesIn(path.Dir(top), known), w.folder.Open)
	}
}

func (w *walk) rulesIn(dir string, known map[string]rules) rules {
	all, ok := known[dir]
	if !ok {
		if dir != "." {
			all = w.rulesIn(path.Dir(dir), known)
		}
		all = all.withRulesOf(w.folder, dir)
		known[dir] = all
	}
	return all
}

func (w *walk) read(u unread) {
	w.mu.Lock()
	w.watcher.Add(u.dir)
	w.mu.Unlock()
	folder, err := os.OpenFile(filepath.Join(w.folder.dir, u.dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		if u.dir != "." && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENAMETOOLONG)) {
			w.note([]Entry{{u.dir, Version{Kind: Unknown}}}, nil)
		}
		return
	}
	defer folder.Close()
	infos, _ := folder.Readdir(0) // It stats from the folder, and not by each whole path.
	all := u.above
	if slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return info.Name() == ".gitignore" || info.Name() == ".git" }) {
		all = all.withRulesOf(w.folder, u.dir)
	}
	w.visit(u.dir, infos, all, func(name string) (io.ReadCloser, error) {
		fd, err := unix.Openat(int(folder.Fd()), path.Base(name), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return w.folder.Open(name) // It may be a symlink.
		}
		return os.NewFile(uintptr(fd), name), nil
	})
}

// visit takes what one folder holds.
func (w *walk) visit(dir string, infos []fs.FileInfo, all rules, open Opener) {
	found, prefix := make([]Entry, 0, len(infos)), strings.TrimPrefix(dir+"/", "./")
	var below []unread
	var cut bool
	for _, info := range infos {
		switch name := prefix + info.Name(); {
		case w.ctx.Err() != nil, w.skips(name, info.IsDir(), all):
		case tooLong(name):
			cut = true
		case info.IsDir():
			below = append(below, unread{name, all})
		case KindOf(info.Mode()) != Absent:
			found = append(found, Entry{name, w.identify(name, info, open)})
		}
	}
	if cut {
		found = append(found, Entry{dir, Version{Kind: Unknown}})
	}
	w.note(found, below)
}

func (w *walk) note(found []Entry, below []unread) {
	var changed []Entry
	var again int
	for _, e := range found {
		was := w.before.Get(e.Name)
		if was != e.Version {
			changed = append(changed, e)
		}
		if was.Kind != Absent {
			again++
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.found, w.waiting = append(w.found, found), append(w.waiting, below...)
	w.changed, w.again = append(w.changed, changed...), w.again+again
}

func (w *walk) skips(name string, isDir bool, all rules) bool {
	return path.Base(name) == ".git" || IsTemp(name) ||
		slices.ContainsFunc(w.exclude, func(glob string) bool { return match(glob, name) }) || all.ignore(name, isDir)
}
