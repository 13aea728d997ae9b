package tty

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func feed(s *term.Screen, output string) { _, _ = s.Write([]byte(output)) }

// pane returns a live layer, and the screen that it shows.
func pane(area image.Rectangle) (Layer, *term.Screen) {
	s := term.New(area.Dx(), area.Dy(), 100)
	return Layer{Area: area, Screen: func(read func(*term.Screen)) { read(s) }}, s
}

func box(area image.Rectangle) Layer {
	bar, inside := strings.Repeat("─", area.Dx()-2), strings.Repeat(" ", area.Dx()-2)
	return Layer{Area: area, Text: "╭" + bar + "╮\n" + strings.Repeat("│"+inside+"│\n", area.Dy()-2) + "╰" + bar + "╯"}
}

// rig is a compositor that draws on a Screen, with a clock of its own.
type rig struct {
	*compositor
	outer    *term.Screen
	features uint32
	now      time.Time
}

func newRig(cols, rows int, layers ...Layer) *rig {
	r := &rig{compositor: newCompositor(colorprofile.TrueColor, true), outer: term.New(cols, rows, 0), now: time.Now()}
	feed(r.outer, setUp)
	r.resize(cols, rows)
	r.show(Scene{Layers: layers})
	return r
}

// frame draws after a pause, and returns what was sent.
func (r *rig) frame() string {
	r.now = r.now.Add(framePeriod)
	r.update(r.now, false)
	sent := string(r.flush(nil, r.features))
	feed(r.outer, sent)
	return sent
}

func (r *rig) picture() string { return strings.TrimRight(r.outer.Capture(false), "\n") }

func cellsOf(s *term.Screen) [][]term.Cell {
	cols, rows := s.Size()
	_, top, _ := s.Lines()
	return Excerpt(s, top, image.Pt(cols, rows))
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomOutput(r *rand.Rand) string {
	var b strings.Builder
	for range r.IntN(12) {
		b.WriteString(pick(r,
			pick(r, "a", "x y", "            ", "界", "é", "e\u0301", "➡\ufe0f", "👩\u200d👧", "🇫🇷"),
			fmt.Sprintf("\x1b[99H\nline %d of a long log", r.Int()),
			"\x1b["+pick(r, "m", "m", "1m", "4:3m", "7m", "31m", "44m", "48;2;1;2;3m", "K", "1K", "2L", "M", "2T", "3@", "P", "?25l", "?25h", "4 q"),
			fmt.Sprintf("\x1b[%d;%dH", r.IntN(12), r.IntN(30)),
			pick(r, "\r\n", "\x1b]8;;https://example.com\a", "\x1b]8;;\a", "\x1b]8;;\a"),
		))
	}
	return b.String()
}

// expected stacks layers cell by cell.
func expected(size image.Point, layers []Layer) [][]term.Cell {
	want := cellsOf(term.New(size.X, size.Y, 0))
	for _, l := range layers {
		s := term.New(l.Area.Dx(), l.Area.Dy(), 0)
		feed(s, "\x1b[20h"+l.Text)
		if l.Screen != nil {
			l.Screen(func(live *term.Screen) { s = live })
		}
		for y, row := range cellsOf(s) {
			if y += l.Area.Min.Y; y < size.Y {
				copy(want[y][l.Area.Min.X:], row)
				separate(want[y], l.Area.Min.X)
				separate(want[y], min(l.Area.Max.X, size.X))
			}
		}
	}
	return want
}

func TestTheTerminalShowsTheScene(t *testing.T) {
	size := image.Pt(64, 14)
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		left, leftScreen := pane(image.Rect(1, 1, 31, 13))
		right, rightScreen := pane(image.Rect(32, 0, 64+int(seed%3), 14))
		left.Focused = true
		base := []Layer{box(image.Rect(0, 0, 32, 14)), left, right}
		layers := base
		r := newRig(size.X, size.Y, layers...)
		r.features = uint32(seed % 8)
		for step := range 150 {
			feed([]*term.Screen{leftScreen, rightScreen}[random.IntN(2)], randomOutput(random))
			if step%10 == 0 {
				dialog := box(image.Rect(0, 0, 20, 5).Add(image.Pt(random.IntN(50), random.IntN(12))))
				layers = append(base[:3:3], dialog)[:3+random.IntN(2)]
				r.show(Scene{Layers: layers})
			}
			sent, want := r.frame(), expected(size, layers)
			for y, row := range cellsOf(r.outer) {
				for x := range row {
					if !alike(&row[x], &want[y][x]) {
						t.Fatalf("seed %d, step %d, cell %d,%d: got %+v, want %+v after %q", seed, step, x, y, row[x], want[y][x], sent)
					}
				}
			}
			if got, want := r.outer.Cursor(), leftScreen.Cursor(); len(layers) == 3 {
				want.X, want.Y = want.X+1, want.Y+1
				if got.Visible != want.Visible || got.Visible && got != want {
					t.Fatalf("seed %d, step %d: cursor %+v, want %+v", seed, step, got, want)
				}
			}
			equal(t, "a frame with no change", r.frame(), "")
		}
	}
}

