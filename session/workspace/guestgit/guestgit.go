// Package guestgit runs git in a sandbox's /workspace, and reads what it says. Every
// answer is the guest's claim. A sandbox without git has no commits, and answers so.
//
// The scripts need no more than a POSIX shell. The package holds no state and starts no goroutine.
package guestgit

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"cohort/session/workspace/git"
	"cohort/vm/link"
	"cohort/vm/link/files"
	"cohort/vm/pipe"
)

// maxAnswer bounds what is kept of a script's output.
const maxAnswer = 64 << 20

// Git is the git of one sandbox.
type Git struct {
	Exec func(context.Context, link.Command) (int, error)
}

// A Failure has the last words of a script that ran and failed.
type Failure string

func (f Failure) Error() string { return fmt.Sprintf("%q", string(f)) }

func (g Git) run(ctx context.Context, script string, args []string, in io.Reader, out io.Writer) error {
	var words pipe.Tail // git may warn of every file before it says what is wrong.
	status, err := g.Exec(ctx, link.Command{Argv: append([]string{"sh", "-ec", script, "sh"}, args...), Own: true, Stdin: in, Stdout: out, Stderr: &words})
	if err == nil && status != 0 {
		return Failure(words.Lines(3))
	}
	return err
}

// ask returns a script's output, which is empty in a sandbox that has no git or no shell.
func (g Git) ask(ctx context.Context, script string, args ...string) (string, error) {
	var answer strings.Builder
	err := g.run(ctx, "command -v git >/dev/null || exit 0\n"+script, args, nil, &pipe.Limit{To: &answer, Left: maxAnswer})
	if failure, ok := errors.AsType[Failure](err); ok && strings.HasPrefix(string(failure), `cohort: "sh":`) {
		return "", nil
	}
	return answer.String(), err
}

// existing is a shell function that prints those of its arguments that are commits.
const existing = `existing() { printf '%s\n' "$@" | git cat-file --batch-check='%(objectname) %(objecttype)' | sed -n 's/ commit$//p'; }
`

// A Position is where the sandbox's checkout stands. It is zero without a repository.
type Position struct {
	Branch, Commit string
	// Base is the newest commit that Commit has of the history of the host's commits.
	Base string
	// Known has those of the host's commits that the sandbox has.
	Known []string
}

// A checkout changes its files, then the index, and HEAD last.
const locate = existing + `[ -e .git ] && git rev-parse --git-dir >/dev/null 2>&1 || exit 0
for _ in 1 2 3 4 5 6 7 8 9 10; do [ -n "$(find .git/index.lock -mmin -1 2>/dev/null)" ] || break; sleep 0.1; done
known=$(existing "$@")
git symbolic-ref --quiet HEAD || echo
git rev-parse --quiet --verify 'HEAD^{commit}' || echo
git merge-base HEAD $known 2>/dev/null || echo
echo $known`

// Locate finds the checkout among the commits that the host has sent.
func (g Git) Locate(ctx context.Context, hosts []string) (at Position, err error) {
	answer, err := g.ask(ctx, locate, hosts...)
	if lines := strings.SplitN(answer, "\n", 4); len(lines) == 4 {
		at.Branch = lines[0]
		if git.IsID(lines[1]) {
			at.Commit = lines[1]
		}
		if git.IsID(lines[2]) {
			at.Base = lines[2]
		}
		at.Known = slices.DeleteFunc(slices.Clone(hosts), func(id string) bool { return !strings.Contains(lines[3], id) })
	}
	return at, err
}

// Forced returns the files that git tracks although it ignores them.
func (g Git) Forced(ctx context.Context) (map[string]bool, error) {
	return g.askNames(ctx, `[ ! -e .git ] || git ls-files -z --cached --ignored --exclude-standard 2>/dev/null || :`)
}

// fetched is a shell function that prints rev-list's options for what came from a
// remote. A remote's branch to which the sandbox has pushed holds its own commits.
const fetched = `fetched() {
	(cd .git/logs/refs/remotes 2>/dev/null && grep -rl 'update by push' . | sed 's,^\./,--exclude=,') || :
	echo --remotes
}
`

// Recorded returns the files that are staged, or changed by a commit or a stash that the host's commits lack.
func (g Git) Recorded(ctx context.Context, hosts []string) (map[string]bool, error) {
	return g.askNames(ctx, existing+fetched+`[ -e .git ] || exit 0
git diff-index --cached -z --name-only HEAD
git rev-list --all $(git rev-list -g refs/stash -- 2>/dev/null) --not $(existing "$@") $(fetched) |
	git diff-tree --stdin --root -r -m -z --name-only --no-commit-id`, hosts...)
}

// askNames is for a script that prints names, with a NUL after each.
func (g Git) askNames(ctx context.Context, script string, args ...string) (map[string]bool, error) {
	answer, err := g.ask(ctx, script, args...)
	names := map[string]bool{}
	for name := range strings.SplitSeq(answer, "\x00") {
		if files.IsName(name) {
			names[name] = true
		}
	}
	return names, err
}

// Ignore adds a rule to the sandbox's own ignore rules, which its scan reads with or without git.
func (g Git) Ignore(ctx context.Context, rule string) error {
	return g.run(ctx, `mkdir -p .git/info; printf '\n%s\n' "$1" >>.git/info/exclude`, []string{rule}, nil, nil)
}

// Pack writes a pack of what tip has beyond the other commits.
func (g Git) Pack(ctx context.Context, to io.Writer, tip string, beyond []string) error {
	revisions := strings.Join(append(git.Not(beyond...), tip), "\n") + "\n"
	return g.run(ctx, `git pack-objects --quiet --revs --stdout`, nil, strings.NewReader(revisions), to)
}

// Unfetched returns the commits of tip that the other commits lack, and that did not come from a remote.
func (g Git) Unfetched(ctx context.Context, tip string, beyond []string) ([]string, error) {
	answer, err := g.ask(ctx, fetched+`git rev-list "$@" --not $(fetched)`, append(git.Not(beyond...), tip)...)
	return git.IDs(answer), err
}

//go:embed follow.sh
var follow string

// A Move takes the sandbox's git to a commit of the host's.
type Move struct {
	// To is the commit, and Branch the host's branch, if it is on one.
	To, Branch string
	// Checkout is the branch that the checkout is to be on, "HEAD" for none, or empty to leave it.
	Checkout string
	// Settled means that no edit of the user's waits in a conflict. Lines in which a commit of the
	// sandbox's differs from the host's are then out of date, as when it took in a draft of the user's.
	Settled bool
	// Hosts has the commits whose history the sandbox need not keep.
	Hosts []string
}

// Follow reads a pack and makes the move. It changes no file. The sandbox's own commits go
// on top of the host's. It counts those of them whose work the host's has or replaces.
func (g Git) Follow(ctx context.Context, pack io.Reader, m Move) (met int, err error) {
	answer := pipe.Head{Keep: 16}
	err = g.run(ctx, existing+follow, append([]string{m.To, m.Branch, m.Checkout, fmt.Sprint(m.Settled)}, m.Hosts...), pack, &answer)
	_, _ = fmt.Sscan(answer.String(), &met) // It prints nothing for none.
	return met, err
}
