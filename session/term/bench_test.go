package term

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// workload returns about a megabyte of lines for a screen of 200×50.
func workload(line func(r *rand.Rand, n int) string) []byte {
	r := rand.New(rand.NewPCG(1, 0))
	var b []byte
	for n := 0; len(b) < 1<<20; n++ {
		b = append(b, line(r, n)...)
	}
	return b
}

func words(r *rand.Rand, n int, word func() string) string {
	var b strings.Builder
	for range n/2 + r.IntN(n) {
		b.WriteString(word())
	}
	return b.String()
}

func word(r *rand.Rand) string {
	return pick(r, "the ", "compiler ", "returns ", "a ", "value; ", "if ", "nothing ")
}

func asciiLine(r *rand.Rand, _ int) string {
	return words(r, 16, func() string { return word(r) }) + "\r\n"
}

func BenchmarkWrite(b *testing.B) {
	for _, load := range []struct {
		name string
		line func(r *rand.Rand, n int) string
	}{
		{"ascii", asciiLine},
		{"colour", func(r *rand.Rand, _ int) string {
			return words(r, 16, func() string { return fmt.Sprintf("\x1b[38;5;%dm%s\x1b[0m", r.IntN(256), word(r)) }) + "\r\n"
		}},
		{"truecolour", func(r *rand.Rand, _ int) string {
			return words(r, 16, func() string {
				return fmt.Sprintf("\x1b[38;2;%d;%d;%dm%s", r.IntN(256), r.IntN(256), r.IntN(256), word(r))
			}) + "\r\n"
		}},
		{"cjk", func(r *rand.Rand, _ int) string {
			return words(r, 16, func() string {
				return pick(r, "日本語の", "文字列を", "表示する。", "한국어 ", "😀 ", "👍🏽", "👩\u200d💻")
			}) + "\r\n"
		}},
		{"redraw", func(r *rand.Rand, n int) string {
			frame := "\x1b[?2026l\x1b[?2026h"[min(n%50, 1)*16:]
			return fmt.Sprintf("%s\x1b[%dH\x1b[1;3%dm%4d\x1b[m %s\x1b[K", frame, n%50+1, n%8, n, words(r, 20, func() string { return word(r) }))
		}},
	} {
		b.Run(load.name, func(b *testing.B) {
			s, output := New(200, 50, 10000), workload(load.line)
			b.SetBytes(int64(len(output)))
			b.ReportAllocs()
			for b.Loop() {
				for chunk := range slices.Chunk(output, 32<<10) {
					_, _ = s.Write(chunk)
				}
			}
		})
	}
}

func fullHistory() *Screen {
	s := New(200, 50, 10000)
	_, _ = s.Write(workload(asciiLine))
	return s
}

func BenchmarkHistoryMemory(b *testing.B) {
	for b.Loop() {
		before := heapInUse()
		s := fullHistory()
		b.ReportMetric(float64(heapInUse()-before)/float64(s.history.end-s.history.first), "B/line")
	}
}

func BenchmarkMarshal(b *testing.B) {
	for s := fullHistory(); b.Loop(); {
		stored(b, s)
	}
}

func BenchmarkResize(b *testing.B) {
	for s, i := fullHistory(), 0; b.Loop(); i++ {
		s.Resize(100+i%2*100, 50)
	}
}
