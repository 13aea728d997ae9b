package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestFilesArriveAsTheyAre(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `mkdir -p bin empty build ../outside; echo private >../outside/f; echo build >.gitignore; touch build/out
		echo run >bin/tool; chmod 750 bin/tool; touch -d '2001-02-03 04:05:06.789' bin/tool
		ln -s bin/tool relative; ln -s ../outside escaping; ln -s /nowhere dangling; ln bin/tool hard; mkfifo pipe`)
	copied, report := pack(t, dir, Options{})
	const listing = `find . -mindepth 1 ! -path './build*' ! -type p \( -type f -printf '%p %m %s %T@\n' -o -printf '%p %y %m %l\n' \) | sort`
	wantOutput(t, copied, listing, sh(t, dir, listing))
	wantFiles(t, copied, ".gitignore", "bin/tool", "dangling", "escaping", "hard", "relative")
	wantNotes(t, report, Note{Path: "pipe", Kind: Special})
	if report.Files != 6 || report.Bytes != 14 {
		t.Errorf("reported %d files of %d bytes", report.Files, report.Bytes)
	}
}

func TestTrackedFolderTurnedSymlinkIsNotFollowed(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; mkdir d ../outside; touch d/f; commit first; rm -r d; echo private >../outside/f; ln -s ../outside d`)
	copied, _ := pack(t, dir, Options{})
	wantFiles(t, copied, "d")
}

func TestIgnoreExcludeAndInclude(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; mkdir -p data/raw vendor/x gen/a/b src; printf 'vendor\ngen\n*.log\n' >.gitignore
		touch data/raw/big src/main src/x.tmp vendor/x/forced; git add -f vendor; commit first
		touch vendor/x/ignored vendor/x/deep.log gen/a/b/wanted gen/a/other src/a.log src/b.log`)
	copied, report := pack(t, dir, Options{Exclude: []string{"data/**", "*.tmp", "src/b.log"}, Include: []string{"./gen/a/b/", "src/*.log"}})
	wantFiles(t, copied, ".gitignore", "gen/a/b/wanted", "src/a.log", "src/main", "vendor/x/forced")
	wantNotes(t, report)
	wantOutput(t, copied, "git add -A; git status --short", "") // what stayed out does not look deleted

	_, err := Pack(t.Context(), io.Discard, dir, Options{Exclude: []string{"[oops"}})
	wantError(t, err, `"[oops"`)
}

// pemKey is spelled in pieces so that no scanner takes this file for a key.
const pemKey = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"

func TestSecretsStayOutUnlessIncluded(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; echo .env >.gitignore; mkdir -p app venv/.env; touch venv/.env/python
		for f in .env app/.env.local prod.env .netrc .pypirc .env.test .env.example; do echo T=hunter2 >$f; done
		printf -- '`+pemKey+`\n' >deploy; printf 'certificate\n`+pemKey+`\n' >tls.pem; echo certificate >ca.pem
		printf 'package x\nconst k = "\n`+pemKey+`"\n' >key.go; echo '{"private_key": "`+pemKey+`"}' >account.json
		printf '\357\273\277//r.test/:_authToken=hunter2\r\nregistry=https://r.test/\r\n//s.test/:_authToken=${TOKEN}\r\n' >.npmrc`)
	copied, report := pack(t, dir, Options{Include: []string{".env.test"}})
	wantFiles(t, copied, ".env.example", ".env.test", ".gitignore", ".npmrc", "ca.pem", "key.go")
	wantOutput(t, copied, "cat .npmrc", "registry=https://r.test/\r\n//s.test/:_authToken=${TOKEN}\r\n")
	want := `Secrets stayed out of the sandbox: ".env", ".netrc", ".pypirc", "account.json", "app/.env.local", "deploy", "prod.env", "tls.pem"` +
		howToInclude + "\n" + `Copied without their credentials: ".npmrc"` + howToInclude
	if got := strings.Join(report.Warnings(), "\n"); got != want {
		t.Errorf("warnings:\n%s", got)
	}

	copied, _ = pack(t, dir, Options{Include: []string{".env", ".npmrc"}})
	wantOutput(t, copied, "cat .env .npmrc | grep -c hunter2", "2\n")
}

func TestTrackedSecretGoesInWithoutLocalEdits(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `git init -q; echo KEY= >.env; touch .env.local; echo KEY=test >.env.ci; echo a=b >.npmrc; commit first
		echo KEY=hunter2 >.env; echo KEY=hunter2 >.env.local; echo _auth=hunter2 >>.npmrc`)
	copied, report := pack(t, dir, Options{})
	wantOutput(t, copied, "cat .env .env.local .env.ci .npmrc; git status --short", "KEY=\nKEY=test\na=b\n")
	wantNotes(t, report, Note{Path: ".env", Kind: SecretEdit}, Note{Path: ".env.ci", Kind: TrackedSecret},
		Note{Path: ".env.local", Kind: SecretEdit}, Note{Path: ".npmrc", Kind: SecretEdit})
}

func TestTokenLines(t *testing.T) {
	for line, want := range map[string]bool{
		`//r.test/:_authToken = "abc"`:           true,
		`_password=YWJj`:                         true,
		`  npmAuthToken: abc`:                    true,
		`"//r.test/:_authToken" "abc"`:           true,
		`registry=https://me:abc@r.test/`:        true,
		`; //r.test/:_authToken=abc`:             true,
		`_authToken = "${TOKEN}"`:                false,
		`registry=https://me:${TOKEN}@r.test/`:   false,
		`@scope:registry=https://r.test:8443/@x`: false,
		`always-auth=true`:                       false,
	} {
		if _, got := checkForSecret(".npmrc", []byte(line+"\n")); got != want {
			t.Errorf("%s: secret = %v", line, got)
		}
	}
}

