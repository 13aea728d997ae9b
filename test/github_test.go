package test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/mock/github"
	"cohort/test/rig"
)

// gitHubStory is a clone of acme/app with the cohort.toml that init wrote. The
// rules that lead to the mock allow GitHub whole, as a careless grant would.
type gitHubStory struct {
	*rig.User
	hub *github.Server
}

// TestGitHub takes gh from the PATH, or from $COHORT_TEST_GH.
func TestGitHub(t *testing.T) {
	t.Parallel()
	gh, err := exec.LookPath(cmp.Or(os.Getenv("COHORT_TEST_GH"), "gh"))
	rig.Must(t, err)
	s := gitHubStory{rig.NewUser(t), github.New(t)}
	roots := filepath.Join(s.Dir, "roots.pem")
	s.Write(roots, string(s.hub.PEM()))
	s.Env = append(s.Env, "SSL_CERT_FILE="+roots, "HUB="+s.hub.Dir)
	s.Write(filepath.Join(s.Dir, ".gitconfig"), "[user]\nname = Test User\nemail = test@example.com\n")
	project := s.Project("app", "README.md", "one\n")
	s.Script(project, `git init -q -b main; git add -A; git commit -qm one; git tag v1; git branch release
		git clone -q --bare . "$HUB/acme/app.git"; git clone -q --bare . "$HUB/acme/secret.git"
		git remote add origin "$HUB/acme/app.git"; git fetch -q; git remote set-head origin main
		git remote set-url origin git@github.com:acme/app.git`)
	s.Run("init", project)
	file := filepath.Join(project, "cohort.toml")
	written, err := os.ReadFile(file)
	rig.Must(t, err)
	rig.Contains(t, string(written), "presets = []")
	s.Write(file, strings.Replace(string(written), "presets = []", `presets = ["github"]`, 1)+s.hub.Rules())
	s.Script(project, "git add -A; git commit -qm two")
	rig.Equal(t, "storing the secret", s.Pipe(github.Token, "secret", "set", "github").Status, 0)
	s.Run("up", project, "--backend", "container", "--yes")
	s.Run("cp", gh, "app:/tmp/gh")
	s.Steps(
		rig.Step{Name: "push", Run: s.push},
		rig.Step{Name: "gh", Run: s.gh},
		rig.Step{Name: "gh stays inside", Run: s.ghStaysInside},
		rig.Step{Name: "rest", Run: s.rest},
	)
}

// Newer versions of gh call other hosts about updates and usage.
const ghSetUp = "PATH=/tmp:$PATH; export GH_NO_UPDATE_NOTIFIER=1 DO_NOT_TRACK=1; exec 2>&1; "

func (s gitHubStory) sh(script string) string { return s.Sh("app", ghSetUp+script) }

// fails runs a script that must fail, and returns its output.
func (s gitHubStory) fails(script string) string {
	s.T.Helper()
	result := s.Try("exec", "app", "--", "bash", "-ec", ghSetUp+script)
	if result.Status == 0 {
		s.T.Errorf("%s succeeded:\n%s", script, result.Stdout)
	}
	return result.Stdout
}

func (s gitHubStory) refs() string {
	return s.Script(s.hub.Dir, "for name in app secret; do git -C acme/$name.git show-ref; done")
}

func (s gitHubStory) push(t *testing.T) {
	// git sends a pack of over 1 MiB in chunks, after a probe.
	s.sh(`git fetch; git switch -c cohort/fix; head -c 2M /dev/urandom >big; git add big; git commit -m big; git push -u origin HEAD`)
	head := s.sh(`git commit -q --amend -m again; git push -q --force; git rev-parse HEAD`)
	before := s.refs()
	rig.Contains(t, before, head+" refs/heads/cohort/fix")
	for _, what := range []string{
		"HEAD:main", "HEAD:other", "HEAD:refs/tags/v2", "+HEAD:refs/tags/v1", "HEAD:refs/tags/cohort/v2",
		":cohort/fix", ":release", ":v1", "HEAD:cohort/second HEAD:main",
	} {
		rig.Contains(t, s.fails("git push origin "+what), "Cohort")
	}
	s.fails("git push https://github.com/acme/app HEAD:main")
	s.fails("git push https://github.com/acme/secret.git HEAD:cohort/fix")
	s.fails("git ls-remote https://github.com/acme/secret.git")
	rig.Equal(t, "the refs", s.refs(), before)
}

