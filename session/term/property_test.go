package term

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
)

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomStyle(r *rand.Rand) string {
	return "\x1b[" + pick(r, "", "0", "1", "2", "3", "4", "4:3", "5", "7", "9", "22", "23", "24", "27", "39", "49",
		fmt.Sprint(30+r.IntN(8)), fmt.Sprint(100+r.IntN(8)), fmt.Sprint("38;5;", r.IntN(256)),
		fmt.Sprintf("48;2;%d;%d;9", r.IntN(256), r.IntN(256))) + "m"
}

func randomText(r *rand.Rand) string {
	return pick(r, "a", "word ", "a longer run of text", "é", "界", "日本語", "e\u0301", "👍🏽", "➡\ufe0f", "👩\u200d👧", "🇫🇷")
}

// randomOutput returns anything that a program might print, sound or not.
func randomOutput(r *rand.Rand, pieces int) []byte {
	var b []byte
	for range pieces {
		b = append(b, pick(r, randomText(r), randomText(r), randomText(r), randomStyle(r),
			pick(r, "\r", "\n", "\r\n", "\b", "\t", "\a", "\x0e", "\x0f", "\x18", "\xe2\x82", "\xff", "\u200d", "\ufe0f", "\x1b[1?", "\x1b[2 "),
			"\x1b"+pick(r, "7", "8", "D", "E", "H", "M", "l", "m", "(0", "(B", "#8", "", "_x\x1b\\", "P$qm\x1b\\"),
			fmt.Sprintf("\x1b[%d%c", r.IntN(5), "@ABCDEFGIJKLMPSTXZbdghlnu"[r.IntN(25)]),
			fmt.Sprintf("\x1b[%d;%d%s", r.IntN(8), r.IntN(16), pick(r, "H", "H", "r", "s")),
			"\x1b[?"+pick(r, "5", "6", "7", "25", "45", "47", "69", "1047", "1049", "2004")+pick(r, "h", "l"),
			"\x1b]"+pick(r, "0;✳ title", "8;;https://example.com", "8;;", "4;1;#123456", "11;?", "7501;state=done")+pick(r, "\a", "\x1b\\"),
		)...)
	}
	return b
}

func stored(t testing.TB, s *Screen) []byte {
	t.Helper()
	encode, err := s.MarshalLater()
	if err != nil {
		t.Fatal(err)
	}
	return encode()
}

func restored(t testing.TB, s *Screen) *Screen {
	t.Helper()
	copied, err := Restore(stored(t, s))
	if err != nil {
		t.Fatal(err)
	}
	return copied
}

func allCells(s *Screen) []Cell {
	first, _, end := s.Lines()
	cells := make([]Cell, (end-first)*s.Cols)
	for n := first; n < end; n++ {
		s.Line(n, cells[(n-first)*s.Cols:][:s.Cols])
	}
	return cells
}

func mustMatch(t *testing.T, got, want *Screen, input []byte) {
	t.Helper()
	if !bytes.Equal(stored(t, got), stored(t, want)) || !slices.Equal(allCells(got), allCells(want)) {
		t.Fatalf("input %q:\n got %s\n%+v\nwant %s\n%+v", input, picture(got, true), got.state, picture(want, true), want.state)
	}
}

// mustBeSound checks what the comments on cell and row promise.
func mustBeSound(t *testing.T, s *Screen) {
	t.Helper()
	for _, r := range slices.Concat(s.primary.rows, s.alternate.rows, s.held.rows) {
		for x, c := range r.cells {
			tail := x+1 < len(r.cells) && r.cells[x+1] == c.blank()|isTail
			if x >= r.used && c != 0 || (c&isWide != 0) != tail || c&isTail != 0 && (x == 0 || r.cells[x-1]&isWide == 0) {
				t.Fatalf("column %d of %x, of which %d are used", x, r.cells, r.used)
			}
		}
	}
}

