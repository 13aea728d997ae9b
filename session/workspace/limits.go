package workspace

import (
	"context"
	"slices"
	"time"

	"cohort/vm/hostfs"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// limits bound what a guest can put on the host in one step, and how long a missing project takes to show.
type limits struct {
	applied int64 // of files
	pack    int64 // of commits
	// rootLook is the time between looks at the project's path, and deletionsSettle the quiet that ends a run of deletions.
	rootLook, deletionsSettle time.Duration
}

var statedLimits = limits{applied: 4 << 30, pack: 1 << 30, rootLook: 2 * time.Second, deletionsSettle: 250 * time.Millisecond}

func (l limits) checkApplied(entries []files.Entry) error {
	var total int64
	for _, e := range entries {
		total += e.Size
	}
	if total <= l.applied {
		return nil
	}
	return problem.New("the changes take %s or more, and at most %s come back at once", size(total), size(l.applied)).Hint("Name some paths, or add what is generated to .gitignore")
}

// leastChanged returns the large files under the paths whose size alone shows that they would come back.
func (s *sides) leastChanged(ctx context.Context, paths []string) (large []files.Entry) {
	// What fails here counts for nothing. The comparison that follows reports it, and the apply counts again.
	exclude, _ := s.Options().excluded()
	private := s.Options().privateIn(s.Project)
	_ = s.guest.LargeFiles(ctx, exclude, func(name string, bytes int64) {
		asked := len(paths) == 0 || slices.ContainsFunc(paths, func(typed string) bool { return hostfs.Within(s.nameOf(typed), name) })
		if !asked || bytes == s.ledger.Get(name).Size || exclude.cover(name) || refusal(name, private) != "" {
			return
		}
		if info, err := s.host.Lstat(name); err != nil || info.Size() != bytes {
			large = append(large, files.Entry{Name: name, Version: files.Version{Size: bytes}})
		}
	})
	return large
}
