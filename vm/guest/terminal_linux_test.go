package guest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cohort/vm/link"
	"cohort/vm/link/compact"
)

func (s *sandbox) start(t testing.TB, id, script string) *link.Attachment {
	t.Helper()
	must(t, s.StartPTY(within(t), link.PTY{ID: id, Argv: sh(script), Cols: 80, Rows: 24}))
	return s.attach(t, id, 0)
}

func (s *sandbox) attach(t testing.TB, id string, from int64) *link.Attachment {
	t.Helper()
	a, err := s.AttachPTY(within(t), id, from)
	must(t, err)
	limit := time.AfterFunc(patience, func() { a.Close() })
	t.Cleanup(func() {
		limit.Stop()
		a.Close()
	})
	return a
}

// expect reads exactly want.
func expect(t testing.TB, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(from, got); string(got) != want {
		t.Fatalf("read %.200q and %v, want %.200q", got[:n], err, want)
	}
}

func expectExit(t *testing.T, a *link.Attachment, status int) {
	t.Helper()
	if rest, err := io.ReadAll(a); err != nil || len(rest) > 0 || a.ExitStatus() != status {
		t.Fatalf("then %.200q, %v and status %d, want status %d", rest, err, a.ExitStatus(), status)
	}
}

// counting is a script whose output is more than a ring holds, and that output.
func counting() (script, output string) {
	const last = 700_000
	var b strings.Builder
	for i := 1; i <= last; i++ {
		fmt.Fprintln(&b, i)
	}
	return fmt.Sprintf("stty -opost; seq %d; ", last), b.String()
}

func (s *sandbox) awaitExit(t *testing.T) {
	t.Helper()
	eventually(t, "the program ends", func() bool { return s.services.list()[0].status().ExitStatus != nil })
}

func TestTerminalKeepsOutputAndStatusUntilKilled(t *testing.T) {
	s := newSandbox(t)
	a := s.start(t, "1", `stty size; read line; stty size; echo "$line"; exit 3`)
	expect(t, a, "24 80\r\n")
	must(t, s.ResizePTY(within(t), "1", 100, 30))
	must(t, a.Input([]byte("hi\r")))
	expect(t, a, "hi\r\n30 100\r\nhi\r\n")
	expectExit(t, a, 3)

	if ptys := s.relink(t).PTYs; len(ptys) != 1 || ptys[0].ID != "1" || ptys[0].End != 23 || *ptys[0].ExitStatus != 3 {
		t.Errorf("a new epoch finds %+v", ptys)
	}
	a = s.attach(t, "1", 19)
	expect(t, a, "hi\r\n")
	expectExit(t, a, 3)
	if a = s.attach(t, "1", 1000); a.Offset != 23 {
		t.Errorf("attaching beyond the end starts at %d", a.Offset)
	}
	must(t, s.ResizePTY(within(t), "1", 10, 10))
	if err := s.StartPTY(within(t), link.PTY{ID: "1"}); !errors.Is(err, link.ErrPTYExists) {
		t.Errorf("starting it again gives %v", err)
	}
	must(t, errors.Join(s.KillPTY(within(t), "1"), s.KillPTY(within(t), "1")))
	if _, err := s.AttachPTY(within(t), "1", 0); !errors.Is(err, link.ErrNoPTY) {
		t.Errorf("after the kill, attaching gives %v", err)
	}
}

func TestTerminalEnds(t *testing.T) {
	s := newSandbox(t)
	t.Run("with a message if it cannot start", func(t *testing.T) {
		must(t, s.StartPTY(within(t), link.PTY{ID: "missing", Argv: []string{"no-such-agent"}}))
		a := s.attach(t, "missing", 0)
		expect(t, a, "cohort: \"no-such-agent\": command not found in the sandbox\r\n")
		expectExit(t, a, 127)
	})
	t.Run("on Ctrl-C", func(t *testing.T) {
		a := s.start(t, "interrupted", "echo ready; exec cat")
		expect(t, a, "ready\r\n")
		must(t, a.Input([]byte{3}))
		if _, err := io.ReadAll(a); err != nil || a.ExitStatus() != 130 {
			t.Errorf("it ends with %v and status %d", err, a.ExitStatus())
		}
	})
	t.Run("though a child holds it", func(t *testing.T) {
		a := s.start(t, "held", "trap '' HUP; ("+untilGo+"touch lived) & echo bye")
		expect(t, a, "bye\r\n")
		expectExit(t, a, 0)
		s.touch(t, "go")
		eventually(t, "the child goes on", func() bool { return s.exists("lived") })
	})
	t.Run("not when the program closes it for a while", func(t *testing.T) {
		a := s.start(t, "reopened", "exec <&- >&- 2>&-; sleep 0.1; echo back >/dev/tty")
		expect(t, a, "back\r\n")
		expectExit(t, a, 0)
	})
}

