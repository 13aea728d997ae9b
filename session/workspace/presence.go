package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A project can be moved, unmounted, or deleted and cloned again. None of that is
// an edit, so none of it may delete a file in the sandbox.

const (
	// longestDeletion is how long deletions wait for others to end.
	longestDeletion = 10 * time.Second
	// manyFreed is how many inodes only a large deletion frees while deletions settle.
	manyFreed = 200
)

var errMissing = errors.New("the project is missing")

// Hollow reports whether a folder is missing, or holds as little as a mount point
// or a clone that has just begun.
func Hollow(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return true
	}
	defer folder.Close()
	names, err := folder.Readdirnames(4)
	return (err == nil || errors.Is(err, io.EOF)) && !slices.ContainsFunc(names, func(name string) bool {
		return name != "lost+found" && name != ".DS_Store" && (name != ".git" || hostfs.Exists(filepath.Join(dir, ".git", "index")))
	})
}

func missing(why error) error {
	return problem.New("%w: %w", errMissing, why).Hint("The sandbox keeps its files, and follows the project again once that is back. `cohort cp` brings them out")
}

// watchRoot has the follower start afresh whenever the project's path leads to another
// folder. It has to look, since no event tells of a mount or of a parent that has moved.
func (p *Pair) watchRoot(watcher *files.Watcher) {
	last := p.follower.root
	for rest(p.ctx, p.sides.limits.rootLook) {
		now, _ := os.Stat(p.Project)
		if p.follower.awaitsProject.Load() || !os.SameFile(last, now) {
			watcher.MarkReplaced()
			if p.Replaced != nil {
				p.Replaced()
			}
		}
		last = now
	}
}

// deleting is a run of passes that have each found more files deleted.
type deleting struct {
	since time.Time
	count int
}

// holdDeletions reports whether the edits must wait, as their deletions may be the
// end of the project and no edit. doubted means that it may be another folder by now.
func (f *follower) holdDeletions(ctx context.Context, edits map[string]files.Version, wasStuck map[string]bool, doubted bool) bool {
	var gone []string
	arrived := map[files.Version]bool{}
	for name, version := range edits {
		if version.Exists() {
			arrived[version] = true
		} else if !wasStuck[name] {
			gone = append(gone, name)
		}
	}
	gone = slices.DeleteFunc(gone, func(name string) bool { return arrived[f.sides.ledger.Get(name)] }) // It has moved.
	agreed := f.sides.ledger.Agreed().Len()
	if f.depleted {
		f.wakeLive() // It waits for this to end.
	}
	f.depleted = doubted && len(gone) > agreed/2 && (len(gone) >= fewDeletions || len(gone) == agreed)
	if f.depleted || len(gone) == 0 || !f.caughtUp {
		f.deleting = deleting{}
		return f.depleted
	}
	// rm -r takes the folder last, and spends most of its time in files that nobody watches.
	if f.deleting.since.IsZero() {
		f.deleting.since = time.Now()
	}
	if f.deleting.count == len(gone) || time.Since(f.deleting.since) > longestDeletion {
		f.deleting = deleting{}
		return false
	}
	before := freeInodes(f.Project)
	rest(ctx, f.sides.limits.deletionsSettle)
	if f.deleting.count = len(gone); freeInodes(f.Project) > before+manyFreed {
		f.deleting.count = 0
	}
	f.watcher.Mark(gone[0])
	return true
}

func freeInodes(dir string) uint64 {
	var disk unix.Statfs_t
	_ = unix.Statfs(dir, &disk) // The next pass finds that the project is missing.
	return disk.Ffree
}
