package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"cohort/session/workspace/git"
)

// fillSubfolder makes the copy a repository of the project alone: the commits
// of the current branch that touched it, with the project as their root. The
// user gave the sandbox one folder, and the whole history would give it all.
func (c *gitCopy) fillSubfolder(ctx context.Context) error {
	branch, commit, err := c.from.head(ctx)
	if err != nil {
		return err
	}
	branch = cmp.Or(branch, "refs/heads/detached")
	if commit != "" {
		if err := c.replay(ctx, commit, branch); err != nil {
			return err
		}
	}
	var index []string
	for _, e := range c.from.index {
		index = append(index, e.String())
	}
	if _, err := c.git.Records(ctx, index, "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	return errors.Join(
		c.write("HEAD", "ref: "+branch+"\n"),
		c.write("info/exclude", c.from.inheritedIgnores()),
		os.RemoveAll(filepath.Join(c.dir, "shallow")), // the new history has its own first commits
	)
}

// export returns a commit as the sandbox has it, and a git that has its objects. That
// is another commit, in a new folder under temp, if the project is a subfolder.
func (r *repo) export(ctx context.Context, temp, commit string) (from git.Runner, id string, err error) {
	if r.prefix == "" {
		return r.git, commit, nil
	}
	c, err := newGitCopy(ctx, r, temp)
	if err != nil {
		return from, "", err
	}
	const branch = "refs/heads/exported"
	if err := errors.Join(c.replay(ctx, commit, branch), os.RemoveAll(filepath.Join(c.dir, "shallow"))); err != nil {
		return from, "", err
	}
	id, err = c.git.Line(ctx, "rev-parse", "--quiet", "--verify", branch)
	return c.git, id, err
}

// replay writes to branch the history of the project's folder up to tip.
func (c *gitCopy) replay(ctx context.Context, tip, branch string) error {
	folder := strings.TrimSuffix(c.from.prefix, "/")
	commits, err := c.git.Records(ctx, nil, "log", "-z", "--reverse", "--topo-order", "--parents", "--date=raw",
		"--format=%H %P%nauthor %an <%ae> %ad%ncommitter %cn <%ce> %cd%n%B", tip, "--", ":(literal)"+folder)
	if err != nil {
		return err
	}
	var queries bytes.Buffer
	for _, commit := range commits {
		id, _, _ := strings.Cut(commit, " ")
		fmt.Fprintf(&queries, "%s:%s\n", id, folder)
	}
	answers, err := c.git.Run(ctx, &queries, "cat-file", "--batch-check=%(objecttype) %(objectname)")
	if err != nil {
		return err
	}
	trees := strings.Split(string(answers), "\n")

	var stream bytes.Buffer
	marks := map[string]int{}
	for i, commit := range commits {
		lines := strings.SplitN(commit, "\n", 4)
		ids, author, committer, message := strings.Fields(lines[0]), lines[1], lines[2], lines[3]
		marks[ids[0]] = i + 1
		fmt.Fprintf(&stream, "reset %s\ncommit %[1]s\nmark :%d\n%s\n%s\ndata %d\n%s\n", branch, i+1, author, committer, len(message), message)
		verb := "from"
		for _, parent := range ids[1:] {
			fmt.Fprintf(&stream, "%s :%d\n", verb, marks[parent])
			verb = "merge"
		}
		stream.WriteString("deleteall\n")
		if tree, ok := strings.CutPrefix(trees[i], "tree "); ok { // else the commit removed the folder
			fmt.Fprintf(&stream, "M 040000 %s \"\"\n", tree)
		}
	}
	_, err = c.git.Run(ctx, &stream, "fast-import", "--quiet", "--date-format=raw-permissive")
	return err
}

// inheritedIgnores returns the ignore rules of the folders above the project,
// respelled from the project's root.
func (r *repo) inheritedIgnores() string {
	var rules strings.Builder
	add := func(text []byte, below string) {
		for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
			if rule, ok := rebaseRule(strings.TrimRight(line, "\r\n"), below); ok {
				fmt.Fprintln(&rules, rule)
			}
		}
	}
	add([]byte(r.ignoreRules()), r.prefix)
	for below := r.prefix; below != ""; _, below, _ = strings.Cut(below, "/") {
		text, _ := readState(filepath.Join(r.git.Dir, strings.Repeat("../", strings.Count(below, "/"))), ".gitignore")
		add(text, below)
	}
	return rules.String()
}

// rebaseRule respells an ignore rule for the subfolder below, if it applies there.
func rebaseRule(rule, below string) (string, bool) {
	pattern := strings.TrimPrefix(rule, "!")
	negation := strings.TrimSuffix(rule, pattern)
	if pattern == "" || rule[0] == '#' {
		return "", false
	}
	if !strings.Contains(strings.TrimSuffix(pattern, "/"), "/") {
		return rule, true // it applies at any depth
	}
	pattern = strings.TrimPrefix(pattern, "/")
	for folder := range strings.SplitSeq(strings.TrimSuffix(below, "/"), "/") {
		first, rest, _ := strings.Cut(pattern, "/")
		if first == "**" {
			break
		}
		if matches, _ := filepath.Match(first, folder); !matches || rest == "" {
			return "", false
		}
		pattern = rest
	}
	return negation + "/" + pattern, true
}