func TestSlowHostHoldsTheProgramBack(t *testing.T) {
	s := newSandbox(t)
	script, output := counting()
	a := s.start(t, "1", untilGo+script)
	s.touch(t, "go")
	terminal := s.services.list()[0]
	eventually(t, "the program is held", func() bool {
		terminal.mu.Lock()
		defer terminal.mu.Unlock()
		return terminal.ring.end-terminal.viewer.sent >= maxLead
	})
	// A pane beside it is not.
	expect(t, s.start(t, "2", "echo beside"), "beside\r\n")
	if end := terminal.status().End; end > 1<<20 {
		t.Errorf("the program got %d bytes ahead", end)
	}
	expect(t, a, output)
	expectExit(t, a, 0)
}

func TestWithNoHostTheRingOverwrites(t *testing.T) {
	script, output := counting()
	for name, leave := range map[string]func(*sandbox, *link.Attachment){
		"detached":      func(_ *sandbox, a *link.Attachment) { a.Close() },
		"epoch closed":  func(s *sandbox, _ *link.Attachment) { s.Close() },
		"daemon killed": func(s *sandbox, _ *link.Attachment) { s.setOffline(true) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			leave(s, s.start(t, "1", untilGo+script))
			s.touch(t, "go")
			s.awaitExit(t)
			for packer := new(compact.Packer); s.services.list()[0].packOne(packer); { // as after a pause
			}
			s.relink(t)
			a := s.attach(t, "1", 0)
			if want := int64(len(output) - ringSize); a.Offset != want {
				t.Fatalf("the output starts at %d, want %d", a.Offset, want)
			}
			expect(t, a, output[a.Offset:])
			expectExit(t, a, 0)
		})
	}
}

func TestAnEpochEndsRatherThanSkipOutput(t *testing.T) {
	s := newSandbox(t)
	script, output := counting()
	a := s.start(t, "1", untilGo+script)
	s.setOffline(true)
	s.touch(t, "go")
	s.awaitExit(t)
	s.setOffline(false)
	if got, err := io.ReadAll(a); !errors.Is(err, link.ErrDown) || !strings.HasPrefix(output, string(got)) {
		t.Errorf("read %d bytes, then %v", len(got), err)
	}
}

func TestRepliesAreRemembered(t *testing.T) {
	s := newSandbox(t)
	old := s.start(t, "1", `stty raw -echo; printf 'query'; exec cat`)
	expect(t, old, "query")
	must(t, errors.Join(old.Reply([]byte("a"), 5), old.Reply([]byte("b"), 2), old.Input([]byte("c"))))
	expect(t, old, "abc")
	s.relink(t)
	a := s.attach(t, "1", 0)
	if a.Answered != 5 {
		t.Errorf("answered up to %d, want 5", a.Answered)
	}
	expect(t, a, "queryabc")
}

func TestALateReplyIsNotTyped(t *testing.T) {
	s := newSandbox(t)
	// The reply is stuck behind a paste when the next daemon asks what was answered.
	const paste = 100 << 10
	old := s.start(t, "1", fmt.Sprintf(`stty raw -echo; printf 'query'; %s head -c %d >/dev/null; exec cat`, untilGo, paste))
	expect(t, old, "query")
	must(t, old.Input(make([]byte, paste)))
	must(t, errors.Join(old.Reply([]byte("late"), 5), old.Input([]byte("key"))))
	s.roundTrip(t)
	a := s.attach(t, "1", 5)
	s.touch(t, "go")
	if expect(t, a, "key"); a.Answered != 0 {
		t.Errorf("answered up to %d, want 0", a.Answered)
	}
}

