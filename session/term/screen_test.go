package term

import (
	"fmt"
	"image"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func play(cols, rows int, input string) *Screen {
	s := New(cols, rows, 100)
	s.print(input)
	return s
}

func (s *Screen) print(input string) { _, _ = s.Write([]byte(input)) }

// picture returns the rows joined with bars, without the empty ones at the end.
func picture(s *Screen, history bool) string {
	return strings.ReplaceAll(strings.TrimRight(s.Capture(history), "\n"), "\n", "|")
}

func cellAt(s *Screen, x, y int) Cell {
	row, frame := make([]Cell, s.Cols), s.Frame()
	frame.Row(y, row)
	return row[x]
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

const fourRows = "1\r\n2\r\n3\r\n4"

func TestSequences(t *testing.T) {
	for _, c := range []struct {
		name, input, want string
		x, y              int
	}{
		{"wrap", "0123456789ab", "0123456789|ab", 2, 1},
		{"a full line waits to wrap", "0123456789\r\nb", "0123456789|b", 1, 1},
		{"no wrap", "\x1b[?7l0123456789ab", "012345678b", 9, 0},
		{"reverse wrap", "\x1b[?45h0123456789a\b\bX", "012345678X|a", 9, 0},
		{"erase spares the last column", "0123456789\x1b[Ka", "0123456789|a", 1, 1},
		{"erase left", "abcdef\x1b[3G\x1b[1K", "   def", 2, 0},
		{"erase characters", "abcdef\x1b[2G\x1b[2X", "a  def", 1, 0},
		{"insert mode", "abc\r\x1b[4hXY", "XYabc", 2, 0},
		{"insert and delete characters", "abcdef\r\x1b[2P\x1b[C\x1b[3@", "c   def", 1, 0},
		{"repeat", "a\x1b[3b界\x1b[b", "aaaa界界", 8, 0},
		{"tabs", "\x1b[3g\x1b[4G\x1bH\r\ta\tb\x1b[Zc", "   c     b", 4, 0},
		{"line drawing", "\x1b(0lqk\x1b(Bq\x1b)0\x0ex\x0fx", "┌─┐q│x", 6, 0},
		{"scroll region", fourRows + "\x1b[2;3r\x1b[3H\nx", "1|3|x|4", 1, 2},
		{"reverse index", fourRows + "\x1b[2;3r\x1b[2H\x1bMx", "1|x|2|4", 1, 1},
		{"insert and delete lines", fourRows + "\x1b[2H\x1b[L\x1b[H\x1b[M", "|2|3", 0, 0},
		{"origin mode", "\x1b[2;3r\x1b[?6ha\x1b[9;2Hb", "|a| b", 2, 2},
		{"side margins wrap", "\x1b[?69h\x1b[3;5s\x1b[3Gabcde", "  abc|  de", 4, 1},
		{"side margins scroll", "abcd\r\nefgh\x1b[?69h\x1b[2;3s\x1b[S", "afgd|e  h", 0, 0},
		{"memory lock", "1\r\n\x1bl2\r\n3\r\n4\r\n5", "1|3|4|5", 1, 3},
		{"save and restore", "ab\x1b7\x1b[3;3Hc\x1b8d", "abd||  c", 3, 0},
		{"alternate screen", "ab\x1b[?1049h\x1b[3Hvim\x1b[?1049lc", "abc", 3, 0},
		{"newline mode", "\x1b[20ha\nb", "a|b", 1, 1},
		{"soft reset", "\x1b[4h\x1b(0ab\r\x1b[!pq", "q␉", 1, 0},
		{"full reset", "\x1b[?1049h\x1b[2;3r\x1b(0a\x1bcq", "q", 1, 0},
		{"a wide character wraps whole", "012345678界", "012345678|界", 2, 1},
		{"half a wide character goes with the other", "界界界\x1b[2Ga\x1b[5Gb", " a界b", 5, 0},
		{"combining mark", "e\u0301x", "e\u0301x", 2, 0},
		{"combining mark in the last column", "012345678e\u0301", "012345678e\u0301", 9, 0},
		{"emoji selector", "➡\ufe0fx1\ufe0f\u20e3", "➡\ufe0fx1\ufe0f\u20e3", 5, 0},
		{"emoji selector in the last column", "012345678➡\ufe0f", "012345678|➡\ufe0f", 2, 1},
		{"joined emoji", "👩\u200d👩\u200d👧👍🏽👍", "👩\u200d👩\u200d👧👍🏽👍", 6, 0},
		{"flags", "🇫🇷🇯🇵", "🇫🇷🇯🇵", 4, 0},
		{"Hangul in parts", "\u1112\u1161\u11ab", "\u1112\u1161\u11ab", 2, 0},
		{"bad UTF-8", "a\xffb\xe2\x82c", "a\ufffdb\ufffd\ufffdc", 6, 0},
		{"C1 and bidi controls", "a\u009b1m\u202eb", "a1mb", 4, 0},
		{"a control inside a sequence", "ab\x1b[\r3Cc", "ab c", 4, 0},
		{"a cancelled sequence", "\x1b[3\x18a\x1b]0;b\x1ac", "ac", 2, 0},
		{"unknown strings", "\x1b_Gi=1\a;x\x1b\\\x1bPq#0\x1b\\\x1b]1337;x\aa", "a", 1, 0},
		{"huge parameters", "\x1b[99999999999999999999;99999999999999999999Ha", "|||         a", 9, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := play(10, 4, c.input)
			equal(t, "screen", picture(s, false), c.want)
			equal(t, "cursor", [2]int{s.Cur.X, s.Cur.Y}, [2]int{c.x, c.y})
		})
	}
}

func TestTitleMayHoldTheByteOfST(t *testing.T) {
	s := play(40, 5, "\x1b]0;✳ a title\a\x1b[1;1H> abc")
	equal(t, "screen", picture(s, false), "> abc")
	equal(t, "title", s.Title(), "✳ a title")
	s.print("\x1b[22;0;0t\x1b]2;vi\u202em\u009b\x1b\\")
	equal(t, "title without controls", s.Title(), "vim")
	s.print("\x1b[23;0;0t")
	equal(t, "popped title", s.Title(), "✳ a title")
}

func TestMarginBeyondTheScreenIsClamped(t *testing.T) {
	equal(t, "screen", picture(play(40, 27, "\x1b[1;29rtop\x1b[H\x1bM"), false), "|top")
}

func TestStyles(t *testing.T) {
	for params, want := range map[string]Style{
		"1;2;3;5;7;8;9;53":               {Attr: Bold | Faint | Italic | Blink | Reverse | Conceal | Strike | Overline},
		"1;2;3;22":                       {Attr: Italic},
		"4:3;58:2::1:2:3":                {Attr: CurlyUnderline, Underline: RGB(1, 2, 3)},
		"4;4:0;21":                       {Attr: DoubleUnderline},
		"31;102":                         {Fg: basicColor | 1, Bg: basicColor | 10},
		"38;5;200;48;2;1;2;3;1":          {Fg: indexedColor | 200, Bg: RGB(1, 2, 3), Attr: Bold},
		"38:2:1:2:3;48:5:7":              {Fg: RGB(1, 2, 3), Bg: indexedColor | 7},
		"31;38;5;256;48;2;300;0;0;58;2;": {Fg: basicColor | 1},
		"1;31;;4":                        {Attr: Underline},
	} {
		equal(t, params, cellAt(play(4, 1, "\x1b["+params+"mx"), 0, 0).Style, want)
	}
}

func TestErasingUsesTheBackgroundAlone(t *testing.T) {
	for _, erase := range []string{"\x1b[K", "\x1b[2J", "\x1b[4X", "\x1b[L", "\x1b[4P", "\x1b[4@", "\x1b[2S"} {
		equal(t, erase, cellAt(play(4, 2, "\x1b[4;31;44m"+erase), 3, 0).Style, Style{Bg: basicColor | 4})
	}
}

func TestPaletteBelongsToThePane(t *testing.T) {
	s := play(4, 1, "\x1b[31mx")
	frame := s.Frame()
	before := frame.Stamp(0)
	s.print("\x1b]4;1;rgb:01/02/03\x1b\\\x1b]11;#040506\a\x1b[?5h")
	equal(t, "redefined", cellAt(s, 0, 0).Style, Style{Fg: RGB(1, 2, 3), Bg: RGB(4, 5, 6), Attr: Reverse})
	equal(t, "the row counts as changed", frame.Stamp(0) != before, true)
	s.print("\x1b]104\a\x1b]111\a\x1b[?5l")
	equal(t, "reset", cellAt(s, 0, 0).Style, Style{Fg: basicColor | 1})
}

func TestLinksLastIntoTheHistory(t *testing.T) {
	s := play(10, 1, "\x1b]8;id=1;https://example.com/a;b\x1b\\a\x1b[mb\x1b]8;;\x1b\\c\r\n")
	row := make([]Cell, 3)
	s.Line(0, row)
	equal(t, "links", fmt.Sprint(row[0].Link, row[1].Link, row[2].Link), "https://example.com/a;b https://example.com/a;b ")
}

func TestReplies(t *testing.T) {
	for query, want := range map[string]string{
		"\x1b[5;10H\x1b[6n":              "\x1b[5;10R",
		"\x1b[3;9r\x1b[?6h\n\x1b[?6n":    "\x1b[?2;1R",
		"\x1b[5n":                        "\x1b[0n",
		"\x1b]7501;?\x1b\\\x1b[c":        "\x1b]7501;?\x1b\\\x1b[?62;22c",
		"\x1b]11;?\a":                    "\x1b]11;rgb:fafa/f0f0/e6e6\a",
		"\x1b]10;?\x1b\\":                "\x1b]10;rgb:1010/2020/3030\x1b\\",
		"\x1b]4;196;?\a":                 "\x1b]4;196;rgb:ffff/0000/0000\a",
		"\x1b[?996n":                     "\x1b[?997;2n",
		"\x1b[?2026$p\x1b[?7$p\x1b[9$p":  "\x1b[?2026;2$y\x1b[?7;1$y\x1b[9;0$y",
		"\x1b[>5u\x1b[>1u\x1b[<u\x1b[?u": "\x1b[?5u",
		"\x1b[>1u\x1b[=2;2u\x1b[?u":      "\x1b[?3u",
		"\x1b[>1u\x1b[?1049h\x1b[?u":     "\x1b[?0u",
		"\x1b[>4;2m\x1b[?4m":             "\x1b[>4;2m",
		"\x1b[18t":                       "\x1b[8;24;80t",
		"\x1b[1;4:3m\x1bP$qm\x1b\\":      "\x1bP1$r0;1;4:3m\x1b\\",
		"\x1b[5 q\x1bP$q q\x1b\\":        "\x1bP1$r5 q\x1b\\",
		"\x1bP+q436f\x1b\\":              "\x1bP1+r436F=323536\x1b\\",
		"\x1b]4;1;?\a":                   "\x1b]4;1;rgb:0101/0202/0303\a",
		"\x1b[14t\x1b[16t":               "\x1b[4;504;800t\x1b[6;21;10t",
		"\x1b[?2048h":                    "\x1b[48;24;80;504;800t",
		"\x1b[?2031$p\x1b[?2048$p":       "\x1b[?2031;2$y\x1b[?2048;2$y",
		"\x1b[?2031h\x1b[?2031$p":        "\x1b[?2031;1$y",
		"\x1b[?2027l\x1b[?2027$p":        "\x1b[?2027;3$y",
		"\x1b]11;#000000\a\x1b[?996n":    "\x1b[?997;1n",
		"\x1b[=c\x1b[>0q":                "\x1bP!|00000000\x1b\\\x1bP>|cohort\x1b\\",
		"\x1bP+q696e646e\x1b\\":          "\x1bP1+r696E646E=1B5B257031256453\x1b\\",
		// None of these may repeat the program's text or read the clipboard.
		"\x1bP$qrm -rf\x1b\\":     "\x1bP0$r\x1b\\",
		"\x1bP+qrm -rf\x1b\\":     "\x1bP0+r\x1b\\",
		"\x1b]2;rm -rf\a\x1b[21t": "",
		"\x1b]52;c;?\a":           "",
	} {
		s := New(80, 24, 0)
		s.SetOuter(Outer{Foreground: RGB(0x10, 0x20, 0x30), Background: RGB(0xfa, 0xf0, 0xe6), BasicColors: [16]Color{1: RGB(1, 2, 3)}, CellPixels: image.Pt(10, 21)})
		s.print(query)
		equal(t, fmt.Sprintf("%q", query), string(s.TakeReplies()), want)
		equal(t, "left over", len(s.TakeReplies())+len(s.TakeEvents()), 0)
	}
}

func TestReportsGoOnceToAProgramThatAsked(t *testing.T) {
	s, light := New(80, 24, 0), Outer{Scheme: Light}
	reports := func(what, want string) {
		t.Helper()
		s = restored(t, s)
		equal(t, what, string(s.TakeReports()), want)
	}
	s.Resize(40, 10)
	s.SetOuter(light)
	s.print("\x1b[?2031;2048h")
	reports("changes before it asked", "")
	s.SetOuter(light)
	s.Resize(40, 10)
	reports("no change", "")
	s.SetOuter(Outer{Background: RGB(9, 9, 9)})
	reports("a dark background", "\x1b[?997;1n")
	s.SetOuter(Outer{Background: RGB(9, 9, 30)})
	reports("another dark one", "\x1b[?997;1n")
	s.SetOuter(light)
	s.Resize(30, 10)
	s.Resize(20, 5)
	reports("several changes", "\x1b[48;5;20;80;160t\x1b[?997;2n")
	s.print("\x1b]11;?\a")
	equal(t, "the background of a terminal that only says light", string(s.TakeReplies()), "\x1b]11;rgb:ffff/ffff/ffff\a")
	s.SetOuter(Outer{Scheme: Light, CellPixels: image.Pt(10, 20)})
	reports("a larger font", "\x1b[48;5;20;100;200t")
	for _, end := range []string{"\x1b[?2031;2048l", "\x1bc"} {
		s.print("\x1b[?2031;2048h")
		s.Resize(s.Cols+1, 5)
		s.SetOuter(Outer{Background: RGB(0, 0, uint8(s.Cols))})
		s.print(end)
		reports("after the program has left", "")
	}
}

func TestEvents(t *testing.T) {
	s := play(10, 2, "\a\a\x1b]9;built\a\x1b]9;4;1;50\a\x1b]777;notify;Codex;a;b\a\x1b]52;c;b2xk\a\x1b]52;;bmV3IQ==\a")
	equal(t, "events", s.TakeEvents(), []Event{
		{Kind: Bell}, {Kind: Notification, Text: "built"},
		{Kind: Notification, Title: "Codex", Text: "a;b"}, {Kind: Clipboard, Text: "new!"},
	})
}

func TestStatus(t *testing.T) {
	s := New(10, 2, 0)
	for _, step := range [][2]string{
		{"state=working:app=codex", "working"},
		{"app=claude:state=blocked:kind=permission:msg=aGk=", "blocked"},
		{"state=dancing", "blocked"},
		{"state=done:id=task", "blocked"},
		{"state=clear", ""},
	} {
		s.print("\x1b]7501;" + step[0] + "\x1b\\")
		equal(t, step[0], s.Status(), step[1])
	}
}

func TestSynchronizedFrames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(4, 2, "a\x1b[?2026h\x1b[H\x1b[2Jb")
		equal(t, "inside a frame", cellAt(s, 0, 0).Rune, 'a')
		s.print("\x1b[?2026l\x1b[?2026h\rc")
		equal(t, "inside the next one", cellAt(s, 0, 0).Rune, 'b')
		time.Sleep(holdTime - time.Millisecond)
		s.print("\x1b[?2026h")
		equal(t, "holding just before the time-out", s.Holding(), true)
		time.Sleep(time.Millisecond)
		equal(t, "after the time-out", cellAt(s, 0, 0).Rune, 'c')
	})
}

