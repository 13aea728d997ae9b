package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/pipe"
)

// A Branch is a sandbox's work as commits in the host's repository.
type Branch struct {
	// Name is empty if there was nothing to bring.
	Name    string `json:"name"`
	Commit  string `json:"commit"`
	Commits int    `json:"commits"` // since the one that the sandbox started from
	// Flagged has the changed files that tools run by themselves.
	Flagged []string `json:"flagged,omitempty"`
}

// packWork prints a commit's id, and a pack with what it has beyond the commit $1.
// It commits what is uncommitted on top, with an index of its own, so that the
// agent's repository looks as it did. If $1 is "tree", it packs no history.
const packWork = `base=$1; shift
index=$(mktemp); trap 'rm -f "$index"' EXIT
cp -p "$(git rev-parse --git-path index)" "$index" 2>/dev/null || rm "$index"
GIT_INDEX_FILE=$index git add --all -- . "$@"
tree=$(GIT_INDEX_FILE=$index git write-tree)
tip=$(git rev-parse --quiet --verify HEAD) && [ "$base" != tree ] || tip=
if [ -z "$tip" ] || [ "$tree" != "$(git rev-parse "$tip^{tree}")" ]; then
	git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||
		export GIT_AUTHOR_NAME=Cohort GIT_AUTHOR_EMAIL=cohort@localhost GIT_COMMITTER_NAME=Cohort GIT_COMMITTER_EMAIL=cohort@localhost
	tip=$(git commit-tree --no-gpg-sign -m "Work from the sandbox that was not committed there" ${tip:+-p "$tip"} "$tree")
fi
echo "$tip"
{ echo "$tip"; ! git cat-file -e "$base^{commit}" 2>/dev/null || echo "^$base"; } | git pack-objects --quiet --revs --stdout`

// ApplyBranch puts the sandbox's commits, and one more for what is uncommitted,
// on the branch cohort/NAME. It touches no file, no index and no other ref.
func (p *Pair) ApplyBranch(ctx context.Context) (branch Branch, err error) {
	err = p.inTurn(ctx, func(ctx context.Context) error {
		top, err := p.repo(ctx, p.Project, ".")
		if err != nil {
			return err
		} else if top.gitDir == "" {
			return fmt.Errorf("%q is not in a git repository, so there is nowhere to put a branch\n`cohort apply %s` brings the files back", p.Project, p.Name)
		}
		base := p.ledger.Head.Commit
		tip, err := p.fetchWork(ctx, top, base)
		if err == nil && top.prefix != "" {
			tip, err = top.graft(ctx, tip, base, "Work from the sandbox "+p.Name)
		}
		if err != nil {
			return err
		}
		if branch, err = top.describeWork(ctx, tip, base); err != nil || branch.Commits == 0 {
			return err
		}
		if branch.Name, err = top.setBranch(ctx, "cohort/"+p.Name, tip, p.ledger.Brought); err != nil {
			return err
		}
		return p.ledger.stand(func(s *standing) { s.Brought = tip })
	})
	return branch, err
}

// fetchWork gives the repository the sandbox's objects, and returns its last commit.
func (p *Pair) fetchWork(ctx context.Context, top *repo, base string) (tip string, err error) {
	exclude, err := parsePatterns(p.Options().Exclude)
	if err != nil {
		return "", err
	}
	args := []string{base}
	if top.prefix != "" { // The sandbox's commits have another root.
		args[0] = "tree"
	}
	for _, glob := range exclude {
		args = append(args, ":(exclude,glob)"+glob, ":(exclude,glob)"+glob+"/**")
	}
	quarantine, err := os.MkdirTemp(p.temp, "")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(quarantine)
	answer, err := os.Create(filepath.Join(quarantine, "answer"))
	if err != nil {
		return "", err
	}
	defer answer.Close()
	received := &pipe.Limit{To: answer, Left: p.limits.pack}
	if err := p.inGuest(ctx, packWork, args, nil, received); received.Overflowed() {
		return "", fmt.Errorf("the commits in %s take more than %s, which is the most that comes back at once\n`cohort apply %[1]s` brings the files back without git", p.Name, size(p.limits.pack))
	} else if err != nil {
		return "", fmt.Errorf("cannot gather the commits in %s: %w\n`cohort apply %[1]s` brings the files back without git", p.Name, err)
	}
	start := make([]byte, 65)
	n, _ := answer.ReadAt(start, 0) // A short answer fails below.
	if tip, _, _ = strings.Cut(string(start[:n]), "\n"); !objectID.MatchString(tip) {
		return "", fmt.Errorf("%s did not name a commit", p.Name)
	}
	// git checks the objects, and that none is missing, before the repository gets any.
	repository := git{dir: top.gitDir, env: []string{"GIT_DIR=" + top.gitDir}} // index-pack goes astray in a subfolder
	trial := git{dir: top.gitDir, env: append(slices.Clone(repository.env),
		"GIT_OBJECT_DIRECTORY="+quarantine, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+strconv.Quote(filepath.Join(top.commonDir, "objects")))}
	if err := os.Mkdir(filepath.Join(quarantine, "pack"), 0o700); err != nil {
		return "", err
	}
	for _, g := range []git{trial, repository} {
		pack := io.NewSectionReader(answer, int64(len(tip)+1), p.limits.pack)
		if _, err := g.run(ctx, pack, "index-pack", "--stdin", "--strict"); err != nil {
			return "", fmt.Errorf("the commits from %s were refused: %w", p.Name, err)
		}
		if kind, err := g.line(ctx, "cat-file", "-t", tip); err != nil || kind != "commit" {
			return "", fmt.Errorf("%s did not send the commit that it named", p.Name)
		}
	}
	return tip, nil
}

