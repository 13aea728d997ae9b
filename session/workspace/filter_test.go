package workspace

import "testing"

// everything prints all that a repository and its files hold.
const everything = `git cat-file --batch-all-objects --batch; find . -type f -exec cat {} +`

func TestEncryptedFilesStayEncrypted(t *testing.T) {
	for name, setup := range map[string]string{
		"git-crypt":      `git-crypt init >/dev/null; echo 'vault/* filter=git-crypt' >.gitattributes`,
		"the user's own": `git config filter.mine.clean 'tr a-z n-za-m'; git config filter.mine.smudge 'tr a-z n-za-m'; echo 'vault/* filter=mine' >.gitattributes`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newCouple(t, `git init -q; mkdir vault; `+setup+`; echo hunter2 | tee vault/a vault/moved; echo 0 >f; commit one; echo hunter2 >vault/untracked`)
			s.user(`echo hunter2 again >vault/a; commit two; echo hunter2 >vault/new; : >.gitattributes`)
			s.sync()
			s.user(`git checkout -q .gitattributes`)
			s.sync()
			wantOutput(t, s.guest, "{ "+everything+"; } | grep -ac hunter2 || git status --short", "0\n")

			s.agent(`echo 1 >f; echo swordfish >vault/agents; mv vault/moved vault/renamed`)
			s.applyBranch()
			wantOutput(t, s.host, "git cat-file --batch-all-objects --batch | grep -ac 'hunter2\\|swordfish' || :", "0\n")
			wantOutput(t, s.host, "git cat-file --filters cohort/api:vault/agents; git cat-file --filters cohort/api:vault/renamed", "swordfish\nhunter2\n")

			s.agent(`commit 'add a secret'; git rm -q vault/agents; commit 'take it back'`)
			_, err := s.ApplyBranch(t.Context(), nil)
			wantError(t, err, `"add a secret"`, `"vault/agents" in clear text`)
			wantOutput(t, s.host, "git cat-file --batch-all-objects --batch | grep -ac swordfish || :", "0\n")
		})
	}
}

func TestAFilterThatFailsPublishesNothing(t *testing.T) {
	s := newCouple(t, fortyLines+`; echo '*.key filter=seal' >.gitattributes; commit two; git config filter.seal.clean false`)
	s.agent(`echo swordfish >a.key`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, `"a.key"`)
	wantOutput(t, s.host, "git branch --list 'cohort/*'", "")
}

func TestAnAppliedEditOfATrackedSecretStaysInTheSandbox(t *testing.T) {
	s := newCouple(t, `git init -q; echo A=1 >.env; commit one`)
	s.agent(`echo B=2 >>.env`)
	s.applyAll()
	s.user(`echo KEY=hunter2 >>.env`)
	s.sync()
	s.want(s.guest, tree{".env": "A=1\nB=2"})
}

func TestTheSandboxsAttributesRunNothing(t *testing.T) {
	s := newCouple(t, fortyLines+`; git config filter.trap.clean 'touch ~/ran; cat'; git config merge.trap.driver 'touch ~/ran'`)
	s.user(`edit 35 user f`)
	s.agent(`echo '* filter=trap merge=trap' >.gitattributes; edit 2 agent f; commit agent; echo 1 >new`)
	s.sync()
	s.applyBranch()
	wantOutput(t, s.host, "git diff-tree -r --name-only main cohort/api; ls ~ | grep ran || :", ".gitattributes\nf\nnew\n")
}

func TestLineEndingsFollowTheUsersGit(t *testing.T) {
	s := newCouple(t, `git init -q; printf 'a\r\nb\r\n' >legacy; commit one; echo '* text=auto eol=crlf' >.gitattributes; seq 40 | sed 's/$/\r/' >f; commit two; edit 35 'user\r' f`)
	s.agent(`edit 2 'agent\r' f; edit 1 'x\r' legacy`)
	s.applyBranch()
	wantOutput(t, s.host, "git diff --numstat main cohort/api; git show cohort/api:f | sed -n 2p", "1\t1\tf\n1\t1\tlegacy\nagent\n")
}

const lfsProject = `git lfs install --skip-repo >/dev/null; git init -q; git lfs track '*.bin' >/dev/null; for f in same edited; do echo "old $f" >$f.bin; done; commit one`

func TestGitLFSWorksBothWays(t *testing.T) {
	s := newCouple(t, lfsProject)
	s.user(`echo from the user >users.bin; commit two; echo draft >draft.bin`)
	s.sync()
	wantOutput(t, s.guest, "echo x >edited.bin; git checkout -q edited.bin; git status --short; cat edited.bin users.bin", "?? draft.bin\nold edited\nfrom the user\n")
	s.agent(`echo first >committed.bin; commit agent; echo second >committed.bin; commit again; echo new | tee edited.bin loose.bin`)
	s.applyBranch()
	wantOutput(t, s.host, `git status --short; git diff --name-only main cohort/api; for f in cohort/api:edited cohort/api:loose cohort/api:committed cohort/api~2:committed; do
		git cat-file blob $f.bin | head -c 8; git cat-file --filters $f.bin; done`,
		"?? draft.bin\ncommitted.bin\nedited.bin\nloose.bin\nversion new\nversion new\nversion second\nversion first\n")
	s.wantLeftovers()

	s.agent(`echo whole >whole.bin; git -c filter.lfs.clean=cat add whole.bin; git -c filter.lfs.clean=cat commit -qm whole`)
	_, err := s.ApplyBranch(t.Context(), nil)
	wantError(t, err, `"whole.bin" whole`, "Git LFS")
}

func TestAFilterCountsWhileTheCheckoutLacksIt(t *testing.T) {
	for _, user := range []string{`rm .gitattributes`, `git checkout -q old`} {
		s := newCouple(t, fortyLines+`; git branch old; git-crypt init >/dev/null; echo '*.yml filter=git-crypt' >.gitattributes; commit two`)
		s.user(user)
		s.agent(`echo swordfish >a.yml`)
		if branch := s.applyBranch(); branch.Name != "" || len(branch.Left) != 1 {
			t.Errorf("after %s the branch is %+v", user, branch)
		}
		s.agent(`commit secret`)
		_, err := s.ApplyBranch(t.Context(), nil)
		wantError(t, err, "clear text")
	}
}
