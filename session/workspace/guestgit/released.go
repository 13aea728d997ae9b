package guestgit

import (
	"context"
	"strconv"
	"strings"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// Version 1 kept the agent's turns in a repository in the guest. A turn is a commit of the
// files after it, whose parent has those before, under refs/done or refs/undone and its number.
const (
	inTurnsRepository = `export GIT_DIR=/var/tmp/cohort-turns; [ -d $GIT_DIR ] || exit 0
`
	listTurns = inTurnsRepository + `for turn in $(git for-each-ref --sort=version:refname --format='%(refname)' refs/done refs/undone); do
	echo "$turn"; git diff-tree -r --no-renames "$turn^" "$turn"
done`
	readBlobs = inTurnsRepository + `for turn in $(git for-each-ref --format='%(refname)' refs/done refs/undone); do
	git diff-tree -r --no-renames "$turn^" "$turn"
done | cut -f1 | cut -d' ' -f3,4 | tr ' ' '\n' | sort -u | git cat-file --batch`
)

// A StoredTurn is one that version 1 kept.
type StoredTurn struct {
	Undone bool
	Files  map[string]git.Difference
}

// StoredTurns returns those turns, oldest first, and their blobs by id.
func (g Git) StoredTurns(ctx context.Context) (turns []StoredTurn, blobs map[string]string, err error) {
	list, err := g.ask(ctx, listTurns)
	for line := range strings.Lines(list) {
		details, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if strings.HasPrefix(line, "refs/") {
			turns = append(turns, StoredTurn{strings.HasPrefix(line, "refs/undone/"), map[string]git.Difference{}})
		} else if d, ok := git.ParseDifference(details); ok && len(turns) > 0 && files.IsName(unquote(name)) {
			turns[len(turns)-1].Files[unquote(name)] = d
		}
	}
	if err != nil || len(turns) == 0 {
		return nil, nil, err
	}
	rest, err := g.ask(ctx, readBlobs)
	for blobs = map[string]string{}; rest != ""; {
		var header string
		header, rest, _ = strings.Cut(rest, "\n")
		id, length, _ := strings.Cut(header, " blob ")
		if size, err := strconv.Atoi(length); err == nil && size >= 0 && size < len(rest) {
			blobs[id], rest = rest[:size], rest[size+1:]
		}
	}
	return turns, blobs, err
}
