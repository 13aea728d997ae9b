package files

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// Both ends know what went into a new workspace. So its first scan reads none of
// those files, and tells only of what has changed since.

// filledToken names that state as if a scan had found it.
func filledToken(filled *Listing) string { return "filled " + strconv.Itoa(filled.Len()) }

// InGit reports whether a name is under a .git folder.
func InGit(name string) bool {
	return strings.HasPrefix(name, ".git/") || strings.Contains(name, "/.git/")
}

// A Fill gathers the files that are written to a new workspace, before any program runs there.
type Fill struct {
	files  Listing
	stamps []stamped
}

type stamped struct {
	name  string
	stamp Stamp
}

// Add notes a file that is finished. Its version is Unknown unless it was hashed.
func (f *Fill) Add(e Entry, stamp Stamp) {
	if InGit(e.Name) || !IsName(e.Name) {
		return
	}
	if f.files.Set(e.Name, e.Version); e.Exists() {
		f.stamps = append(f.stamps, stamped{e.Name, stamp})
	}
}

// Filled tells the server what its workspace holds. Still no program may have run.
func (s *Server) Filled(f *Fill) {
	// The file system's own clock says which stamps no later write can have.
	info, err := os.Stat(s.folder.dir)
	if err != nil || os.Chmod(s.folder.dir, info.Mode()&^fs.ModeType) != nil {
		return
	}
	if info, err = os.Stat(s.folder.dir); err == nil {
		s.filledAt(f, StampOf(info).changed)
	}
}

func (s *Server) filledAt(f *Fill, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watcher != nil { // It has told the host of another state.
		return
	}
	s.folder.hashes.known = make(map[uint64]hashed, len(f.stamps))
	for _, file := range f.stamps {
		if file.stamp.changed < now {
			s.folder.hashes.add(file.name, file.stamp, f.files.Get(file.name))
		}
	}
	s.told, s.token = f.files, filledToken(&f.files)
	s.folder.hashes.save(s.HashFile, s.told.Under("."))
}

// Filled tells a new Remote the files that the workspace was filled with. A guest that knows
// nothing of that answers the first Scan in full.
func (r *Remote) Filled(files *Listing) {
	if files.Len() > maxFiles {
		return // Scan is to refuse them.
	}
	for name, version := range files.Under(".") {
		_ = r.list(Entry{name, version}) // The guest leaves out such a name too.
	}
	r.token = filledToken(&r.Files)
}