func TestHistory(t *testing.T) {
	s := New(10, 2, 3)
	for i := range 8 {
		s.print(fmt.Sprint(i, "\r\n"))
	}
	equal(t, "kept", picture(s, true), "4|5|6|7")
	equal(t, "line 5 has its number", s.Text(Pos{5, 0}, Pos{5, 9}), "5")
	s.print("\x1b[?1049ha\r\nb\r\nc\r\n\x1b[?1049l")
	equal(t, "the alternate screen adds nothing", picture(s, true), "4|5|6|7")
	frozen := s.Freeze()
	s.print("\x1b[H\x1b[2J")
	equal(t, "clearing keeps the screen", picture(s, true), "5|6|7")
	s.print("\x1b[3J")
	equal(t, "erased", picture(s, true), "")
	equal(t, "the frozen copy", picture(frozen, true), "4|5|6|7")

	// Codex prints its transcript by scrolling the rows above its prompt.
	equal(t, "a region at the top", picture(play(10, 4, fourRows+"\x1b[1;2r\x1b[2H\nx"), true), "1|2|x|3|4")
}

func TestANarrowScreenCostsNoHistory(t *testing.T) {
	for name, line := range map[string]string{
		"plain": strings.Repeat("x", 95), "wrapped already": strings.Repeat("y", 400), "wide and coloured": "\x1b[31m" + strings.Repeat("界", 40) + "\x1b[m",
	} {
		s := New(120, 30, 1000)
		for i := range 900 {
			s.print(fmt.Sprintf("%04d %s\r\n", i, line))
		}
		want := s.Capture(true)
		for _, cols := range []int{20, 2} {
			s.Resize(cols, 5)
			s = restored(t, s)
			s.Resize(120, 30)
			if got := s.Capture(true); got != want || !strings.HasPrefix(got, "0000 ") {
				t.Errorf("%s: after %d columns, %d of %d bytes are left", name, cols, len(got), len(want))
			}
		}
	}
}

