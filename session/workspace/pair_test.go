package workspace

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
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/vm/link"
	"cohort/vm/link/files"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// couple is a project and a copy of it that the guest's real server looks after.
type couple struct {
	*Pair
	t           testing.TB
	host, guest string
	isFork      bool // from the next connect
	guestHome   string
	options     Options
	live        atomic.Bool
	// carried counts the bytes of requests and answers.
	carried atomic.Int64
	stop    func()

	mu   sync.Mutex
	said []string
	flow Flow
}

// newCouple runs script in a new project, and copies that.
func newCouple(t testing.TB, script string, exclude ...string) *couple {
	return coupleIn(t, fixture(t), script, ".", exclude...)
}

// coupleIn runs script in dir, and copies the project that is then under it.
func coupleIn(t testing.TB, dir, script, project string, exclude ...string) *couple {
	s := &couple{t: t, host: filepath.Join(dir, project), guest: t.TempDir(), guestHome: t.TempDir()}
	s.options = Options{Exclude: exclude, TempDir: t.TempDir(), Ledger: newPlace(t), Undo: undolog.Retention{Age: time.Hour, Bytes: 1 << 30}}
	sh(t, dir, script)
	s.copyIn()
	return s
}

func newPlace(t testing.TB) ledger.Place {
	dir := t.TempDir()
	return ledger.Place{Log: filepath.Join(dir, "ledger"), Contents: filepath.Join(dir, "contents")}
}

// guestEnv keeps the user's git settings from the guest, which has only its own.
func (s *couple) guestEnv() []string {
	return []string{"HOME=" + s.guestHome, "XDG_CONFIG_HOME=" + s.guestHome, "GIT_CONFIG_GLOBAL=" + filepath.Join(s.guestHome, ".gitconfig")}
}

// agent runs a script in the sandbox.
func (s *couple) agent(script string) string {
	s.t.Helper()
	return sh(s.t, s.guest, script, append(s.guestEnv(), "GIT_AUTHOR_NAME=Agent", "GIT_AUTHOR_EMAIL=agent@example.com", "GIT_COMMITTER_NAME=Agent", "GIT_COMMITTER_EMAIL=agent@example.com")...)
}

// user runs a script in the project.
func (s *couple) user(script string) string {
	s.t.Helper()
	return sh(s.t, s.host, script)
}

func (s *couple) copyIn() {
	start := NewHeadStart(s.host, false)
	s.packInto(start)
	s.Adopt(start)
}

// packInto fills the guest's folder, and connects.
func (s *couple) packInto(start *HeadStart) {
	tar := exec.Command("tar", "-xpf", "-", "--no-same-owner", "-C", s.guest)
	archive, err := tar.StdinPipe()
	must(s.t, errors.Join(err, tar.Start()))
	options := s.options
	options.HeadStart = start
	_, err = Pack(s.t.Context(), archive, s.host, options)
	must(s.t, errors.Join(err, archive.Close(), tar.Wait()))
	s.connect()
}

type meter struct{ *atomic.Int64 }

func (m meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}

// connect makes a new Pair, as a new daemon does.
func (s *couple) connect() {
	if s.stop != nil {
		s.stop()
	}
	server := files.NewServer(s.guest)
	ctx, cancel := context.WithCancel(context.Background())
	pair := NewPair(ctx, Setup{
		Name: "api", Project: s.host, Undo: s.options.Ledger.Log + "-undo",
		Options: func() Options { return s.options }, Live: s.live.Load, Follows: !s.isFork,
		Tell: func(text string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.said = append(s.said, text)
		},
		Retract: func(text string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.said = slices.DeleteFunc(s.said, func(said string) bool { return said == text })
		},
		FlowChanged: func(flow Flow) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.flow = flow
		},
		Guest: Guest{Exec: s.exec, Files: func(ctx context.Context, in io.Reader, out io.Writer) error {
			return server.Serve(ctx, io.TeeReader(in, meter{&s.carried}), io.MultiWriter(meter{&s.carried}, out), -1, -1)
		}},
	})
	s.Pair, s.stop = pair, sync.OnceFunc(func() {
		cancel()
		pair.Close()
		server.Close()
	})
	s.t.Cleanup(s.stop)
}