func TestAPasteArrivesWhole(t *testing.T) {
	s := newSandbox(t)
	paste := bytes.Repeat([]byte("0123456789abcde\n"), 1<<16)
	a := s.start(t, "1", fmt.Sprintf("stty raw -echo; printf ready; head -c %d | sha256sum", len(paste)+1))
	expect(t, a, "ready")
	must(t, errors.Join(a.Input(paste), a.Input([]byte("!"))))
	expect(t, a, fmt.Sprintf("%x", sha256.Sum256(append(paste, '!'))))
}

func TestUnreadInputBlocksNothingElse(t *testing.T) {
	s := newSandbox(t)
	a := s.start(t, "deaf", `stty raw -echo; trap 'stty size' WINCH; trap '' HUP; echo $$ >pid; printf ready; while :; do sleep 0.01; done`)
	expect(t, a, "ready")
	must(t, a.Input(make([]byte, 4<<20)))
	must(t, s.ResizePTY(within(t), "deaf", 90, 20))
	expect(t, a, "20 90\n")
	other := s.start(t, "other", "exec cat")
	must(t, other.Input([]byte("k")))
	expect(t, other, "k")

	must(t, s.KillPTY(within(t), "deaf"))
	if _, err := io.ReadAll(a); !errors.Is(err, link.ErrNoPTY) {
		t.Errorf("the attachment ends with %v", err)
	}
	pid := s.pid(t, "pid")
	eventually(t, "it is killed though it ignores the hang-up", func() bool { return !isAlive(pid) })
}

func TestKillAndShutdownHangUpFirst(t *testing.T) {
	s := newSandbox(t)
	for _, id := range []string{"killed", "shut"} {
		expect(t, s.start(t, id, "trap 'touch "+id+"; exit' HUP; printf ready; while :; do sleep 0.01; done"), "ready")
	}
	must(t, s.KillPTY(within(t), "killed"))
	eventually(t, "the killed one has its say", func() bool { return s.exists("killed") })
	must(t, s.Shutdown(within(t)))
	eventually(t, "the other has its say", func() bool { return s.exists("shut") })
	if err := s.StartPTY(within(t), link.PTY{ID: "late"}); err == nil {
		t.Error("a terminal starts after the shutdown")
	}
}

func BenchmarkEcho(b *testing.B) {
	a := newSandbox(b).start(b, "1", "stty raw -echo; printf ready; exec cat")
	expect(b, a, "ready")
	for b.Loop() {
		must(b, a.Input([]byte("k")))
		expect(b, a, "k")
	}
}

func BenchmarkFlood(b *testing.B) {
	a := newSandbox(b).start(b, "1", "exec yes "+strings.Repeat("x", 100))
	b.SetBytes(1 << 20)
	for b.Loop() {
		_, err := io.CopyN(io.Discard, a, 1<<20)
		must(b, err)
	}
}

func TestATerminalStartsInTheFolderOfTheOneBesideIt(t *testing.T) {
	s := newSandbox(t)
	startsIn := func(beside, want string) {
		t.Helper()
		id := "beside " + beside
		must(t, s.StartPTY(within(t), link.PTY{ID: id, Argv: sh(`printf '%s.' "${PWD##*/}"`), Beside: beside}))
		expect(t, s.attach(t, id, 0), want+".")
	}
	home, err := s.services.resolve("")
	must(t, err)
	for id, c := range map[string]struct{ script, folder string }{
		"a shell":          {`mkdir 'café a'; cd 'café a'; echo; read x`, `café a`},
		"a job":            {`mkdir job; set -m; (cd job; echo; read x); exit`, "job"},
		"a deleted folder": {`mkdir gone 'gone (deleted)'; cd gone; rmdir ../gone; echo; read x`, filepath.Base(home)},
	} {
		expect(t, s.start(t, id, c.script), "\r\n")
		startsIn(id, c.folder)
	}
	startsIn("one that has closed", filepath.Base(home))
}