func TestEchoIsOneByteAndAllocatesNothing(t *testing.T) {
	l, s := pane(image.Rect(1, 1, 199, 49))
	l.Focused = true
	r := newRig(200, 50, box(image.Rect(0, 0, 200, 50)), l)
	r.frame()
	out, key := make([]byte, 0, 64), []byte("a")
	equal(t, "allocations", testing.AllocsPerRun(100, func() {
		_, _ = s.Write(key)
		r.update(r.now, true)
		if out = r.flush(out[:0], 0); string(out) != "a" {
			t.Fatalf("sent %q", out)
		}
	}), 0)
}

func TestScrollingSendsOneLine(t *testing.T) {
	for _, features := range []uint32{0, hasSideMargins} {
		l, s := pane(image.Rect(1, 1, 59, 23))
		r, random := newRig(80, 24, box(image.Rect(0, 0, 60, 24)), l, box(image.Rect(60, 0, 80, 24))), rand.New(rand.NewPCG(1, 0))
		r.features = features
		var sent string
		for range 30 {
			feed(s, fmt.Sprintf("\r\n%d %d", random.Int(), random.Int()))
			sent = r.frame()
		}
		if len(sent) > 130 {
			t.Errorf("with features %b, a line of 40 took %q", features, sent)
		}
	}
}

func TestAFloodIsPacedButNotItsNeighbour(t *testing.T) {
	loud, loudScreen := pane(image.Rect(0, 0, 10, 1))
	quiet, quietScreen := pane(image.Rect(0, 1, 10, 2))
	r := newRig(10, 2, loud, quiet)
	r.frame()
	r.now = r.now.Add(time.Second)
	var again time.Time
	for i := range 10 {
		feed(loudScreen, fmt.Sprint(i))
		again = r.update(r.now, false)
	}
	feed(quietScreen, "echo")
	r.update(r.now, false)
	feed(r.outer, string(r.flush(nil, 0)))
	equal(t, "during the flood", r.picture(), "012\necho")
	equal(t, "the wait", again.Sub(r.now), framePeriod)
	r.frame()
	equal(t, "after it", r.picture(), "0123456789\necho")
	equal(t, "an idle deck sets no timer", r.update(r.now.Add(framePeriod), false), time.Time{})
}

func TestASynchronizedFrameArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // A frame is held for a second of the real clock.
		l, s := pane(image.Rect(0, 0, 40, 31))
		r := newRig(40, 31, l)
		feed(s, "old")
		r.frame()
		feed(s, "\x1b[?2026h\x1b[H\x1b[2J")
		for i := range 30 {
			feed(s, fmt.Sprintf("line %d\r\n", i))
			equal(t, "sent inside the frame", r.frame(), "")
		}
		feed(s, "\x1b[?2026l\x1b[?2026h\x1b[2J")
		sent := r.frame()
		equal(t, "lines", strings.Count(r.picture(), "line"), 30)
		equal(t, "wrapped", strings.HasPrefix(sent, beginSync) && strings.HasSuffix(sent, endSync), true)
	})
}

