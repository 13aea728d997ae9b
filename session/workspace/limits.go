package workspace

import (
	"context"
	"fmt"
	"slices"
)

// limits bound what a guest can put on the host in one step.
type limits struct {
	applied int64 // of files
	pack    int64 // of commits
}

var statedLimits = limits{applied: 4 << 30, pack: 1 << 30}

func (l limits) checkApplied(total int64) error {
	if total <= l.applied {
		return nil
	}
	return fmt.Errorf("the changes take %s or more, and at most %s come back at once\nName some paths, or add what is generated to .gitignore", size(total), size(l.applied))
}

// leastChanged adds up the large files under the paths whose size alone shows that they would come back.
func (p *Pair) leastChanged(ctx context.Context, paths []string) (total int64) {
	// What fails here counts for nothing. The comparison that follows reports it, and the apply counts again.
	exclude, _ := parsePatterns(p.Options().Exclude)
	private := p.privateNames()
	_ = p.guest.LargeFiles(ctx, exclude, func(name string, bytes int64) {
		asked := len(paths) == 0 || slices.ContainsFunc(paths, func(typed string) bool { return within(p.nameOf(typed), name) })
		if !asked || bytes == p.ledger.Get(name).Size || exclude.cover(name) || refusal(name, private) != "" {
			return
		}
		if info, err := p.host.Lstat(name); err != nil || info.Size() != bytes {
			total += bytes
		}
	})
	return total
}