func TestAnySplitAndAnyRestoreGiveTheSameScreen(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		input := randomOutput(r, 150)
		whole, bytewise, revived := New(13, 6, 20), New(13, 6, 20), New(13, 6, 20)
		whole.print(string(input))
		var replies []byte
		for _, b := range input {
			bytewise.print(string([]byte{b}))
			mustBeSound(t, bytewise)
			revived.print(string([]byte{b}))
			replies = append(replies, revived.TakeReplies()...)
			revived = restored(t, revived)
		}
		mustMatch(t, bytewise, whole, input)
		mustMatch(t, revived, whole, input)
		equal(t, "replies", string(replies), string(whole.TakeReplies()))
	}
}

// A key waits for the screen's lock, so what is done under it must not grow with the history.
func TestMarshalLaterCopiesNoHistoryAndMissesNone(t *testing.T) {
	r, s := rand.New(rand.NewPCG(1, 2)), New(80, 24, 3000)
	flood := func() {
		for range 4000 {
			fmt.Fprintf(s, "%070d\r\n", r.Int())
		}
	}
	for name, goOn := range map[string]func(){
		"a flood":         flood,
		"a taller screen": func() { s.Resize(80, 200); fmt.Fprint(s, "\x1b[Hover"); s.Resize(80, 24) },
		"a reflow":        func() { s.Resize(30, 24); flood(); s.Resize(80, 24) },
	} {
		flood()
		want := stored(t, s)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		encode, err := s.MarshalLater()
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; err != nil || took > uint64(len(want))/4 {
			t.Fatalf("taking a screen of %d bytes allocated %d: %v", len(want), took, err)
		}
		if goOn(); !bytes.Equal(encode(), want) {
			t.Errorf("%s has changed what was taken before it", name)
		}
	}
}

func TestResizingLosesNoText(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := New(20, 6, 10000)
		for range 80 {
			s.print(pick(r, randomText(r), randomText(r), randomStyle(r), ".\r\n"))
		}
		s.print("$")
		text := func() string { return strings.TrimRight(s.Text(Pos{}, Pos{Line: 1 << 20}), "\n") }
		want := text()
		for range 6 {
			s.Resize(2+r.IntN(40), 1+r.IntN(10))
			mustBeSound(t, s)
			s.print("x")
			if want += "x"; text() != want {
				t.Fatalf("seed %d:\n got %q\nwant %q", seed, text(), want)
			}
		}
	}
}