// graft commits a tree as the project's folder, on top of base.
func (r *repo) graft(ctx context.Context, commit, base, message string) (string, error) {
	tree, err := r.git.line(ctx, "rev-parse", commit+"^{tree}")
	if err != nil || base == "" {
		return "", errors.Join(err, errors.New("the repository had no commit when the sandbox was made\nCommit, and run `cohort sync` first"))
	}
	if old, _ := r.git.line(ctx, "rev-parse", "--quiet", "--verify", base+":"+r.prefix); old == tree {
		return base, nil
	}
	folders := strings.Split(strings.TrimSuffix(r.prefix, "/"), "/")
	for i, folder := range slices.Backward(folders) {
		siblings, _ := r.git.records(ctx, nil, "ls-tree", "-z", "--full-tree", base+":"+strings.Join(folders[:i], "/")) // None, if it is new.
		siblings = slices.DeleteFunc(siblings, func(record string) bool {
			_, name, _ := strings.Cut(record, "\t")
			return name == folder
		})
		input := strings.Join(append(siblings, "040000 tree "+tree+"\t"+folder), "\x00") + "\x00"
		made, err := r.git.run(ctx, strings.NewReader(input), "mktree", "-z")
		if err != nil {
			return "", err
		}
		tree = string(bytes.TrimSpace(made))
	}
	return r.git.line(ctx, "commit-tree", "--no-gpg-sign", "-m", message, "-p", base, tree)
}

func (r *repo) describeWork(ctx context.Context, tip, base string) (Branch, error) {
	span, list := []string{tip}, []string{"ls-tree", "-r", "-z", "--name-only", "--full-tree", tip}
	if base != "" {
		span, list = append(span, "^"+base), []string{"diff-tree", "-r", "-z", "--name-only", "--no-renames", base, tip}
	}
	count, countErr := r.git.line(ctx, append([]string{"rev-list", "--count"}, span...)...)
	names, listErr := r.git.records(ctx, nil, list...)
	branch := Branch{Commit: tip, Flagged: slices.DeleteFunc(names, func(name string) bool {
		_, protected := protectedPart(name)
		return !protected && flagFor(name) == ""
	})}
	branch.Commits, _ = strconv.Atoi(count)
	return branch, errors.Join(countErr, listErr)
}

// setBranch points name at tip, or name-2 and so on if that would lose a commit
// other than ours, or move a branch that is checked out.
func (r *repo) setBranch(ctx context.Context, name, tip, ours string) (string, error) {
	for n := 1; n <= maxVersions; n++ {
		branch := name
		if n > 1 {
			branch += fmt.Sprint("-", n)
		}
		ref := "refs/heads/" + branch
		found, err := r.git.line(ctx, "for-each-ref", "--format=%(objectname) %(worktreepath)", ref)
		if err != nil {
			return "", err
		}
		old, checkout, _ := strings.Cut(found, " ")
		if old == tip {
			return branch, nil
		}
		if old != "" && old != ours {
			if shared, _ := r.git.line(ctx, "merge-base", old, tip); shared != old {
				continue
			}
		}
		if checkout == "" {
			_, err := r.git.run(ctx, nil, "update-ref", "--no-deref", "--create-reflog", "-m", "cohort apply --branch", ref, tip, old)
			return branch, err
		}
	}
	return "", fmt.Errorf("%s and its next %d names are taken\nDelete the branches that you no longer need", name, maxVersions)
}
