package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/vm/link/notify"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "XDG_CONFIG_HOME="+dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func serve(t *testing.T, dir string) *Remote {
	server := NewServer(dir)
	t.Cleanup(server.Close)
	return NewRemote(func(ctx context.Context, in io.Reader, out io.Writer) error {
		return server.Serve(ctx, in, out, -1, -1)
	})
}

func names(l *Listing) []string { return slices.Sorted(maps.Keys(maps.Collect(l.Under(".")))) }

func TestScanIgnoresWhatGitDoes(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; echo local >.git/info/exclude
		printf '\357\273\277*.log\r\n!keep.log\n/top\nbuild/\n# note\n\\#hash\ndoc/*.txt\n**/deep/x\nall/**\n!all/one\n{a,b}\n[xy].o\nspace\\ \ntrail  \n' >.gitignore
		for d in . sub doc doc/in all build sub/build sub/deep; do mkdir -p $d; (cd $d
			touch a.log keep.log top '#hash' n.txt x one a '{a,b}' x.o z.o 'space ' trail local); done
		printf '!a.log\n/one\n' >sub/.gitignore; touch doc/build`)
	remote := serve(t, dir)
	if err := remote.Scan(t.Context(), false, nil); err != nil {
		t.Fatal(err)
	}
	want := strings.Split(strings.TrimSuffix(sh(t, dir, "git ls-files -z --others --exclude-standard"), "\x00"), "\x00")
	if got := names(&remote.Files); !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestQuickScansFollowChanges(t *testing.T) {
	for _, notify.Polls = range []bool{true, false} {
		t.Run(fmt.Sprint("polling=", notify.Polls), testChangesAreFound)
	}
}

func testChangesAreFound(t *testing.T) {
	dir := t.TempDir()
	remote := serve(t, dir)
	for _, step := range []struct{ script, want string }{
		{"mkdir -p d/e; touch a d/e/f", "a d/e/f"},
		{"mv d moved; rm a", "moved/e/f"},
		{"touch moved/e/g", "moved/e/f moved/e/g"},
		{"echo e >moved/.gitignore", "moved/.gitignore"},
	} {
		sh(t, dir, step.script)
		for strings.Join(names(&remote.Files), " ") != step.want {
			if err := errors.Join(remote.Wait(t.Context()), remote.Scan(t.Context(), false, nil)); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestOverflowOfTheKernelsQueueMarksEverything(t *testing.T) {
	dir := t.TempDir()
	w := Watch(dir)
	defer w.Close()
	w.Add(".")
	w.Take()
	// With this lock held the watcher reads no events. Those for two files do not merge.
	w.mu.Lock()
	sh(t, dir, `n=$(($(cat /proc/sys/fs/inotify/max_queued_events) / 2 + 3000)); exec 3>a 4>b
		while [ $((n -= 1)) -gt 0 ]; do echo >&3; echo >&4; done`)
	w.mu.Unlock()
	for !slices.Contains(w.Take(), ".") {
		<-w.Changed
	}
}

func TestPutReplacesOnlyTheVersionItWasTold(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, "printf mine >a; mkdir real; ln -s real link")
	folder := NewFolder(dir, -1, -1)
	theirs, _ := Measure(Plain, strings.NewReader("theirs"))
	for _, c := range []struct {
		name    string
		old     Version
		content string
		want    error
	}{
		{"a", Version{}, "theirs", ErrChanged},
		{"a", folder.Look("a"), "forged", ErrChanged},
		{"link/a", Version{}, "theirs", ErrInTheWay},
	} {
		if err := folder.Put(Entry{c.name, theirs}, c.old, strings.NewReader(c.content)); !errors.Is(err, c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if got := sh(t, dir, "cat a; ls -A . real"); got != "mine.:\na\nlink\nreal\n\nreal:\n" {
		t.Errorf("the folder has %q", got)
	}
	if got := NewFolder(filepath.Join(dir, "gone"), -1, -1).Look("a"); got.Kind != Unknown {
		t.Errorf("a file under a lost root is %v", got)
	}
}

func TestBadAnswersAreRefused(t *testing.T) {
	entry := func(name string) string { return Entry{name, Version{Kind: Plain}}.Line() }
	for _, answer := range []string{
		entry("../x"), entry("/x"), entry("a/../../x"), entry("."), entry(""), entry("a//b"), entry(strings.Repeat("a/", 200) + "a"),
		"f-1.00 \"a\"\n", "z \"a\"\n", strings.Repeat("x", 1<<20), strings.TrimSpace(entry("cut")),
	} {
		remote := NewRemote(func(_ context.Context, _ io.Reader, out io.Writer) error {
			_, err := io.WriteString(out, allLine+answer)
			return err
		})
		if err := remote.Scan(t.Context(), true, nil); err == nil {
			t.Errorf("%.80q was accepted", answer)
		}
	}
}