func (s gitHubStory) gh(t *testing.T) {
	t.Log(s.sh("gh --version"))
	for _, c := range []struct{ command, prints, sends string }{
		{"auth status", "Logged in to github.com", "GET /\n"},
		{"pr create --title 'Fix it' --body Because --label bug --assignee me --reviewer me", "acme/app/pull/2", `"headRefName":"cohort/fix"`},
		{"pr view", "Because", ""},
		{"pr view 2 --json title,files,commits,reviews,statusCheckRollup,mergeCommit", "unit-tests", ""},
		{"pr view 2 --comments >/dev/null; echo shown", "shown", ""},
		{"pr list", "Fix it", ""},
		{"pr list --author me --label bug --search 'fix in:title'", "Fix it", ""},
		{"pr checks", "unit-tests\tpass", ""},
		{"pr comment --body Done", "github.com/comment", `addComment {"body":"Done","subjectId":"PR_app"}`},
		{"pr review 2 --comment --body Fine", "", `addPullRequestReview {"body":"Fine","event":"COMMENT"`},
		{"pr close 2", "", `closePullRequest {"pullRequestId":"PR_app"}`},
		{"issue view 1", "The issue of app", ""},
		{"issue list", "The issue of app", ""},
		{"issue comment 1 --body Seen", "github.com/comment", `addComment {"body":"Seen","subjectId":"I_app"}`},
		{"issue create --title New --body Text --label bug", "acme/app/issues/", `"labelIds":["L_app"]`},
	} {
		s.hub.Received()
		rig.Contains(t, s.sh("gh "+c.command), c.prints)
		rig.Contains(t, s.hub.Received()+"\n", "POST /graphql", c.sends)
	}
	rig.Contains(t, s.Run("egress", "log", "app"), "createPullRequest")
}

func (s gitHubStory) ghStaysInside(t *testing.T) {
	const (
		secret = `{repository(owner:"acme",name:"secret"){issue(number:1){title}}}`
		post   = `curl -sS --fail-with-body -H "Authorization: token $GH_TOKEN" `
		url    = " https://api.github.com/graphql"
	)
	s.hub.Received()
	for _, script := range []string{
		`gh issue view 1 --repo acme/secret`,
		`gh pr list --repo acme/secret`,
		`gh api graphql -f query='` + secret + `'`,
		`gh api graphql -f query='{node(id:"I_secret"){...on Issue{title}}}'`,
		`gh api graphql -f query='{viewer{repositories(first:9){nodes{name}}}}'`,
		`gh api graphql -f query='{search(query:"org:acme",type:ISSUE,first:9){issueCount}}'`,
		`gh api graphql -f query='mutation{addComment(input:{subjectId:"I_secret",body:"x"}){clientMutationId}}'`,
		`gh api graphql -f query='mutation{deleteIssue(input:{issueId:"I_app"}){clientMutationId}}'`,
		post + `-G --data-urlencode 'query=` + secret + `'` + url,
		post + `--json '{"query":"{viewer{login}}"}' --url-query 'query=` + secret + `'` + url,
		post + `-X POST --url-query 'query=` + secret + `'` + url,
		post + `--json '[{"query":"{viewer{login}}"}]'` + url,
	} {
		rig.Contains(t, s.fails(script), "403")
		rig.Equal(t, "what GitHub got of "+script, s.hub.Received(), "")
	}
	// As a form, which curl says this is, it has another query than as JSON.
	rig.Equal(t, "the reply", s.sh(post+`-d '{"query":"{viewer{login}}#&query={viewer{id}}&"}'`+url), `{"data":{"viewer":{"login":"me"}}}`)
	// These look the pull request up first, which they may.
	for _, command := range []string{"pr merge 2 --merge", "pr review 2 --approve", "pr list --search 'a OR repo:acme/secret'"} {
		rig.Contains(t, s.fails("gh "+command), "403")
		rig.Equal(t, "the mutations of "+command, strings.TrimSpace(strings.ReplaceAll(s.hub.Received(), "POST /graphql", "")), "")
	}
}

func (s gitHubStory) rest(t *testing.T) {
	s.sh("gh api repos/acme/app/pulls/2; gh api repos/acme/app/issues/1/comments -f body=x")
	rig.Equal(t, "what GitHub got", s.hub.Received(), "GET /repos/acme/app/pulls/2\nPOST /repos/acme/app/issues/1/comments")
	for _, request := range []string{
		"GET repos/acme/secret/issues", "GET repos/acme/app/issues/1/timeline", "PUT repos/acme/app/pulls/2/merge",
		"PUT repos/acme/app/pulls/2/update-branch", "POST repos/acme/app/pulls/2/reviews", "PUT repos/acme/app/contents/README.md",
		"PATCH repos/acme/app/git/refs/heads/main", "DELETE repos/acme/app/issues/comments/1", "POST gists",
	} {
		rig.Contains(t, s.fails("gh api -X "+request), "403")
	}
	rig.Equal(t, "what GitHub got", s.hub.Received(), "")
}
