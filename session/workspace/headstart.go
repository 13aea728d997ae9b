package workspace

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
)

// A HeadStart is what Pack has learned about both sides. It spares the first Pair
// of the new sandbox a second look at every file.
type HeadStart struct {
	project string
	root    fs.FileInfo
	host    *files.Folder
	watcher *files.Watcher // It has watched each folder since before Pack read it.

	options Options
	repos   map[string]openedRepo
	ledger  *ledger.Ledger
}

// NewHeadStart returns one for Options, and for a Pair that follows the project or not. Close it in any case.
func NewHeadStart(project string, follows bool) *HeadStart {
	h := &HeadStart{project: project, host: files.NewFolder(project, -1, -1)}
	h.root, _ = os.Stat(project) // Pack says what is wrong.
	if follows {
		h.watcher = files.Watch(project)
		h.watcher.Take()
	}
	return h
}

// Close ends the watch, unless a Pair has taken it over.
func (h *HeadStart) Close() {
	if h.watcher != nil {
		h.watcher.Close()
		h.watcher = nil
	}
}

// Adopt gives a Pair that has done nothing yet what a successful Pack has left in h.
func (p *Pair) Adopt(h *HeadStart) {
	if h.project != p.Project {
		return
	}
	s, f := p.sides, p.follower
	s.host, s.ledger, s.repos.opened = h.host, h.ledger, h.repos
	s.guest.Filled(h.ledger.Agreed())
	if !p.Follows || h.watcher == nil {
		return
	}
	f.watcher, f.root, f.caughtUp, h.watcher = h.watcher, h.root, true, nil
	if now := p.Options(); !now.leavesOutLike(h.options) {
		f.watcher.Mark(".")
	}
	// The repository has not been watched, so HEAD may have moved.
	if top, ok := h.repos["."]; ok {
		if gitDir, err := filepath.Rel(p.Project, top.gitDir); err == nil {
			f.watcher.Mark(path.Join(gitDir, "HEAD"))
		}
	}
}

func (o Options) leavesOutLike(other Options) bool {
	return slices.Equal(o.Exclude, other.Exclude) && slices.Equal(o.Include, other.Include)
}
