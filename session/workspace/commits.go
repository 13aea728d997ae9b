package workspace

import (
	"bytes"
	"context"
	"fmt"
	"strings"
)

// takeCommits reads a pack, and moves from the commit $1 to $2 on the branch $3,
// unless that would leave a commit behind. It changes no file.
const takeCommits = `git index-pack --stdin >/dev/null
git update-ref refs/remotes/host/HEAD "$2"
holds() { at=$(git rev-parse --quiet --verify "$1") || return 0; [ "$at" = "$from" ] || git merge-base --is-ancestor "$at" "$to"; }
from=$1 to=$2
holds HEAD && holds "${3:-HEAD}" || { echo "it has commits of its own; the host's are at host/HEAD" >&2; exit 1; }
if [ -n "$3" ]; then git symbolic-ref HEAD "$3"; else git update-ref --no-deref HEAD "$to"; fi
git reset --quiet "$to" --`

// sendCommits moves the sandbox's git to where the host's is, and returns warnings.
func (p *Pair) sendCommits(ctx context.Context, to head) []string {
	top, err := p.repo(ctx, p.Project, ".")
	from := p.ledger.Head
	if err == nil && (top.prefix != "" || to.Commit == "" || from == head{}) {
		return []string{"The files are in, but git in the sandbox stays at its commit\n`cohort reset " + p.Name + "` makes a fresh copy"}
	}
	var pack []byte
	if err == nil {
		span := to.Commit + "\n"
		if from.Commit != "" {
			span += "^" + from.Commit + "\n"
		}
		pack, err = top.git.run(ctx, strings.NewReader(span), "pack-objects", "--quiet", "--revs", "--stdout")
	}
	if err == nil {
		err = p.inGuest(ctx, takeCommits, []string{from.Commit, to.Commit, to.Branch}, bytes.NewReader(pack), nil)
	}
	if err != nil {
		return []string{fmt.Sprintf("The files are in, but git in the sandbox stays at its commit: %v", err)}
	}
	return nil
}