func TestALineWithoutEndTakesBoundedMemory(t *testing.T) {
	const limit = 100
	for _, cols := range []int{2, 80} {
		s := New(cols, 5, limit)
		s.print(strings.Repeat("x", 3<<20))
		var held int
		for _, b := range s.history.blocks {
			held += len(b.data) + endBytes*len(b.ends)
		}
		if held < limit*bytesPerLine || held > 4*limit*bytesPerLine+2*blockSize {
			t.Errorf("at %d columns the history holds %d bytes", cols, held)
		}
	}
}

func TestTextJoinsWrappedLines(t *testing.T) {
	s := play(6, 3, "ab cd efg界界x  \r\nend")
	equal(t, "all", s.Text(Pos{0, 0}, Pos{3, 9}), "ab cd efg界界x\nend")
	equal(t, "backwards from half a character", s.Text(Pos{2, 0}, Pos{1, 4}), "界界")
}

func TestResize(t *testing.T) {
	for _, c := range []struct {
		name, input string
		sizes       [][2]int
		then, want  string
	}{
		{"narrower", "0123456789", [][2]int{{5, 4}}, "x", "01234|56789|x"},
		{"and back", "0123456789", [][2]int{{5, 4}, {10, 4}}, "", "0123456789"},
		{"wider", "0123456789ab", [][2]int{{20, 4}}, "x", "0123456789abx"},
		{"wide characters", "a界界界界界", [][2]int{{4, 4}, {12, 4}}, "x", "a界界界界界x"},
		{"the cursor stays on its character", "0123456789\x1b[8G", [][2]int{{4, 4}}, "x", "0123|456x|89"},
		{"a prompt keeps its space", "1234$ ", [][2]int{{5, 4}, {10, 4}}, "x", "1234$ x"},
		{"a coloured bar makes no lines", "\x1b[44mab\x1b[K\x1b[m\r\n", [][2]int{{4, 4}}, "x", "ab|x"},
		{"shorter", fourRows, [][2]int{{10, 2}}, "x", "3|4x"},
		{"and taller again", fourRows, [][2]int{{10, 2}, {10, 5}}, "x", "1|2|3|4x"},
		{"a cleared screen stays clear", fourRows + "\x1b[H\x1b[2J$", [][2]int{{12, 6}}, "", "$"},
		{"the alternate screen is cropped", "\x1b[?1049h012界56789", [][2]int{{4, 4}}, "", "012"},
		{"the primary one behind it is not", "0123456\x1b[?1049h", [][2]int{{4, 4}}, "\x1b[?1049lx", "0123|456x"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := play(10, 4, c.input)
			for _, size := range c.sizes {
				s.Resize(size[0], size[1])
			}
			s.print(c.then)
			equal(t, "screen", picture(s, false), c.want)
		})
	}
}

func TestRestart(t *testing.T) {
	s := play(10, 3, "1\r\n2\r\n$ vim\x1b[?1049h\x1b[?1000h\x1b[>1u\x1b[31m\x1b]7501;state=working\a\x1b[?2026h\x1b]0;cut sh")
	s.Restart()
	s.print("$")
	equal(t, "text", picture(s, true), "1|2|$ vim|$")
	equal(t, "modes", []any{s.AltScreen(), s.WantsMouse(), s.Holding(), s.Status(), cellAt(s, 0, 2).Style}, []any{false, false, false, "", Style{}})

	s = play(10, 3, "1\r\n")
	s.Restart()
	equal(t, "the row of a cursor that was on a fresh line", s.Cursor().Y, 1)
}
