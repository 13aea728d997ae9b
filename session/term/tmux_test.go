package term

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"testing"
)

// tmux is a private server that plays a program's output in a pane.
type tmux struct {
	t     *testing.T
	dir   string
	panes int
}

func startTmux(t *testing.T) *tmux {
	m := &tmux{t: t, dir: t.TempDir()}
	m.run("-f", os.DevNull, "start-server", ";", "set", "-s", "exit-empty", "off", ";", "set", "-g", "status", "off")
	t.Cleanup(func() { m.run("kill-server") })
	return m
}

func (m *tmux) run(args ...string) string {
	m.t.Helper()
	cmd := exec.Command("tmux", append([]string{"-u", "-S", "socket"}, args...)...)
	cmd.Dir, cmd.Env = m.dir, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8", "SHELL=/bin/sh"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		m.t.Fatalf("tmux %s: %v: %s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// play returns a screen that shows what tmux makes of output.
func (m *tmux) play(cols, rows int, output string) *Screen {
	m.t.Helper()
	m.panes++
	name := fmt.Sprint("pane", m.panes)
	// The answer to the last query, which alone has a 0 before its n, says that
	// tmux has read everything.
	if err := os.WriteFile(filepath.Join(m.dir, name), []byte(output+"\x1b[5n"), 0o600); err != nil {
		m.t.Fatal(err)
	}
	script := `stty raw -echo; cat $0; until read -rd n reply && [[ $reply = *'[0' ]]; do :; done; tmux wait-for -S $0; read`
	shown := m.run("new-session", "-d", "-s", name, "-x", fmt.Sprint(cols), "-y", fmt.Sprint(rows), "bash", "-c", script, name,
		";", "wait-for", name, ";", "display", "-p", "-t", name, "#{cursor_x} #{cursor_y}",
		";", "capture-pane", "-p", "-e", "-t", name, ";", "kill-session", "-t", name)
	var x, y int
	if _, err := fmt.Sscan(shown, &x, &y); err != nil {
		m.t.Fatalf("tmux printed %q: %v", shown, err)
	}
	_, shown, _ = strings.Cut(strings.TrimSuffix(shown, "\n"), "\n")
	return play(cols, rows, fmt.Sprintf("\x1b)0\x1b[20h%s\x1b[%d;%dH", shown, y+1, x+1))
}

// describe lists the cursor, the text and the style of every character. tmux
// does not report the style of all blanks.
func describe(s *Screen) string {
	b := fmt.Appendf(nil, "cursor %d,%d\n", s.Cur.X, s.Cur.Y)
	row := make([]Cell, s.Cols)
	_, top, end := s.Lines()
	for n := top; n < end; n++ {
		s.Line(n, row)
		var style Style
		for _, c := range row {
			if c.Rune != ' ' {
				b, style = c.Style.AppendSGR(b, style), c.Style
			}
			b = c.AppendText(b)
		}
		b = append(b, "|\n"...)
	}
	return strings.ReplaceAll(string(b), "\x1b", "␛")
}

func (m *tmux) agrees(cols, rows int, output string) bool {
	return describe(play(cols, rows, output)) == describe(m.play(cols, rows, output))
}

// compare fails with the shortest start of pieces that it finds to differ.
func (m *tmux) compare(cols, rows int, pieces []string) {
	m.t.Helper()
	if m.agrees(cols, rows, strings.Join(pieces, "")) {
		return
	}
	n := sort.Search(len(pieces), func(n int) bool { return !m.agrees(cols, rows, strings.Join(pieces[:n], "")) })
	before, output := strings.Join(pieces[:n-1], ""), strings.Join(pieces[:n], "")
	m.t.Fatalf("after %q\nbefore: %s\nours: %s\ntmux: %s", pieces[max(n-6, 0):n],
		describe(play(cols, rows, before)), describe(play(cols, rows, output)), describe(m.play(cols, rows, output)))
}

// A move is a piece of output and the screen that it is about to reach.
type move struct {
	*Screen
	piece string
}

// is reports whether the piece is a control sequence with one of these finals.
func (m move) is(finals string) bool {
	return strings.HasPrefix(m.piece, "\x1b[") && strings.Contains(finals, m.piece[len(m.piece)-1:])
}

func (m move) text() bool { return m.piece[0] >= ' ' || m.piece[0] == 0x0e }

// nearEnd reports whether the piece is text that may reach the end of the line.
func (m move) nearEnd() bool { return m.text() && m.Cur.X+len(m.piece) >= m.Cols }

// halvesWide reports whether the piece leaves part of a wide character's place.
func (m move) halvesWide() bool {
	halves := func(c cell) bool { return c&isWide != 0 }
	if m.nearEnd() && slices.ContainsFunc(m.grid.row(min(m.Cur.Y+1, m.Rows-1)).cells, halves) {
		return true
	}
	return (m.text() || m.is("@PXKJ")) && slices.ContainsFunc(m.grid.row(m.Cur.Y).cells[max(m.Cur.X-1, 0):], halves)
}

// knownDifferences says where some release of tmux departs from xterm, whose name
// panes carry in $TERM. The random output leaves these moves out.
var knownDifferences = map[string]func(move) bool{
	"after a full line its cursor is beyond the last column, and moves from there": func(m move) bool {
		return m.Cur.Full && !m.text() && !m.is("mHKJ") && m.piece != "\r" && m.piece != "\r\n"
	},
	"IL and DL leave its cursor's column, and act outside the scroll region": func(m move) bool {
		return m.is("LM") && (m.Cur.X > 0 || !m.inRegion())
	},
	"its REP stops at the end of the line":      func(m move) bool { return strings.HasSuffix(m.piece, "b") && m.nearEnd() },
	"its backspace goes up into a wrapped line": func(m move) bool { return m.piece == "\b" && m.Cur.X == 0 },
	"it can leave half of a wide character":     move.halvesWide,
	"it does not insert the character that wraps, and drops some that cannot wrap": func(m move) bool {
		return m.nearEnd() && m.Modes&(modeInsert|modeWrap) != modeWrap || m.Cur.Full && m.Modes&modeWrap == 0 && m.text()
	},
	"it has one saved cursor for both screens, and another for mode 1049": func(m move) bool {
		switch m.piece {
		case "\x1b8":
			return m.alternate.rows != nil
		case "\x1b[?1049h", "\x1b[?1049l":
			return m.AltScreen() == m.is("h") || m.Cur.Origin || m.Saved[0].Origin
		}
		return false
	},
	"its ICH does nothing if no character would stay": func(m move) bool { return m.is("@") && m.Cur.X+4 >= m.Cols },
	"it keeps a tab over blanks as one wide cell": func(m move) bool {
		return m.piece == "\t" && m.grid.row(m.Cur.Y).cells[m.Cur.X]&codeBits <= ' '
	},
	"in origin mode, setting a region takes its cursor to the top of the screen": func(m move) bool {
		return m.is("r") && m.Cur.Origin
	},
}

func randomPiece(r *rand.Rand, cols, rows int) string {
	return pick(r,
		pick(r, "a", "word ", "a longer run of text"), pick(r, "xyz", "é", "界", "日本語", "e\u0301", "😀", "\x0elqk\x0f"),
		pick(r, "\r", "\n", "\r\n", "\b", "\t", "\x1b7", "\x1b8", "\x1bD", "\x1bE", "\x1bM"),
		randomStyle(r),
		fmt.Sprintf("\x1b[%d%c", r.IntN(5), "@ABCDEFGLMPSTXZd"[r.IntN(16)]),
		fmt.Sprintf("\x1b[%d;%dH", r.IntN(rows+2), r.IntN(cols+2)),
		pick(r, fmt.Sprintf("\x1b[%d;%dr", 1+r.IntN(rows), 1+r.IntN(rows+2)), "\x1b[r", "\x1b[K", "\x1b[1K", "\x1b[2K", "-\x1b[3b",
			pick(r, "\x1b[J", "\x1b[1J", "\x1b[2J"), "\x1b["+pick(r, "4", "?6", "?7", "?1049")+pick(r, "h", "l")),
	)
}

func TestRandomOutputAgreesWithTmux(t *testing.T) {
	const cols, rows = 24, 8
	m := startTmux(t)
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		pieces := []string{"\x1b)0\x1b7"}
		s := play(cols, rows, pieces[0])
	next:
		for len(pieces) < 200 {
			piece := randomPiece(r, cols, rows)
			for _, differs := range knownDifferences {
				if differs(move{s, piece}) {
					continue next
				}
			}
			s.print(piece)
			pieces = append(pieces, piece)
		}
		m.compare(cols, rows, pieces)
	}
}

// The recordings are of real programs at 80×24 with TERM=xterm-256color. The
// agents were talking to a mock model, and Codex's opening animation is cut out.
func TestRecordingsAgreeWithTmux(t *testing.T) {
	m := startTmux(t)
	for _, program := range []string{"vim", "less", "top", "htop", "claude", "codex"} {
		recording, err := os.ReadFile(filepath.Join("testdata", program+".rec"))
		if err != nil {
			t.Fatal(err)
		}
		var pieces []string
		s, start := New(80, 24, 0), 0
		for i := range recording {
			if s.print(string(recording[i : i+1])); s.parser.state == inText {
				pieces, start = append(pieces, string(recording[start:i+1])), i+1
			}
		}
		const checks = 15
		for i := range checks {
			m.compare(80, 24, pieces[:len(pieces)*(i+1)/checks])
		}
	}
}
