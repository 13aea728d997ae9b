package git

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A Person is the author or the committer of a commit. git fills in what is empty.
type Person struct{ Name, Email, Date string }

// A Commit is one that was read, or is to be written.
type Commit struct {
	ID, Tree          string
	Parents           []string
	Author, Committer Person
	Message           string
}

// Log returns the commits that the revisions span, parents first. Revisions that are
// missing count for nothing.
func (g Runner) Log(ctx context.Context, revisions ...string) (commits []Commit, err error) {
	const fields = 10
	records, err := g.Records(ctx, nil, slices.Concat([]string{"log", "-z", "--reverse", "--topo-order", "--ignore-missing", "--date=raw",
		"--no-show-signature", "--no-mailmap", "--encoding=UTF-8", "--format=%H%x00%T%x00%P%x00%an%x00%ae%x00%ad%x00%cn%x00%ce%x00%cd%x00%B"}, revisions, []string{"--"})...)
	if len(records)%fields != 0 {
		return nil, fmt.Errorf("cannot understand git's log in %q", g.Dir)
	}
	for f := range slices.Chunk(records, fields) {
		commits = append(commits, Commit{f[0], f[1], strings.Fields(f[2]), Person{f[3], f[4], f[5]}, Person{f[6], f[7], f[8]}, f[9]})
	}
	return commits, err
}

// Commit writes c and returns its id. With sign it runs the user's signer.
func (g Runner) Commit(ctx context.Context, c Commit, sign bool) (string, error) {
	args := []string{"commit-tree", "--no-gpg-sign", c.Tree}
	if sign {
		args[1] = "--gpg-sign"
	}
	for _, parent := range c.Parents {
		args = append(args, "-p", parent)
	}
	g = g.With(c.Author.env("AUTHOR")...).With(c.Committer.env("COMMITTER")...)
	g.Config = append(slices.Clone(g.Config), "i18n.commitEncoding=UTF-8")
	id, err := g.Run(ctx, strings.NewReader(c.Message), args...)
	if err == nil && len(id) == 0 {
		err = fmt.Errorf("git commit-tree failed in %q", g.Dir)
	}
	return strings.TrimSpace(string(id)), err
}

func (p Person) env(role string) (env []string) {
	if p.Name != "" {
		env = []string{"GIT_" + role + "_NAME=" + p.Name, "GIT_" + role + "_EMAIL=" + p.Email}
	}
	if p.Date != "" {
		env = append(env, "GIT_"+role+"_DATE=@"+p.Date)
	}
	return env
}
