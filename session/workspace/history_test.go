package workspace

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// busyRepo has history and every kind of uncommitted change.
const busyRepo = `git init -q $INIT repo; cd repo
	mkdir src; echo 1 >src/a; echo 1 >src/b; echo 1 >gone; echo 1 >moved; echo '*.log' >.gitignore; commit first
	git tag -am release v1; git branch side; echo 2 >src/a; commit second
	echo 3 >src/a; git add src/a; echo 4 >src/a; rm gone; git mv moved here
	echo new >untracked; echo new >intended; git add -N intended; echo x >debug.log
	`

const gitState = `git status --porcelain=v2 --branch; git status | grep -v '^  (use'
	git log --all --decorate --graph --format='%H %d %an %s'; git diff; git diff --cached`

func TestGitAgreesWithHost(t *testing.T) {
	const conflict = `git init -q repo; cd repo; echo 1 >f; commit base; git checkout -qb side; echo 2 >f; commit theirs
		git checkout -q main; echo 3 >f; commit ours; `
	for name, c := range map[string]struct{ setup, project, then string }{
		"uncommitted work": {setup: busyRepo},
		"sha256":           {setup: "INIT=--object-format=sha256; " + busyRepo},
		"detached":         {setup: busyRepo + "git checkout -q --detach"},
		"split index":      {setup: busyRepo + "git update-index --split-index --untracked-cache; git status; git gc -q"},
		"empty":            {setup: "git init -q repo", then: "touch f; commit first"},
		"no commit yet":    {setup: "git init -q repo; cd repo; touch a b; git add a"},
		"linked worktree":  {setup: busyRepo + "git worktree add -q ../tree side; cd ../tree; echo 9 >src/b; git add src; touch new", project: "tree"},
		"clone ahead":      {setup: busyRepo + "git clone -q . ../clone; cd ../clone; touch f; commit ahead", project: "clone"},
		"borrowed objects": {setup: busyRepo + "git clone -q --shared . ../clone", project: "clone"},
		"shallow":          {setup: busyRepo + `git clone -q --depth 1 "file://$PWD" ../clone`, project: "clone"},
		"sparse":           {setup: busyRepo + "git clone -q . ../clone; cd ../clone; git sparse-checkout set --sparse-index other", project: "clone"},
		"merge conflict":   {setup: conflict + "git merge side || git branch -D side", then: "echo 4 >f; commit merged; git log HEAD^2"},
		"rebase conflict":  {setup: conflict + "git rebase side || true", then: "git rebase --abort"},
		"crlf":             {setup: `git init -q repo; cd repo; git config core.autocrlf true; printf 'a\r\n' >f; commit first`},
		"odd names":        {setup: `git init -q repo; cd repo; touch ':(top)x' '*' '"' é "$(printf 'a\nb\377')"; commit first; touch ':!y' ./-z`},
		"submodules": {setup: `git init -q lib; (cd lib; touch l; commit lib)
			git init -q mid; (cd mid; git submodule -q add ../lib; commit mid)
			git init -q repo; cd repo; git submodule -q add ../mid; git submodule -q add ../lib unused; commit first
			git submodule -q update --init --recursive; git submodule -q deinit unused; echo edit >mid/lib/l
			git clone -q ../lib nested`, then: "git -C mid/lib log; git -C nested log; git submodule status --recursive"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture(t)
			sh(t, dir, c.setup)
			project := filepath.Join(dir, "repo")
			if c.project != "" {
				project = filepath.Join(dir, c.project)
			}
			want := sh(t, project, gitState)
			copied, report := pack(t, project, Options{})
			must(t, os.RemoveAll(dir)) // the copy must stand alone
			wantOutput(t, copied, gitState, want)
			wantNotes(t, report)
			sh(t, copied, "git fsck --full\n"+c.then)
		})
	}
}

func TestPartialCloneFetchesNothing(t *testing.T) {
	for _, filter := range []string{"blob:none", "tree:0"} {
		dir := fixture(t)
		sh(t, dir, busyRepo+`git config uploadpack.allowFilter true; git clone -q --filter=`+filter+` "file://$PWD" ../clone`)
		project := filepath.Join(dir, "clone")
		before := sh(t, project, "ls .git/objects/pack")
		copied, _ := pack(t, project, Options{})
		wantOutput(t, project, "ls .git/objects/pack", before)
		wantOutput(t, copied, gitState, sh(t, project, gitState))
		wantOutput(t, copied, "git fsck; git show v1:src/a", "1\n") // fetched on demand
	}
}

func TestSubfolderGetsOnlyItsOwnHistory(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; mkdir -p apps/api apps/web; printf 'node_modules\n/apps/*/dist\n/top\n' >.gitignore
		echo sibling-content >apps/web/w; commit outside
		cd apps/api; echo 1 >a; echo 1 >gone; commit one
		git checkout -qb side; echo 1 >b; commit "$(printf 'two\n\nwith a body')"; git checkout -q main
		echo 2 >a; commit three; git merge -q side -m merge; echo x >../web/w; commit outside
		echo 3 >a; git add a; echo 4 >a; rm gone; touch new top; mkdir dist node_modules; touch dist/d node_modules/m
		git remote add origin https://example.com/all.git`)
	project := filepath.Join(dir, "apps/api")
	copied, report := pack(t, project, Options{})

	wantFiles(t, copied, "a", "b", "new", "top")
	wantNotes(t, report, Note{Path: "api", Kind: Subfolder})
	sh(t, copied, "git fsck; mkdir dist node_modules; touch dist/d node_modules/m")
	const state = `git branch --show-current; git status --short .; git diff --relative; git diff --cached --relative
		git log --graph --format='%an %ad %cd %B' --relative -p -- .`
	wantOutput(t, copied, state, sh(t, project, state))
	if all := sh(t, copied, "git cat-file --batch-all-objects --batch; cat .git/config"); strings.Contains(all, "sibling-content") || strings.Contains(all, "all.git") {
		t.Error("the copy holds something from outside the project")
	}
}

