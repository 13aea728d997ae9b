package detect

import (
	"context"
	"slices"
	"strings"
	"time"

	hostgit "cohort/session/workspace/git"
	"cohort/vm/lazy"
)

const gitTimeout = 10 * time.Second

// askGit returns the lines that git prints. There are none where there is no
// git, no repository or no answer.
func askGit(ctx context.Context, dir string, args ...string) []string {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	lines, _ := hostgit.Runner{Dir: dir}.Lines(ctx, nil, args...)
	return lines
}

// gitRemote returns origin, else the first remote, else nothing.
func gitRemote(ctx context.Context, dir string) (name, url string) {
	for _, line := range askGit(ctx, dir, "config", "--local", "--get-regexp", `^remote\..*\.url$`) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if url == "" || name != "origin" && key == "remote.origin.url" {
			name, url = strings.TrimSuffix(strings.TrimPrefix(key, "remote."), ".url"), value
		}
	}
	return name, url
}

var gitHubRemote = lazy.Compile(`(?i)^(?:(?:https|ssh)://)?(?:[^/]*@)?github\.com(?::22|:443)?[:/]([\w-]+/[\w.-]*[\w-])/?$`)

func (d *draft) addRemote(ctx context.Context, dir string) {
	remote, url := gitRemote(ctx, dir)
	found := gitHubRemote().FindStringSubmatch(url)
	if found == nil {
		if url != "" {
			d.note("The git remote is not on github.com. To fetch and push, give its host an [[egress.allow]] and a [[credential]].")
		}
		return
	}
	d.Repository = strings.TrimSuffix(found[1], ".git")
	d.GitHubEnv = d.unusedVariable("GH_TOKEN")
	d.addBranches(ctx, dir, "refs/remotes/"+remote+"/")
	d.note("To fetch %s and push its branches %s, store a GitHub token: gh auth token | cohort secret set github", d.Repository, d.Branches)
}

// oddInPattern finds what a pattern may not take literally. A * in its place
// only makes a deny wider.
var oddInPattern = lazy.Compile(`[^\w./-]`)

// addBranches names the agent's branches. tracking is where the remote's are.
func (d *draft) addBranches(ctx context.Context, dir, tracking string) {
	d.Branches = "cohort/**"
	// Beside a branch "cohort", git can have none under cohort/, and tasks take this form.
	if len(askGit(ctx, dir, "show-ref", "--verify", "refs/heads/cohort"))+len(askGit(ctx, dir, "show-ref", "--verify", tracking+"cohort")) > 0 {
		d.Branches = "cohort-*"
	}
	candidates := askGit(ctx, dir, "symbolic-ref", tracking+"HEAD")
	if len(candidates) == 0 { // Only a clone records the default branch, so it may be any.
		candidates = slices.Concat(askGit(ctx, dir, "symbolic-ref", "HEAD"), askGit(ctx, dir, "for-each-ref", "--format=%(refname)", tracking))
	}
	for _, ref := range candidates {
		branch := strings.TrimPrefix(strings.TrimPrefix(ref, "refs/heads/"), tracking)
		if strings.HasPrefix(branch, strings.TrimRight(d.Branches, "*")) {
			d.DefaultBranches = appendNew(d.DefaultBranches, oddInPattern().ReplaceAllString(branch, "*"))
		}
	}
}
