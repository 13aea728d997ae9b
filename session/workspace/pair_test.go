package workspace

import (
	"context"
	"errors"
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

	"cohort/vm/link"
	"cohort/vm/link/files"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sides is a project and a copy of it that the guest's real server looks after.
type sides struct {
	*Pair
	t           testing.TB
	host, guest string
	options     Options
	live        atomic.Bool
	// carried counts the bytes of requests and answers.
	carried atomic.Int64
	stop    func()

	mu   sync.Mutex
	said []string
}

// newSides runs script in a new project, and copies that.
func newSides(t testing.TB, script string, exclude ...string) *sides {
	s := &sides{t: t, host: fixture(t), guest: t.TempDir()}
	s.options = Options{Exclude: exclude, TempDir: t.TempDir(), Ledger: filepath.Join(t.TempDir(), "ledger")}
	sh(t, s.host, script)
	s.copyIn()
	return s
}

func (s *sides) copyIn() {
	tar := exec.Command("tar", "-xpf", "-", "--no-same-owner", "-C", s.guest)
	archive, err := tar.StdinPipe()
	must(s.t, errors.Join(err, tar.Start()))
	_, err = Pack(s.t.Context(), archive, s.host, s.options)
	must(s.t, errors.Join(err, archive.Close(), tar.Wait()))
	s.connect()
}

type meter struct{ *atomic.Int64 }

func (m meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}

// connect makes a new Pair, as a new daemon does.
func (s *sides) connect() {
	if s.stop != nil {
		s.stop()
	}
	server := files.NewServer(s.guest)
	ctx, cancel := context.WithCancel(context.Background())
	pair := NewPair(ctx, Setup{
		Name: "api", Project: s.host, Undo: s.options.Ledger + "-undo",
		Options: func() Options { return s.options }, Live: s.live.Load,
		Tell: func(text string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.said = append(s.said, text)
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

func (s *sides) exec(ctx context.Context, c link.Command) (int, error) {
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.guest, c.Stdin, c.Stdout, c.Stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

func (s *sides) follow() {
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

func (s *sides) changes() []Change {
	s.t.Helper()
	review, err := s.Review(s.t.Context(), Query{Patches: true})
	must(s.t, err)
	return review.Changes
}

// wantChanges takes each change as its status, its path and its note's first word.
func (s *sides) wantChanges(want ...string) {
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

func (s *sides) applyAll() Applied {
	s.t.Helper()
	applied, err := s.Apply(s.t.Context(), IDs(s.changes()))
	must(s.t, err)
	return applied
}

func (s *sides) sync() Synced {
	s.t.Helper()
	synced, err := s.Sync(s.t.Context())
	must(s.t, err)
	return synced
}

// contents has each file outside .git: its text, after "->" for a link and "*" for a program.
func contents(dir string) map[string]string {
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

func (s *sides) eventually(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited for %s\n host %.80q\nguest %.80q\n told %q", what, contents(s.host), contents(s.guest), s.told())
		}
	}
}

func (s *sides) waitFor(dir string, want tree) {
	s.t.Helper()
	s.eventually("the files", func() bool { return maps.Equal(contents(dir), want) })
}

func (s *sides) want(dir string, want tree) {
	s.t.Helper()
	if got := contents(dir); !maps.Equal(got, want) {
		s.t.Fatalf("files:\n got %q\nwant %q", got, want)
	}
}

func (s *sides) told() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.said, "\n")
}

func (s *sides) waitTold(text string) {
	s.t.Helper()
	s.eventually(text, func() bool { return strings.Contains(s.told(), text) })
}
