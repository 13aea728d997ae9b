package tty

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"cohort/session/term"
)

// outer is the user's terminal, played by a second Screen.
type outer struct {
	mu     sync.Mutex
	screen *term.Screen
	got    bytes.Buffer
	keys   *io.PipeWriter
	typed  chan string
}

func (o *outer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.got.Write(p)
	_, _ = o.screen.Write(p)
	if replies := slices.Clone(o.screen.TakeReplies()); len(replies) > 0 {
		go o.keys.Write(replies) //nolint:errcheck // The test may be over.
	}
	return len(p), nil
}

func openInline(t *testing.T, cols, rows int, before string) (*Inline, *outer) {
	in, keys := io.Pipe()
	t.Cleanup(func() { keys.Close() })
	o := &outer{screen: term.New(cols, rows, 100_000), keys: keys, typed: make(chan string, 1000)}
	o.screen.SetOuter(term.Outer{Background: term.RGB(0xff, 0xfe, 0xfd)})
	_, _ = o.screen.Write([]byte(before))
	inline := NewInline(in, o, []string{"TERM=xterm-256color", "COLORTERM=truecolor"}, cols, rows, func(input []byte, _ string) { o.typed <- string(input) })
	t.Cleanup(func() { inline.Close() })
	return inline, o
}

func TestInlineShowsWhatTheScreenHas(t *testing.T) {
	pieces := []string{
		"word ", "a longer run of text that wraps ", "日本語", "é", "\r\n", "\r\n", "\r\n\r\n\r\n", "\r", "\b", "\t", "\x1b[31m", "\x1b[44m", "\x1b[m",
		"\x1b[A", "\x1b[3B", "\x1b[2C", "\x1b[K", "\x1b[1K", "\x1b[J", "\x1b[2;3H", "\x1b[L", "\x1b[M", "\x1b[2P", "\x1b[2@", "\x1bM", "\x1b[S",
		"\x1b[?1049h", "\x1b[?1049l", "\x1b[?1049l",
	}
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		cols, rows, above := 4+random.IntN(30), 2+random.IntN(8), random.IntN(12)
		inline, o := openInline(t, cols, rows, strings.Repeat("old\r\n", above))
		var written string
		for range 30 {
			var output string
			for range random.IntN(6) {
				output += pieces[random.IntN(len(pieces))]
			}
			written += output
			_, _ = inline.Write([]byte(output))
			if differs := compareInline(inline, o, above); differs != "" {
				t.Fatalf("seed %d, %d×%d under %d lines, after %q: %s", seed, cols, rows, above, written, differs)
			}
		}
	}
}

func compareInline(inline *Inline, o *outer, above int) string {
	inline.mu.Lock()
	defer inline.mu.Unlock()
	want, got := inline.screen, o.screen
	first, top, end := want.Lines()
	_, outerTop, _ := got.Lines()
	if want.AltScreen() != got.AltScreen() {
		return "it is on the other screen"
	} else if want.AltScreen() {
		first, above = top, outerTop-top
	} else if text := got.Capture(true); !strings.HasPrefix(text, strings.Repeat("old\n", above)) {
		return "the earlier text is changed:\n" + text
	}
	cols, _ := want.Size()
	a, b := make([]term.Cell, cols), make([]term.Cell, cols)
	for n := first; n < end; n++ {
		want.Line(n, a)
		got.Line(n+above, b)
		if !slices.EqualFunc(a, b, func(a, b term.Cell) bool { return alike(&a, &b) }) {
			return fmt.Sprintf("line %d differs:\n%s\nwant:\n%s", n, got.Capture(true), want.Capture(true))
		}
	}
	if a, b := want.Cursor(), got.Cursor(); a.X != b.X || top+a.Y+above != outerTop+b.Y {
		return fmt.Sprintf("the cursor is at %+v, not %+v", b, a)
	}
	return ""
}