func TestUnreadableFilesAreReported(t *testing.T) {
	if os.Geteuid() == 0 {
		rerunAsNobody(t)
		return
	}
	dir := fixture(t)
	sh(t, dir, `git init -q; mkdir closed; touch closed/f locked open; commit first; chmod 0 closed locked`)
	t.Cleanup(func() { sh(t, dir, "chmod 700 closed") })
	var archive bytes.Buffer
	report, err := Pack(t.Context(), &archive, dir, Options{})
	must(t, err)
	wantNotes(t, report, Note{Path: "closed", Kind: Unreadable}, Note{Path: "locked", Kind: Unreadable})
	copied, _ := pack(t, dir, Options{})
	wantFiles(t, copied, "open")
	wantOutput(t, copied, "git status --short", "")
}

// rerunAsNobody runs the current test as a user whom permissions stop.
func rerunAsNobody(t *testing.T) {
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestCohortsOwnFoldersAreNeverPacked(t *testing.T) {
	dir := fixture(t)
	sh(t, dir, `mkdir -p state/sub; touch state/secrets f; ln -s "$PWD/state" ../alias`)
	opts := Options{Private: []string{filepath.Join(dir, "../alias"), "/not/made/yet"}, Include: []string{"state"}}
	copied, _ := pack(t, dir, opts)
	wantFiles(t, copied, "f")

	_, err := Pack(t.Context(), io.Discard, filepath.Join(dir, "state/sub"), opts)
	wantError(t, err, "Cohort's own folder")
}

func TestRefusalsComeBeforeTheFirstByte(t *testing.T) {
	dir := fixture(t)
	home := os.Getenv("HOME")
	sh(t, dir, `mkdir -p large/data history; truncate -s 1T large/data/set; touch large/a; ln -s "$HOME" link
		cd history; git init -q; head -c 2000000 /dev/urandom >f; commit big; git rm -q f; commit small`)
	for project, want := range map[string][]string{
		"/":                {"whole file system", "cohort ~/"},
		home:               {"home folder"},
		filepath.Dir(home): {"home folder"},
		dir + "/link":      {"home folder"},
		dir + "/missing":   {"no such file"},
		dir + "/large/a":   {"not a directory"},
		dir + "/large":     {"disk of 1.0 MiB", `"data" alone takes at least 1.0 TiB`, "exclude"},
		dir + "/history":   {`".git" alone`},
	} {
		var archive bytes.Buffer
		_, err := Pack(t.Context(), &archive, project, Options{MaxBytes: 1 << 20})
		wantError(t, err, want...)
		if archive.Len() > 0 {
			t.Errorf("%s: %d bytes were written", project, archive.Len())
		}
	}
}

func TestPackStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Pack(ctx, io.Discard, fixture(t), Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWarningsAreShortAndPlain(t *testing.T) {
	var report Report
	for range 10 {
		report.note("\x1b[2J", Special)
	}
	if got := report.Warnings()[0]; strings.Contains(got, "\x1b") || !strings.HasSuffix(got, " and 2 more") {
		t.Errorf("got %q", got)
	}
}

func BenchmarkPack5000Files(b *testing.B) {
	dir := fixture(b)
	for i := range 5000 {
		name := filepath.Join(dir, fmt.Sprintf("%d/%d/%d", i%10, i%200, i))
		must(b, os.MkdirAll(filepath.Dir(name), 0o755))
		must(b, os.WriteFile(name, bytes.Repeat([]byte(name), 40), 0o644))
	}
	sh(b, dir, "git init -q; commit first; git gc -q")
	for b.Loop() {
		_, err := Pack(b.Context(), io.Discard, dir, Options{})
		must(b, err)
	}
}
