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
	"sync"

	"cohort/vm/problem"
)

// A Server answers a Remote about the guest's workspace. It keeps what it has
// told the host, and from its first scan on it watches for changes.
type Server struct {
	// MakeRoom, if set, comes before files are written, and its result after.
	MakeRoom func() (done func())
	// HashFile, if set, keeps the files' hashes for the next Server of this workspace.
	HashFile string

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
	w := s.newWalk(ctx, req, &s.told, s.folder.hashes.identify)
	tops, opening := CoveringNames(s.watcher.Take()), sinceLine
	if req.Since == "" || req.Since != s.token {
		s.told, opening, req.Thorough = Listing{}, allLine, true
	}
	if req.Thorough || s.watcher.WhyPolling() != nil {
		tops = []string{"."}
	}
	s.token = ""
	changed := w.run(tops)
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, err := io.WriteString(out, opening); err != nil {
		return err
	}
	for _, e := range changed {
		if s.told.Set(e.Name, e.Version); e.Kind == Absent {
			s.folder.hashes.forget(e.Name)
		}
		if err := writeEntry(out, e); err != nil {
			return err
		}
	}
	s.token = req.Token
	s.folder.hashes.save(s.HashFile, s.told.Under("."))
	return nil
}

// size tells of the large files that a scan would find, with no hash, as it reads none.
func (s *Server) size(ctx context.Context, req request, out io.Writer) error {
	w := s.newWalk(ctx, req, &Listing{}, func(_ string, info fs.FileInfo, _ Opener) Version {
		return Version{Kind: KindOf(info.Mode()), Size: info.Size()}
	})
	for _, e := range w.run([]string{"."}) {
		if e.Size < largeFile {
			continue
		}
		if err := writeEntry(out, e); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Server) newWalk(ctx context.Context, req request, before *Listing, identify func(string, fs.FileInfo, Opener) Version) *walk {
	if s.watcher == nil {
		if s.watcher = Watch(s.folder.dir); s.token == "" {
			s.folder.hashes.load(s.HashFile)
		}
	}
	return &walk{ctx: ctx, folder: s.folder, watcher: s.watcher, exclude: req.Exclude, identify: identify, before: before}
}
