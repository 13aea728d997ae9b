package git

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An Entry is what a tree has at a path. The zero Entry is nothing.
type Entry struct{ Mode, ID string }

// The modes of an Entry.
const (
	Plain      = "100644"
	Executable = "100755"
	Symlink    = "120000"
	Submodule  = "160000"
)

// Exists reports whether the tree has the path.
func (e Entry) Exists() bool { return e.Mode != "" }

// IsFile reports whether e is a regular file.
func (e Entry) IsFile() bool { return e.Mode == Plain || e.Mode == Executable }

// A Tree has the entries of a commit by their paths, or the changes to make to one.
type Tree map[string]Entry

// Tree lists a commit's files under a folder, by their paths from there. An empty commit has none.
func (g Runner) Tree(ctx context.Context, commit, prefix string) (Tree, error) {
	tree := Tree{}
	if commit == "" {
		return tree, nil
	}
	records, err := g.Records(ctx, nil, "ls-tree", "-r", "-z", "--full-tree", commit, "--", ":(literal)"+cmp.Or(prefix, "."))
	for _, record := range records {
		details, path, _ := strings.Cut(record, "\t")
		fields := strings.Fields(details)
		tree[strings.TrimPrefix(path, prefix)] = Entry{fields[0], fields[2]}
	}
	return tree, err
}

// A Difference is one path in two commits.
type Difference struct{ Before, After Entry }

// Diff returns the paths under a folder that differ between two commits, spelled from
// that folder. Either commit may be empty.
func (g Runner) Diff(ctx context.Context, before, after, prefix string) (map[string]Difference, error) {
	differences := map[string]Difference{}
	if before == "" || after == "" {
		tree, err := g.Tree(ctx, before+after, prefix)
		for path, entry := range tree {
			if differences[path] = (Difference{After: entry}); after == "" {
				differences[path] = Difference{Before: entry}
			}
		}
		return differences, err
	}
	records, err := g.Records(ctx, nil, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", before, after, "--", ":(top,literal)"+prefix)
	for record := range slices.Chunk(records, 2) {
		differences[strings.TrimPrefix(record[1], prefix)], _ = ParseDifference(record[0])
	}
	return differences, err
}

// ParseDifference reads what diff-tree prints before a path.
func ParseDifference(details string) (Difference, bool) {
	fields := strings.Fields(strings.TrimPrefix(details, ":"))
	if len(fields) != 5 {
		return Difference{}, false
	}
	return Difference{entryOf(fields[0], fields[2]), entryOf(fields[1], fields[3])}, true
}

func entryOf(mode, id string) Entry {
	if mode == "000000" {
		return Entry{}
	}
	return Entry{mode, id}
}

// ReadTree makes an index file of a commit, which may be empty, and returns a Runner that uses it.
func (g Runner) ReadTree(ctx context.Context, commit, index string) (Runner, error) {
	g = g.With("GIT_INDEX_FILE=" + index)
	g.Config = append(slices.Clone(g.Config), "core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false")
	_, err := g.Run(ctx, nil, "read-tree", cmp.Or(commit, "--empty"))
	return g, err
}

// EditTree returns the id of a commit's tree with the changes made under a folder.
// It works in an index of its own under temp.
func (g Runner) EditTree(ctx context.Context, temp, commit, prefix string, changes Tree) (string, error) {
	index := filepath.Join(temp, "index")
	defer os.Remove(index)
	g, err := g.ReadTree(ctx, commit, index)
	if err != nil {
		return "", err
	}
	none, err := g.Line(ctx, "hash-object", "--stdin") // An id of the right length.
	if err != nil {
		return "", err
	}
	var removals, additions []string
	for path, e := range changes {
		if e.Exists() {
			additions = append(additions, fmt.Sprintf("%s %s\t%s", e.Mode, e.ID, prefix+path))
		} else {
			removals = append(removals, fmt.Sprintf("0 %s\t%s", none, prefix+path))
		}
	}
	slices.Sort(additions) // so that a folder and a file of one name always end alike
	if _, err := g.Records(ctx, append(removals, additions...), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return g.Line(ctx, "write-tree", "--missing-ok") // A partial clone lacks blobs.
}

// Sources returns, for each of the added files that is a copy of an old one or close to it, the old one's path.
func (g Runner) Sources(ctx context.Context, temp string, old, added Tree) (map[string]string, error) {
	before, err := g.EditTree(ctx, temp, "", "", old)
	if err != nil {
		return nil, err
	}
	after, err := g.EditTree(ctx, temp, "", "", added)
	if err != nil {
		return nil, err
	}
	records, err := g.Records(ctx, nil, "diff-tree", "-r", "-z", "--name-status", "--find-copies", "--diff-filter=RC", before, after)
	sources := map[string]string{}
	for record := range slices.Chunk(records, 3) {
		sources[record[2]] = record[1]
	}
	return sources, err
}