func TestAppendSGRReachesAnyStyle(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	source, copied := New(2, 1, 0), New(2, 1, 0)
	for range 5000 {
		source.print(randomStyle(r) + randomStyle(r) + pick(r, "", "\x1b[58;5;3m", "\x1b[58:2::1:2:3;8;53m"))
		copied.print(string(source.Cur.Style.AppendSGR(nil, copied.Cur.Style)))
		equal(t, "style", copied.Cur.Style, source.Cur.Style)
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	// Interned strings go in clean-ups, which a busy machine runs late.
	cleanups := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	for metrics.Read(cleanups); cleanups[1].Value.Uint64() < cleanups[0].Value.Uint64(); metrics.Read(cleanups) {
		runtime.Gosched()
	}
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	long := strings.Repeat("x", 2000)
	for name, piece := range map[string]func(i int) string{
		"styles":        func(i int) string { return fmt.Sprintf("\x1b[38;2;%d;%d;%dmx", i>>16, i>>8&255, i&255) },
		"erasers":       func(i int) string { return fmt.Sprintf("\x1b[48;2;%d;%d;%dm\x1b[X", i>>16, i>>8&255, i&255) },
		"clusters":      func(i int) string { return string([]rune{0x4e00 + rune(i>>6), 0x300 + rune(i&63)}) },
		"one cluster":   func(int) string { return "a" + strings.Repeat("\u0301", 1000) },
		"links":         func(i int) string { return fmt.Sprintf("\x1b]8;;https://example.com/%d%s\ax", i, long) },
		"endless OSC":   func(i int) string { return "\x1b]52;c;"[min(i, 1)*7:] + long },
		"unread":        func(int) string { return strings.Repeat("\x1b[6n", 50) + "\x1b]9;" + long + "\a" },
		"pushed stacks": func(int) string { return "\x1b]2;" + long + "\a\x1b[22t" + strings.Repeat("\x1b[>1u", 100) },
	} {
		t.Run(name, func(t *testing.T) {
			before := heapInUse()
			s := New(100, 40, 100)
			for i, size := 0, 0; i < 400_000 && size < 24<<20; i++ {
				text := piece(i)
				s.print(text)
				size += len(text)
			}
			if grown := heapInUse() - before; grown > 5<<20 {
				t.Errorf("the screen holds %d bytes", grown)
			}
			mustBeSound(t, s)
		})
	}
}

func TestCollectingKeepsWhatIsShown(t *testing.T) {
	s := play(10, 2, "\x1b[1;31m\x1b]8;;https://example.com\a👍🏽\x1b]8;;\a\r\n")
	want := cellAt(s, 0, 0)
	for i := range 3 * spareEntries {
		s.print(fmt.Sprintf("\x1b[38;2;0;%d;%dm\rx", i>>8, i&255))
	}
	equal(t, "cell", cellAt(s, 0, 0), want)
}

func TestRestoreRefusesDamage(t *testing.T) {
	data := stored(t, play(10, 3, "some\r\nmore\r\nlines\r\nof text"))
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{data[:i], flipped} {
			if _, err := Restore(damaged); err == nil {
				t.Fatalf("accepted damage at byte %d", i)
			}
		}
	}
	data[0]++
	if _, err := Restore(sealed(data[:len(data)-crc32.Size])); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format gave %v", err)
	}
}

// testdata/v1.screen stands for what users have stored. It must never change.
func TestFormat1StillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.screen")
	if err != nil {
		t.Fatal(err)
	}
	s, err := Restore(data)
	if err != nil {
		t.Fatal(err)
	}
	want := play(10, 2, "\x1b]2;title\a\x1b[?2004h\x1b[>1u\x1b[1;38;2;1;2;3m\x1b]8;;https://example.com\aa wrapped line\r\n界👍🏽\x1b[?1049halt\x1b[3")
	equal(t, "state", s.state, want.state)
	for _, then := range []string{"1mx", "\x1b[?1049l"} {
		s.print(then)
		want.print(then)
		equal(t, "cells", allCells(s), allCells(want))
	}
}

func sealed(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))
}

func FuzzWrite(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(randomOutput(rand.New(rand.NewPCG(seed, 1)), 40), uint8(seed*7), uint8(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte, cut, size uint8) {
		at := min(int(cut), len(input))
		whole, split := play(9, 4, string(input)), restored(t, play(9, 4, string(input[:at])))
		split.print(string(input[at:]))
		mustMatch(t, split, whole, input)
		mustBeSound(t, whole)
		whole.Resize(int(size&15), int(size>>4))
		whole.print(string(input))
		mustBeSound(t, restored(t, whole))
		mustBeSound(t, whole)
	})
}

func FuzzRestore(f *testing.F) {
	for seed := range uint64(10) {
		data := stored(f, play(9, 4, string(randomOutput(rand.New(rand.NewPCG(seed, 2)), 80))))
		f.Add(data[:len(data)-crc32.Size])
	}
	output := string(randomOutput(rand.New(rand.NewPCG(0, 3)), 40))
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := Restore(sealed(body))
		if err != nil {
			return
		}
		s.print(output)
		s.Resize(5, 7)
		mustBeSound(t, s)
		if strings.Contains(s.Capture(true), "\x1b") {
			t.Error("a control came back as text")
		}
	})
}
