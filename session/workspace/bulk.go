package workspace

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"cohort/vm/lazy"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A change set with more than this is likely to hold something generated.
const (
	bulkFiles = 1000
	bulkBytes = 50_000_000
)

// Bulk describes a change set that is too large to be all handiwork.
type Bulk struct {
	NewFiles int   `json:"new_files"`
	Bytes    int64 `json:"bytes"`
	// Path is the folder or file with most of it. It is the guest's text, and is empty if there is none.
	Path string `json:"path,omitempty"`
}

func (b Bulk) String() string {
	text := fmt.Sprintf("%s %s and %s", humanize.Comma(int64(b.NewFiles)), english.PluralWord(b.NewFiles, "new file", ""), humanize.Bytes(uint64(b.Bytes)))
	if b.Path != "" {
		text += fmt.Sprintf(", mostly in %q", b.Path)
	}
	return text
}

// bulkOf returns nil for changes of an ordinary size. isNew tells whether the user has nothing under a name.
func bulkOf(changes []Change, isNew func(name string) bool) *Bulk {
	var b Bulk
	for _, c := range changes {
		if b.Bytes += c.result.Size; c.Status == Added {
			b.NewFiles++
		}
	}
	if b.NewFiles <= bulkFiles && b.Bytes <= bulkBytes {
		return nil
	}
	// Go down to the heaviest child, until that is new as a whole or has less than its share.
	for dir := ""; ; dir = b.Path + "/" {
		weights, total := map[string]int64{}, int64(0)
		for _, c := range changes {
			if below, ok := strings.CutPrefix(c.Path, dir); ok && c.Status == Added {
				weight := c.result.Size + bulkBytes/bulkFiles
				weights[dir+topLevel(below)] += weight
				total += weight
			}
		}
		if total == 0 {
			return &b
		}
		heaviest := slices.MaxFunc(slices.Sorted(maps.Keys(weights)), func(x, y string) int { return int(weights[x] - weights[y]) })
		if weights[heaviest] < total/8 {
			return &b
		}
		if b.Path = heaviest; isNew(heaviest) {
			return &b
		}
	}
}

// isNew reports whether all that is agreed under a name came from the sandbox.
func (s *sides) isNew(name string) bool {
	for file := range s.ledger.Agreed().Under(name) {
		if s.ledger.UserVersion(file).Kind != files.Absent {
			return false
		}
	}
	return true
}

var specialInRule = lazy.Compile(`[\\*?[ ]`)

// Exclude has the sandbox ignore the new files under a path, so that they are no longer
// among its changes and its git does not commit them. They stay where they are.
func (p *Pair) Exclude(ctx context.Context, typed string) error {
	name := p.sides.nameOf(typed)
	if name == "." || !filepath.IsLocal(name) || !safeName(name) {
		return problem.New("cannot exclude %q", typed).Hint("Name a folder or a file inside the project, from its root")
	}
	return p.exclusively(ctx, func(ctx context.Context) error {
		if err := p.sides.guestGit.Ignore(ctx, "/"+specialInRule().ReplaceAllString(name, `\$0`)); err != nil {
			return fmt.Errorf("cannot exclude %q in %s: %w", name, p.Name, err)
		}
		_, err := p.sides.scan(ctx, true, false) // No watch sees the rule.
		return err
	})
}