func TestBordersStayWhateverTheWidthOfACluster(t *testing.T) {
	// Each replacement makes of the outer Screen a terminal with another opinion.
	for _, c := range []struct{ cluster, drawnAs string }{
		{"➡\ufe0f", "➡"}, {"👩\u200d👩\u200d👧", "👩👩👧"}, {"🫩", ""}, {"\ue0b0", "界"},
	} {
		l, s := pane(image.Rect(1, 1, 8, 2))
		r := newRig(12, 3, box(image.Rect(0, 0, 9, 3)), l)
		r.frame()
		for _, text := range []string{"a " + c.cluster + " b", "12345" + c.cluster} {
			feed(s, "\r\x1b[K"+text)
			r.now = r.now.Add(framePeriod)
			r.update(r.now, false)
			feed(r.outer, strings.ReplaceAll(string(r.flush(nil, 0)), c.cluster, c.drawnAs))
			row := cellsOf(r.outer)[1]
			equal(t, "from the border on, after "+text, string([]rune{row[8].Rune, row[9].Rune, row[10].Rune, row[11].Rune}), "│   ")
		}
	}
}

func TestErasingTakesAWideCharacterWhole(t *testing.T) {
	l, s := pane(image.Rect(0, 0, 9, 1))
	r := newRig(9, 1, l)
	feed(s, "界x")
	r.frame()
	feed(s, "\re\u0301")
	equal(t, "sent", r.frame(), "\r\x1b[2Xe\u0301\x1b[2G ")
}

func TestNothingOfAPanePassesThrough(t *testing.T) {
	l, s := pane(image.Rect(1, 1, 9, 2))
	r := newRig(10, 3, box(image.Rect(0, 0, 10, 3)), l)
	feed(s, "\x1b]52;c;?\a\x1b]52;c;aGk=\a\x1b]0;title\a\x1bPtmux;x\x1b\\\x1b_G\x1b\\\x1b[6n\a\u009b\u202e"+
		"\x1b]8;;file:///etc/passwd\aa\x1b]8;;https://example.com/é\ab\x1b[99;99Hc")
	r.frame()
	equal(t, "screen", r.picture(), "╭────────╮\n│ab     c│\n╰────────╯")
	equal(t, "side effects", len(r.outer.TakeEvents())+len(r.outer.TakeReplies())+len(r.outer.Title()), 0)
	row := cellsOf(r.outer)[1]
	equal(t, "links", []string{row[1].Link.String(), row[2].Link.String(), row[9].Link.String()}, []string{"", "https://example.com/%C3%A9", ""})
}

func TestTextLayers(t *testing.T) {
	r := newRig(6, 3, Layer{Area: image.Rect(0, 0, 5, 3), Text: "\x1b[1;31ma\x1b[m界界界\n\x1bPq\x1b\\x\x1b[2Jy\n\x1b]52;c;aGk=\az"})
	r.frame()
	equal(t, "screen", r.picture(), "a界界\n\ufffdy\nz")
	equal(t, "style", string(cellsOf(r.outer)[0][0].Style.AppendSGR(nil, term.Style{})), "\x1b[1;31m")
	equal(t, "events", r.outer.TakeEvents(), nil)
}

func TestASmallClientSeesTheCursor(t *testing.T) {
	l, s := pane(image.Rect(0, 0, 10, 4))
	l.Area, l.Focused = image.Rect(0, 0, 4, 2), true
	feed(s, "1\r\n2\r\n3 is long\r\n$")
	r := newRig(10, 4, l)
	r.frame()
	equal(t, "screen", r.picture(), "3 is\n$")
	equal(t, "cursor", r.outer.Cursor(), term.Cursor{X: 1, Y: 1, Visible: true})

	r.show(Scene{Layers: []Layer{l, {Area: image.Rect(0, 1, 4, 2), Text: "sure"}}})
	r.frame()
	equal(t, "visible under a dialog", r.outer.Cursor().Visible, false)
}