func (s *couple) exec(ctx context.Context, c link.Command) (int, error) {
	c.Argv[2] = strings.ReplaceAll(c.Argv[2], "/var/tmp", s.guestHome) // The guest has its own.
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Env = append(os.Environ(), s.guestEnv()...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.guest, c.Stdin, c.Stdout, c.Stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

func (s *couple) follow() {
	pair, stop, caughtUp := s.Pair, s.stop, make(chan struct{})
	var following sync.WaitGroup
	following.Go(func() { pair.Follow(func() { close(caughtUp) }) })
	s.stop = func() {
		stop()
		following.Wait()
	}
	s.t.Cleanup(s.stop)
	<-caughtUp
}

func (s *couple) changes() []Change {
	s.t.Helper()
	review, err := s.Review(s.t.Context(), Query{Patches: true})
	must(s.t, err)
	return review.Changes
}

// wantChanges takes each change as its status, its path and its note's first word.
func (s *couple) wantChanges(want ...string) {
	s.t.Helper()
	var got []string
	for _, c := range s.changes() {
		note, _, _ := strings.Cut(c.Note(), ":")
		got = append(got, strings.TrimSpace(string(c.Status)+" "+c.Path+" "+note))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("changes:\n got %q\nwant %q", got, want)
	}
}

func (s *couple) applyAll() Applied {
	s.t.Helper()
	return s.settle(Unresolved)
}

func (s *couple) sync() Synced {
	s.t.Helper()
	synced, err := s.Sync(s.t.Context())
	must(s.t, err)
	return synced
}

// filesIn has each file outside .git: its text, after "->" for a link and "*" for a program.
func filesIn(dir string) map[string]string {
	found := map[string]string{}
	_ = filepath.Walk(dir, func(file string, info os.FileInfo, err error) error {
		switch name, _ := filepath.Rel(dir, file); {
		case err != nil:
		case info.IsDir() && info.Name() == ".git":
			return filepath.SkipDir
		case info.Mode()&os.ModeSymlink != 0:
			target, _ := os.Readlink(file)
			found[name] = "->" + target
		case !info.IsDir():
			data, _ := os.ReadFile(file)
			if found[name] = strings.TrimSpace(string(data)); info.Mode()&0o100 != 0 {
				found[name] = "*" + found[name]
			}
		}
		return nil
	})
	return found
}

type tree = map[string]string

func (s *couple) eventually(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited for %s\n host %.80q\nguest %.80q\n told %q", what, filesIn(s.host), filesIn(s.guest), s.told())
		}
	}
}

func (s *couple) waitFor(dir string, want tree) {
	s.t.Helper()
	s.eventually("the files", func() bool { return maps.Equal(filesIn(dir), want) })
}

func (s *couple) want(dir string, want tree) {
	s.t.Helper()
	if got := filesIn(dir); !maps.Equal(got, want) {
		s.t.Fatalf("files:\n got %q\nwant %q", got, want)
	}
}

func (s *couple) told() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.said, "\n")
}

func (s *couple) waitTold(text string) {
	s.t.Helper()
	s.eventually(text, func() bool { return strings.Contains(s.told(), text) })
}

func (s *couple) waitFlow(want Flow) {
	s.t.Helper()
	s.eventually(fmt.Sprint("the flow ", want), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.flow == want
	})
}

// waitInGuest waits until a script in the sandbox prints want, and the Pair has done what led to that.
func (s *couple) waitInGuest(script, want string) {
	s.t.Helper()
	s.eventually(script+" to print "+want, func() bool { return s.agent("export GIT_OPTIONAL_LOCKS=0; { "+script+"; } 2>&1 || :") == want })
	s.withLock(func() {})
}

func (s *couple) settle(how Resolution) Applied {
	s.t.Helper()
	applied, err := s.Apply(s.t.Context(), IDs(s.changes()), how)
	must(s.t, err)
	return applied
}

func (s *couple) applyBranch() Branch {
	s.t.Helper()
	branch, err := s.ApplyBranch(s.t.Context(), nil)
	must(s.t, err)
	return branch
}

// wantLeftovers takes a part of each phrase.
func (s *couple) wantLeftovers(want ...string) {
	s.t.Helper()
	left, err := s.Leftovers(s.t.Context())
	must(s.t, err)
	if !slices.EqualFunc(left.Work, want, strings.Contains) {
		s.t.Fatalf("leftovers:\n got %q\nwant %q", left.Work, want)
	}
}