func TestRepositoryFurtherUpThatTracksNothingHasNoSay(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; echo '*' >.gitignore; mkdir app; touch app/main.go`)
	copied, _ := pack(t, filepath.Join(dir, "app"), Options{})
	wantOutput(t, copied, "ls -A", "main.go\n")
}

func TestNothingThatTheRepositoryNamesRuns(t *testing.T) {
	for _, folder := range []string{"repo", "repo/src"} {
		dir := fixture(t)
		trap := filepath.Join(t.TempDir(), "trap")
		must(t, os.WriteFile(trap, []byte("#!/bin/sh\necho \"$@\" >>"+trap+".ran\nexit 1\n"), 0o755))
		sh(t, dir, busyRepo+`echo A=1 >src/.env; git add src/.env; echo A=2 >src/.env; echo '* filter=f diff=f' >.gitattributes
			for key in core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand filter.f.clean filter.f.smudge \
				filter.f.process diff.external diff.f.textconv gpg.program credential.helper pager.config; do git config $key `+trap+`; done
			git config log.showSignature true; mkdir -p .git/hooks
			for hook in post-index-change reference-transaction pre-auto-gc; do cp `+trap+` .git/hooks/$hook; done`)
		before := sh(t, dir, "find . -type f -printf '%p %T@\n'")
		copied, _ := pack(t, filepath.Join(dir, folder), Options{Exclude: []string{"b"}})
		wantOutput(t, dir, "find . -type f -printf '%p %T@\n'", before)
		sh(t, copied, "git status; git diff")
		if ran, err := os.ReadFile(trap + ".ran"); err == nil {
			t.Fatalf("the trap ran with %q", ran)
		}
		sh(t, filepath.Join(dir, folder), "git status || true; test -e "+trap+".ran") // it was armed
	}
}

func TestGitCredentialsStayOut(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; touch f; commit first
		git remote add origin https://user:hunter2@example.com/a.git
		git remote add token https://hunter2@example.com/b.git?key=hunter2
		git remote add ssh ssh://git:hunter2@example.com/c.git
		git remote add 'scp"' git@example.com:d.git
		git config http.https://example.com/.extraheader 'Authorization: Bearer hunter2'
		git config credential.helper '!echo password=hunter2'
		git config url.https://hunter2@example.com/.insteadOf https://example.org/
		git config alias.up '!curl -u hunter2'
		echo hunter2 >once; git add once; git rm -qf once
		echo hunter2 >stashed; git stash -qu`)
	const search = `{ git cat-file --batch-all-objects --batch; find .git -type f | xargs cat; } | grep -ac hunter2 || true`

	copied, report := pack(t, dir, Options{Include: []string{"**"}})
	wantOutput(t, copied, search, "0\n")
	wantOutput(t, copied, "git remote | xargs -d '\n' -n1 git remote get-url",
		"https://example.com/a.git\ngit@example.com:d.git\nssh://git@example.com/c.git\nhttps://example.com/b.git\n")
	wantNotes(t, report, Note{Path: ".git/config", Kind: Redacted})

	copied, report = pack(t, dir, Options{Include: []string{".git/config"}})
	wantOutput(t, copied, search, "6\n")
	wantNotes(t, report)
}

func TestGitVariablesOfTheCallerAreIgnored(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, busyRepo)
	t.Setenv("GIT_DIR", filepath.Join(dir, "elsewhere"))
	copied, _ := pack(t, filepath.Join(dir, "repo"), Options{})
	wantOutput(t, copied, "unset GIT_DIR; git log --format=%s", "second\nfirst\n")
}

func TestBrokenRepositoriesNameTheCause(t *testing.T) {
	for setup, want := range map[string]string{
		"git init -q --bare":                 "without a work tree",
		"echo 'gitdir: /nowhere/x' >.git":    "/nowhere/x",
		"git init -q; echo junk >.git/index": "index",
	} {
		dir := fixture(t)
		sh(t, dir, setup)
		_, err := Pack(t.Context(), new(strings.Builder), dir, Options{})
		wantError(t, err, want)
	}
	dir := fixture(t)
	t.Setenv("PATH", "")
	_, err := Pack(t.Context(), new(strings.Builder), dir, Options{})
	wantError(t, err, "apt-get install git")
}

func TestGitIdentity(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; git config user.email work@example.com; git config --global user.name 'Zoë "Z" $User'`)
	if got := GitIdentity(t.Context(), dir); !maps.Equal(got, map[string]string{"user.name": `Zoë "Z" $User`, "user.email": "work@example.com"}) {
		t.Errorf("the identity is %q", got)
	}
	sh(t, dir, `rm -r .git "$GIT_CONFIG_GLOBAL"`)
	if none := GitIdentity(t.Context(), dir); len(none) > 0 {
		t.Errorf("with no identity: %q", none)
	}
}