func TestInlineKeepsAFloodAndLongLinesWhole(t *testing.T) {
	inline, o := openInline(t, 20, 5, "")
	var text strings.Builder
	for n := range 20_000 {
		fmt.Fprintf(&text, "%d%s\n", n, strings.Repeat("x", n%50))
	}
	_, _ = inline.Write([]byte(strings.ReplaceAll(text.String(), "\n", "\r\n")))
	first, _, end := o.screen.Lines()
	if got := o.screen.Text(term.Pos{Line: first}, term.Pos{Line: end - 1}); got != text.String() {
		t.Errorf("the terminal has %d bytes, not %d, and starts %.300q", len(got), text.Len(), got)
	}
}

func TestInlineFollowsAResize(t *testing.T) {
	inline, o := openInline(t, 30, 8, "host$ cohort shell\r\n")
	shows := func(want string) {
		t.Helper()
		first, _, end := o.screen.Lines()
		if got := strings.TrimSpace(o.screen.Text(term.Pos{Line: first}, term.Pos{Line: end})); got != "host$ cohort shell\n"+want {
			t.Fatalf("the terminal has %q", got)
		}
	}
	long := strings.Repeat("0123456789", 4)
	_, _ = inline.Write([]byte(long + "\r\nbusy\r\n$ "))
	for _, cols := range []int{12, 50} {
		o.screen.Resize(cols, 8)
		inline.Resize(cols, 8, func() {})
		shows(long + "\nbusy\n$")
	}
	_, _ = inline.Write([]byte("\x1b[A\rdone\r\n"))
	shows(long + "\ndone\n$")
}

func TestInlineClearsByScrollingWhatWasThereAway(t *testing.T) {
	for _, clear := range []string{"\x1b[H\x1b[2J", "\x1b[H\x1b[2J\x1b[3J", "\x1b[3J\x1b[H\x1b[2J"} {
		inline, o := openInline(t, 40, 9, "host$ ssh\r\n")
		_, _ = inline.Write([]byte("$ clear\r\n"))
		_, _ = inline.Write([]byte(clear + "$"))
		if shown, all := o.screen.Capture(false), o.screen.Capture(true); strings.TrimSpace(shown) != "$" || !strings.HasPrefix(all, "host$ ssh\n") {
			t.Errorf("after %q the terminal shows %q, of %q", clear, shown, all)
		}
	}
}

func TestInlinePassesNoSequenceOn(t *testing.T) {
	inline, o := openInline(t, 40, 5, "host$ ssh\r\n")
	_, _ = inline.Write([]byte("\x1b]52;c;RVZJTA==\a\x1b]52;c;?\a\x1b]2;EVIL\a\x1b[21t\x1bP$qEVIL\x1b\\\x1b]1337;File=EVIL\a\x1b_GEVIL\x1b\\" +
		"\x1b]8;;file:///EVIL\x1b\\\x1b[9A\x1b[H\x1b[2J\x1b[3Jshown\x1b[?1049h\x1b[?1003h\x1b[>1u\x1b[?25l"))
	if !o.screen.WantsMotion() || !o.screen.WantsExactKeys() {
		t.Error("the terminal was not asked for the input that the program wants")
	}
	inline.Close()
	if got := o.got.String(); strings.Contains(got, "EVIL") || strings.Contains(got, "]52") || strings.Contains(got, "21t") {
		t.Errorf("the terminal got %q", got)
	}
	if s := o.screen; !strings.HasPrefix(s.Capture(true), "host$ ssh\nshown\n") || s.AltScreen() || s.WantsMouse() || s.WantsExactKeys() || !s.Cursor().Visible {
		t.Errorf("the terminal was not put back: %q", o.got.String())
	}
}

func TestInlineAnswersWithTheTerminalsColours(t *testing.T) {
	inline, o := openInline(t, 40, 5, "")
	_, _ = inline.Write([]byte("\x1b]11;?\a\x1b[?1h"))
	if got := <-o.typed; !strings.Contains(got, "ffff/fefe/fdfd") {
		t.Errorf("the program was told %q", got)
	}
	_, _ = o.keys.Write([]byte("\x1b[A"))
	if got := <-o.typed; got != "\x1bOA" {
		t.Errorf("the program got %q for Up", got)
	}
}