func TestExcerptHighlights(t *testing.T) {
	s := term.New(4, 1, 10)
	feed(s, "ab界\r\ncd\r\n")
	selection := Highlight{From: term.Pos{Line: 1}, To: term.Pos{Col: 3}, Style: term.Style{Attr: term.Reverse}}
	r := newRig(4, 2, Layer{Area: image.Rect(0, 0, 4, 2), Cells: Excerpt(s, 0, image.Pt(4, 2), selection)})
	_, sent, _ := strings.Cut(r.frame(), "\x1b[2J")
	equal(t, "sent", sent, "ab\x1b[7m界\r\nc\x1b[md")
}

func TestColoursDegrade(t *testing.T) {
	for env, want := range map[string]string{
		"TERM=xterm-256color COLORTERM=truecolor": "4:3;38;2;255;0;0;48;5;21",
		"TERM=tmux-256color COLORTERM=truecolor":  "4:3;38;2;255;0;0;48;5;21",
		"TERM=xterm-256color":                     "4;38;5;196;48;5;21",
		"TERM=linux":                              "4;91;104",
		"TERM=xterm-256color NO_COLOR=please":     "4",
		"TERM=dumb":                               "4",
	} {
		l, s := pane(image.Rect(0, 0, 4, 1))
		feed(s, "\x1b[4:3;38;2;255;0;0;48;5;21mx")
		r := newRig(4, 1, l)
		r.profile = profileOf(strings.Fields(env))
		_, sent, _ := strings.Cut(r.frame(), "\x1b[2J")
		equal(t, env, sent, "\x1b["+want+"mx")
	}
}

func TestRoundingFindsTheNearestOf256(t *testing.T) {
	var palette color.Palette
	for i := 16; i < 256; i++ {
		palette = append(palette, ansi.IndexedColor(i))
	}
	distance := func(a, b color.Color) float64 {
		x, y := color.RGBAModel.Convert(a).(color.RGBA), color.RGBAModel.Convert(b).(color.RGBA)
		return math.Hypot(math.Hypot(float64(x.R)-float64(y.R), float64(x.G)-float64(y.G)), float64(x.B)-float64(y.B))
	}
	p, r := painter{profile: colorprofile.ANSI256}, rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		c := term.RGB(uint8(r.Uint32()), uint8(r.Uint32()), uint8(r.Uint32()))
		if got, want := p.convert(c).Value(), palette.Convert(c.Value()); distance(got, c.Value()) > distance(want, c.Value())+1 {
			t.Fatalf("%v became %v, want %v", c.Value(), got, want)
		}
	}
}

func BenchmarkFrame(b *testing.B) {
	for _, load := range []struct {
		name   string
		output func(i int) string
	}{
		{"echo", func(i int) string { return "ab\r"[i%3:][:1] }},
		{"scroll", func(i int) string { return fmt.Sprintf("\r\n%d %s", i, strings.Repeat("some text ", i%15)) }},
		{"redraw", func(i int) string {
			return "\x1b[H" + strings.Repeat(fmt.Sprintf("\x1b[3%dm%d %s", i%8, i*7919, "abcdefghij"[i%5:]), 700)
		}},
	} {
		b.Run(load.name, func(b *testing.B) {
			l, s := pane(image.Rect(1, 1, 199, 49))
			l.Focused = true
			r := newRig(200, 50, box(image.Rect(0, 0, 200, 50)), l)
			var out []byte
			sent := 0
			for i := 0; b.Loop(); i++ {
				feed(s, load.output(i))
				r.update(r.now, true)
				out = r.flush(out[:0], answered)
				sent += len(out)
			}
			b.ReportMetric(float64(sent)/float64(b.N), "sent-B/op")
		})
	}
}
