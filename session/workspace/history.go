package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/session/workspace/git"
)

// A gitCopy is the .git folder that the sandbox gets, while it is being made.
//
// It is made anew and not copied. That gives worktrees, submodules and clones
// with borrowed objects one plain form, and leaves out hooks, reflogs, stashes
// and unreachable objects, where a secret that was once staged would linger.
type gitCopy struct {
	from *repo
	dir  string
	git  git.Runner
	tips []string // commits that no ref names, such as the other side of a merge
}

// A copiedHistory is a repository's finished copy.
type copiedHistory struct {
	dotGit, dir string
	redacted    bool
}

// gatherHistories copies each repository. It changes nothing in the plan.
func (p *plan) gatherHistories(ctx context.Context) (all []copiedHistory, err error) {
	for _, r := range p.repos {
		if r.gitDir == "" {
			continue
		}
		h := copiedHistory{dotGit: path.Join(r.at, ".git")}
		// Only its full name will do: no wider pattern is meant to bring credentials.
		withCredentials := slices.Contains(p.include, path.Join(h.dotGit, "config"))
		if h.dir, h.redacted, err = r.copyTo(ctx, p.temp, withCredentials); err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

// addHistory plans a repository's .git folder.
func (p *plan) addHistory(h copiedHistory) error {
	if h.redacted {
		p.report.note(path.Join(h.dotGit, "config"), Redacted)
	}
	return filepath.Walk(h.dir, func(source string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&fs.ModeSymlink != 0 {
			info, err = os.Stat(source)
		}
		if err != nil {
			return err
		}
		return p.add(entry{name: h.dotGit + strings.TrimPrefix(source, h.dir), info: info, source: source})
	})
}

// copyTo makes the copy in a new folder under temp. redacted reports that
// credentials were left out of its config.
func (r *repo) copyTo(ctx context.Context, temp string, withCredentials bool) (dir string, redacted bool, err error) {
	c, err := newGitCopy(ctx, r, temp)
	if err != nil {
		return "", false, err
	}
	fill := c.fillWhole
	if r.prefix != "" {
		fill = c.fillSubfolder
	}
	if err := fill(ctx); err != nil {
		return "", false, err
	}
	if err := errors.Join(c.forgetSizes(ctx), c.copyLFS(ctx)); err != nil {
		return "", false, err
	}
	// Without this the missing files would look deleted, and a commit would delete them.
	if withheld := r.withheldFiles(); len(withheld) > 0 {
		if _, err := c.git.Records(ctx, withheld, "update-index", "-z", "--skip-worktree", "--stdin"); err != nil {
			return "", false, err
		}
	}
	if err := c.packObjects(ctx, r.settings.partialClone()); err != nil {
		return "", false, err
	}
	// The config comes last, so that no git on the host reads it.
	config, redacted := r.settings.forSandbox(r, withCredentials)
	return c.dir, redacted, c.write("config", config)
}

// newGitCopy makes an empty repository that borrows the objects of r.
func newGitCopy(ctx context.Context, r *repo, temp string) (*gitCopy, error) {
	tree, err := os.MkdirTemp(temp, "")
	if err != nil {
		return nil, err
	}
	c := &gitCopy{from: r, dir: filepath.Join(tree, ".git")}
	c.git = git.Runner{Dir: tree, Env: []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_DEFAULT_REF_FORMAT=files"}}
	c.git.Config = []string{"core.fsync=none"} // The copy is deleted as soon as it has been sent.
	if _, err := c.git.Run(ctx, nil, "init", "--quiet", "--template=", "--object-format="+r.hash); err != nil {
		return nil, err
	}
	return c, errors.Join(
		c.write(alternatesFile, filepath.Join(r.commonDir, "objects")+"\n"),
		c.copyState(r.commonDir, "shallow"),
	)
}

const alternatesFile = "objects/info/alternates"

func (c *gitCopy) write(name, content string) error {
	file := filepath.Join(c.dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, []byte(content), 0o644)
}

// copyState copies the files of a git folder that match the patterns.
func (c *gitCopy) copyState(dir string, patterns ...string) error {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a bad pattern
		for _, name := range names {
			if data, ok := readState(dir, name); ok {
				if err := c.write(name, string(data)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// unfinishedHeads name the commits of a merge, pick, revert or rebase in progress.
var unfinishedHeads = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "MERGE_AUTOSTASH", "rebase-*/autostash"}

// forgetSizes is for the files that go in as the index has them. The index has their
// sizes on the host, by which alone git would take them for modified.
func (c *gitCopy) forgetSizes(ctx context.Context) error {
	var entries []string
	for name := range c.from.fromIndex {
		entries = append(entries, c.from.tracked[name].String())
	}
	if len(entries) == 0 {
		return nil
	}
	_, err := c.git.Records(ctx, entries, "update-index", "-z", "--index-info")
	return err
}

// ignoreRules joins the user's rules for all repositories and those for this one.
func (r *repo) ignoreRules() string {
	own, _ := readState(r.commonDir, "info/exclude")
	return strings.TrimPrefix(string(r.globalIgnores()), "\ufeff") + "\n" + strings.TrimPrefix(string(own), "\ufeff")
}

// fillWhole gives the copy the refs, the index and the unfinished work of a whole repository.
func (c *gitCopy) fillWhole(ctx context.Context) error {
	r := c.from
	err := errors.Join(
		c.copyHead(ctx),
		c.copyRefs(ctx),
		c.write("info/exclude", r.ignoreRules()),
		c.copyState(r.commonDir, "info/attributes"),
		c.copyState(r.gitDir, "index", "sharedindex.*", "info/sparse-checkout", "MERGE_MSG", "MERGE_MODE", "rebase-*/*", "sequencer/*"),
		c.copyState(r.gitDir, unfinishedHeads...),
	)
	if err != nil {
		return err
	}
	for _, pattern := range unfinishedHeads {
		names, _ := fs.Glob(os.DirFS(c.dir), pattern)
		for _, name := range names {
			data, _ := readState(c.dir, name)
			c.tips = append(c.tips, git.IDs(string(data))...)
		}
	}
	if len(r.index) == 0 {
		return nil
	}
	// These parts of an index describe the host's disk.
	_, err = c.git.Run(ctx, nil, "update-index", "--no-split-index", "--no-untracked-cache", "--no-fsmonitor")
	return err
}

func (c *gitCopy) copyRefs(ctx context.Context) error {
	refs, err := c.from.git.Run(ctx, nil, "for-each-ref", "--format=%(objectname) %(refname) %(symref)",
		"refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
	if err != nil {
		return err
	}
	var packed strings.Builder
	for line := range strings.Lines(string(refs)) {
		fields := strings.Split(strings.TrimRight(line, " \n"), " ")
		if len(fields) == 2 {
			fmt.Fprintln(&packed, fields[0], fields[1])
		} else if err := c.write(fields[1], "ref: "+fields[2]+"\n"); err != nil {
			return err
		}
	}
	return c.write("packed-refs", packed.String())
}

func (c *gitCopy) copyHead(ctx context.Context) error {
	branch, commit, err := c.from.head(ctx)
	if err != nil {
		return err
	}
	if branch != "" {
		return c.write("HEAD", "ref: "+branch+"\n")
	}
	// git status reads where HEAD was detached from the reflog.
	return errors.Join(
		c.write("HEAD", commit+"\n"),
		c.write("logs/HEAD", fmt.Sprintf("%s %[1]s Cohort <> %d +0000\tcheckout: moving from HEAD to %[1]s\n", commit, time.Now().Unix())),
	)
}

// head returns HEAD's branch, unless it is detached, and its commit, unless it has none yet.
func (r *repo) head(ctx context.Context) (branch, commit string, err error) {
	if branch, err = r.git.Line(ctx, "symbolic-ref", "--quiet", "HEAD"); err != nil {
		return "", "", err
	}
	commit, err = r.git.Line(ctx, "rev-parse", "--quiet", "--verify", "HEAD")
	return branch, commit, err
}

// packObjects gives the copy its own pack of all that its refs and index reach.
func (c *gitCopy) packObjects(ctx context.Context, partial bool) error {
	list := c.git.Command(ctx, append([]string{"rev-list", "--objects", "--all", "--indexed-objects", "--missing=allow-any", "--ignore-missing"}, c.tips...)...)
	list.Env = append(list.Env, "GIT_NO_REPLACE_OBJECTS=1")
	var stderr bytes.Buffer
	list.Stderr = &stderr
	objects, err := list.StdoutPipe()
	if err != nil {
		return err
	}
	if err := list.Start(); err != nil {
		return err
	}
	// Deltas that exist are reused, and no time goes into finding more.
	base := filepath.Join(c.dir, "objects", "pack", "pack")
	name, packErr := c.git.Run(ctx, objects, "pack-objects", "--quiet", "--non-empty", "--delta-base-offset", "--window=0", base)
	objects.Close()
	if err := list.Wait(); err != nil && packErr == nil {
		return c.from.git.Failure("rev-list", err, stderr.String())
	}
	if packErr != nil {
		return packErr
	}
	// The mark tells git that the remote has what this pack lacks.
	if name = bytes.TrimSpace(name); partial && len(name) > 0 {
		if err := c.write(fmt.Sprintf("objects/pack/pack-%s.promisor", name), ""); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(c.dir, alternatesFile))
}
