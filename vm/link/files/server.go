package files

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"cohort/vm/problem"
)

// A Server answers a Remote about the guest's workspace. It keeps what it has
// told the host, and from its first scan on it watches for changes.
type Server struct {
	// MakeRoom, if set, comes before files are written, and its result after.
	MakeRoom func() (done func())

	mu      sync.Mutex
	folder  *Folder
	watcher *Watcher
	told    Listing
	token   string // names told
}

// NewServer returns a server of the workspace at dir.
func NewServer(dir string) *Server { return &Server{folder: NewFolder(dir, -1, -1)} }

// Close ends the watch.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watcher != nil {
		s.watcher.Close()
	}
}

// Serve answers one request. The files that it makes belong to uid and gid.
func (s *Server) Serve(ctx context.Context, from io.Reader, to io.Writer, uid, gid int) error {
	in, out := bufio.NewReaderSize(from, bufferSize), bufio.NewWriterSize(to, bufferSize)
	line, err := in.ReadBytes('\n')
	var req request
	if err != nil || json.Unmarshal(line, &req) != nil {
		return errors.New("the request about files is malformed")
	}
	if req.Op == opWait {
		return s.wait(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folder.uid, s.folder.gid = uid, gid
	switch req.Op {
	case opScan:
		err = s.scan(ctx, req, out)
	case opSize:
		err = s.size(ctx, req, out)
	case opLook:
		err = eachEntry(in, func(e Entry) error { return writeEntry(out, Entry{e.Name, s.folder.Look(e.Name)}) })
	case opRead:
		err = s.read(req, in, out)
	case opPut:
		err = s.put(in, out)
	default:
		err = problem.New("this sandbox's guest is too old to %s files", req.Op).Hint("Stop the sandbox and start it again")
	}
	return errors.Join(err, out.Flush())
}

func (s *Server) wait(ctx context.Context) error {
	s.mu.Lock()
	watcher := s.watcher
	s.mu.Unlock()
	if watcher == nil {
		return nil
	}
	select {
	case <-watcher.Changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Server) read(req request, in *bufio.Reader, out io.Writer) error {
	var names []string
	err := eachEntry(in, func(e Entry) error {
		names = append(names, e.Name)
		return send(out, e, s.folder.Open)
	})
	if err == nil && req.Durable {
		return s.folder.Flush(names)
	}
	return err
}

func (s *Server) put(in *bufio.Reader, out io.Writer) error {
	if s.MakeRoom != nil {
		defer s.MakeRoom()()
	}
	var written []string
	var failure error
	err := eachEntry(in, func(old Entry) error {
		e, err := readEntry(in)
		if err != nil {
			return err
		}
		content := io.LimitReader(in, e.Size)
		err = s.folder.Put(e, old.Version, content)
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
		if err == nil {
			written = append(written, e.Name)
		} else if failure == nil && !errors.Is(err, ErrChanged) && !errors.Is(err, ErrInTheWay) {
			failure = fmt.Errorf("cannot write %q in the sandbox: %w", e.Name, err)
		}
		return nil
	})
	// A write that the host believes and the disk forgets would look like the agent's edit.
	if err := s.folder.Flush(written); err != nil {
		return err
	}
	for _, name := range written {
		err = errors.Join(err, writeEntry(out, Entry{Name: name}))
	}
	return errors.Join(err, failure)
}

// scan tells what has changed since the scan that req names, or else everything.
func (s *Server) scan(ctx context.Context, req request, out io.Writer) error {
	if _, err := os.Stat(s.folder.dir); err != nil {
		return err
	}
	w := s.newWalk(ctx, req, s.folder.Identify)
	tops, opening := CoveringNames(s.watcher.Take()), sinceLine
	if req.Since == "" || req.Since != s.token {
		s.told, opening, req.Thorough = Listing{}, allLine, true
	}
	if req.Thorough || s.watcher.WhyPolling() != nil {
		tops = []string{"."}
	}
	s.token = ""
	if req.Thorough {
		w.found = make(map[string]Version, s.told.Len())
	}
	for _, top := range tops {
		for name := range s.told.Under(top) {
			w.found[name] = Version{}
		}
		w.start(top)
	}
	_, err := io.WriteString(out, opening)
	for name, version := range w.found {
		if version.Kind == Absent {
			delete(s.folder.hashes, name)
		}
		if err == nil && ctx.Err() == nil && s.told.Get(name) != version {
			s.told.Set(name, version)
			err = writeEntry(out, Entry{name, version})
		}
	}
	if err = errors.Join(err, ctx.Err()); err == nil {
		s.token = req.Token
	}
	return err
}

// size tells of the large files that a scan would find, with no hash, as it reads none.
func (s *Server) size(ctx context.Context, req request, out io.Writer) error {
	w := s.newWalk(ctx, req, func(_ string, info fs.FileInfo) Version { return Version{Kind: KindOf(info.Mode()), Size: info.Size()} })
	w.start(".")
	for name, version := range w.found {
		if version.Size < largeFile {
			continue
		}
		if err := writeEntry(out, Entry{name, version}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// A walk finds the files that git would not ignore.
type walk struct {
	*Server
	ctx      context.Context
	exclude  []string
	rules    map[string]rules // by folder
	identify func(name string, info fs.FileInfo) Version
	found    map[string]Version
}

func (s *Server) newWalk(ctx context.Context, req request, identify func(string, fs.FileInfo) Version) walk {
	if s.watcher == nil {
		s.watcher = Watch(s.folder.dir)
	}
	return walk{Server: s, ctx: ctx, exclude: req.Exclude, rules: map[string]rules{}, identify: identify, found: map[string]Version{}}
}

func (w walk) start(top string) {
	if top == "." {
		w.enter(top)
		return
	}
	for end := range top {
		if top[end] == '/' && w.skips(top[:end], true) {
			return
		}
	}
	if info, err := w.folder.Lstat(top); err == nil {
		w.visit(top, info)
	}
}

func (w walk) visit(name string, info fs.FileInfo) {
	switch {
	case w.ctx.Err() != nil, w.skips(name, info.IsDir()):
	case tooLong(name):
		w.found[path.Dir(name)] = Version{Kind: Unknown}
	case info.IsDir():
		w.enter(name)
	default:
		w.found[name] = w.identify(name, info)
	}
}

// enter lists a folder that it cannot read as Unknown, so that the host can name it.
func (w walk) enter(dir string) {
	w.watcher.Add(dir)
	folder, err := os.OpenFile(filepath.Join(w.folder.dir, dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		if dir != "." && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENAMETOOLONG)) {
			w.found[dir] = Version{Kind: Unknown}
		}
		return
	}
	infos, _ := folder.Readdir(0) // It stats from the folder, and not by each whole path.
	folder.Close()
	if dir != "." && !slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return info.Name() == ".gitignore" || info.Name() == ".git" }) {
		w.rules[dir] = w.rulesIn(path.Dir(dir))
	}
	prefix := strings.TrimPrefix(dir+"/", "./")
	for _, info := range infos {
		w.visit(prefix+info.Name(), info)
	}
}

func (w walk) skips(name string, isDir bool) bool {
	return path.Base(name) == ".git" || IsTemp(name) ||
		slices.ContainsFunc(w.exclude, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) }) ||
		w.rulesIn(path.Dir(name)).ignore(name, isDir)
}

func (w walk) rulesIn(dir string) rules {
	all, known := w.rules[dir]
	if !known {
		if dir != "." {
			all = w.rulesIn(path.Dir(dir))
		}
		all = all.withRulesOf(w.folder, dir)
		w.rules[dir] = all
	}
	return all
}
