package git

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"cohort/vm/lazy"
)

// Overlap says what a merge does with lines that both sides changed.
type Overlap int

// The ways with an overlap.
const (
	Fail Overlap = iota
	TakeOurs
	TakeTheirs
	WriteMarkers
	// TakeRewrites takes theirs where that has replaced every line that base has beyond ours, and else fails.
	TakeRewrites
)

var overlapOptions = map[Overlap][]string{TakeOurs: {"--ours"}, TakeTheirs: {"--theirs"}, TakeRewrites: {"--diff3", "--marker-size=" + strconv.Itoa(markerSize)}}

// markerSize is more than any text has by chance.
const markerSize = 97

// overlapText finds ours, base and theirs between such markers.
var overlapText = lazy.Compile(strings.ReplaceAll(`(?s)<N yours\r?\n(.*?)\|N agreed\r?\n(.*?)=N\r?\n(.*?)>N sandbox\r?\n`, "N", "{"+strconv.Itoa(markerSize)+"}"))

// ErrConflict means that two edits cannot be merged.
var ErrConflict = errors.New("the edits conflict")

// Pick merges what needs no look inside: one side is as it was, or both are alike.
func Pick[T comparable](base, ours, theirs T) (merged T, ok bool) {
	if ours == base {
		return theirs, true
	}
	return ours, theirs == base || theirs == ours
}

// IsText reports whether content has lines to merge.
func IsText(content []byte) bool { return !bytes.Contains(content, []byte{0}) }

// Merge is git's three-way merge of lines, in a new folder under temp. It changes
// no line ending and no encoding.
func Merge(ctx context.Context, temp string, base, ours, theirs []byte, overlap Overlap) ([]byte, error) {
	if !IsText(base) || !IsText(ours) || !IsText(theirs) {
		return nil, ErrConflict
	}
	dir, err := os.MkdirTemp(temp, "merge")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// The names are the labels of the markers.
	for name, content := range map[string][]byte{"yours": ours, "agreed": base, "sandbox": theirs} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	g := Runner{Dir: dir, Env: []string{"GIT_CEILING_DIRECTORIES=" + temp}}
	cmd := g.Command(ctx, append(append([]string{"merge-file", "--stdout"}, overlapOptions[overlap]...), "yours", "agreed", "sandbox")...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	merged, err := cmd.Output()
	const mostConflicts = 127 // The exit status counts them.
	switch conflicts := cmd.ProcessState.ExitCode(); {
	case conflicts < 0 || conflicts > mostConflicts:
		return nil, g.Failure("merge-file", err, stderr.String())
	case conflicts > 0 && overlap == TakeRewrites && onlyRewrites(merged):
		return Merge(ctx, temp, base, ours, theirs, TakeTheirs)
	case conflicts > 0 && overlap != WriteMarkers:
		return nil, ErrConflict
	}
	return merged, nil
}

func onlyRewrites(marked []byte) bool {
	overlaps := overlapText().FindAllSubmatch(marked, -1)
	for _, overlap := range overlaps {
		ours, theirs, replaced := countWords(overlap[1]), countWords(overlap[3]), false
		for line, count := range countWords(overlap[2]) {
			if count > ours[line] && theirs[line] > ours[line] {
				return false
			}
			replaced = replaced || count > ours[line]
		}
		if !replaced {
			return false
		}
	}
	return len(overlaps) > 0
}

// countWords is CountLines without any white space, so that a formatter rewrites nothing.
func countWords(text []byte) map[string]int {
	counts := map[string]int{}
	for line := range bytes.Lines(text) {
		counts[string(bytes.Join(bytes.Fields(line), nil))]++
	}
	return counts
}

// CountLines says how often a text has each line. Line endings do not count, since a checkout may have others than git.
func CountLines(text []byte) map[string]int {
	counts := map[string]int{}
	for line := range bytes.Lines(text) {
		counts[string(bytes.TrimRight(line, "\r\n"))]++
	}
	return counts
}
