// Package peers benchmarks the deck beside tmux and zellij, which it finds on PATH.
// Each runs in a 200×50 terminal with a client attached.
package peers

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
	"cohort/test/simulated"
)

func TestMain(m *testing.M) {
	simulated.ActAsSSH()
	rig.Main(m)
}

// compare measures each multiplexer once, and gives Cohort's figure as a multiple of each peer's.
func compare(b *testing.B, unit string, measure func(*testing.B, multiplexer) float64) {
	figures := map[string]float64{}
	for _, m := range multiplexers {
		b.Run(m.name, func(b *testing.B) {
			figure := measure(b, m)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(figure, unit)
			for peer, theirs := range figures {
				if m.name == "cohort" && theirs > 0 {
					b.ReportMetric(figure/theirs, "x-"+peer)
				}
			}
			figures[m.name] = figure
		})
	}
}

// workload repeats seeded pieces up to a size.
func workload(size int, piece func(*rand.Rand) string) string {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(piece(random))
	}
	return text.String()
}

func words(random *rand.Rand, count int, decorate func(word string) string) string {
	var line strings.Builder
	for range count {
		word := make([]byte, 2+random.IntN(8))
		for i := range word {
			word[i] = byte('a' + random.IntN(26))
		}
		line.WriteString(decorate(string(word)) + " ")
	}
	return line.String()
}

func plainLine(random *rand.Rand) string {
	return words(random, 14, func(word string) string { return word }) + "\n"
}

func colouredLine(random *rand.Rand) string {
	return words(random, 14, func(word string) string { return fmt.Sprintf("\x1b[38;5;%dm%s\x1b[m", random.IntN(256), word) })
}

func BenchmarkThroughput(b *testing.B) {
	for _, kind := range []struct {
		name  string
		piece func(*rand.Rand) string
	}{
		{"ASCII", plainLine},
		{"colour", func(random *rand.Rand) string { return colouredLine(random) + "\n" }},
		{"CJK and emoji", func(random *rand.Rand) string {
			return words(random, 14, func(word string) string {
				return string([]rune{0x4e00 + random.Int32N(2000), 0x3042 + random.Int32N(80), 0x1f600 + random.Int32N(60)})
			}) + "\n"
		}},
		{"redraws", func(random *rand.Rand) (frame string) {
			for row := 1; row <= 44; row++ {
				frame += fmt.Sprintf("\x1b[%dH%s\x1b[K", row, colouredLine(random))
			}
			return frame
		}},
	} {
		b.Run(kind.name, func(b *testing.B) {
			const repeats = 4
			text := workload(8<<20, kind.piece)
			compare(b, "MB/CPU-s", func(b *testing.B, m multiplexer) float64 {
				s := m.open(b, []string{"text", text}, shell)
				before := s.usage()
				s.run("cat" + strings.Repeat(" text", repeats))
				return float64(repeats*len(text)) / 1e6 / (s.usage().cpu - before.cpu).Seconds()
			})
		})
	}
}

func milliseconds(times []time.Duration, percentile int) float64 {
	slices.Sort(times)
	return times[len(times)*percentile/100].Seconds() * 1000
}

// echoes types as a fast person does, and times each key until it shows.
func (s *session) echoes() (times []time.Duration) {
	for line := range 10 {
		typed := fmt.Sprintf(": %d-", line)
		s.send(typed)
		s.wait(typed, 1)
		for _, key := range "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123" {
			time.Sleep(25 * time.Millisecond)
			typed += string(key)
			pressed := time.Now()
			s.send(string(key))
			times = append(times, s.wait(typed, 1).Sub(pressed))
		}
		s.send("\x15") // Erases the line.
	}
	return times
}

const flood = "while :; do cat text; done"

func floodFile() []string { return []string{"text", workload(4<<20, plainLine)} }

func BenchmarkEchoMedian(b *testing.B) {
	compare(b, "ms", func(b *testing.B, m multiplexer) float64 { return milliseconds(m.open(b, nil, shell).echoes(), 50) })
}

func BenchmarkEcho95BesideFlood(b *testing.B) {
	compare(b, "ms", func(b *testing.B, m multiplexer) float64 {
		return milliseconds(m.open(b, floodFile(), shell, flood).echoes(), 95)
	})
}

// BenchmarkInterrupt is the median time from Ctrl-C in a flooding pane to its prompt.
func BenchmarkInterrupt(b *testing.B) {
	compare(b, "ms", func(b *testing.B, m multiplexer) float64 {
		s := m.open(b, floodFile(), shell)
		var times []time.Duration
		for i := range 15 {
			// Each round has a prompt of its own, as an old one may linger on the screen.
			s.send(fmt.Sprintf("PS1=round$((%d))-; sh -c '%s'\r", i, flood))
			time.Sleep(700 * time.Millisecond)
			pressed := time.Now()
			s.send("\x03")
			times = append(times, s.wait(fmt.Sprint("round", i, "-"), 1).Sub(pressed))
		}
		return milliseconds(times, 50)
	})
}

// BenchmarkHistory is the memory that each of 15 panes gains from 10,000 lines.
func BenchmarkHistory(b *testing.B) {
	const panes = 15
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range 10_000 {
		text.WriteString(plainLine(random))
	}
	compare(b, "MB", func(b *testing.B, m multiplexer) float64 {
		filler := "until [ -e go ]; do sleep 0.2; done; cat text; echo filled$((1+1)); exec cat"
		s := m.open(b, []string{"text", text.String()}, append([]string{shell}, slices.Repeat([]string{filler}, panes)...)...)
		before := s.usage()
		s.run("touch go")
		s.wait("filled2", panes)
		time.Sleep(10 * time.Second) // Cohort stores the screens meanwhile.
		return float64(s.usage().memory-before.memory) / panes / 1e6
	})
}

// BenchmarkAgentBytes replays a recording of an agent at about the pace of a streaming reply.
func BenchmarkAgentBytes(b *testing.B) {
	for _, agent := range []string{"claude", "codex"} {
		recording, err := os.ReadFile("../../session/term/testdata/" + agent + ".rec")
		rig.Must(b, err)
		b.Run(agent, func(b *testing.B) {
			compare(b, "kB", func(b *testing.B, m multiplexer) float64 {
				replay := "stty raw -echo; echo '" + prompt + "'; until [ -e go ]; do sleep 0.2; done; split -b 256 --filter 'cat; sleep 0.02' rec; touch replayed; exec sleep 1000"
				s := m.open(b, []string{"rec", string(recording)}, shell, replay)
				before := s.bytesReceived()
				s.run("touch go; until [ -e replayed ]; do sleep 0.2; done")
				return float64(s.bytesReceived()-before) / 1e3
			})
		})
	}
}

// BenchmarkAttach is the median time from starting a client to a frame with all 16 panes.
func BenchmarkAttach(b *testing.B) {
	const panes = 16
	compare(b, "ms", func(b *testing.B, m multiplexer) float64 {
		s := m.open(b, nil, slices.Repeat([]string{"seq 1000; " + shell}, panes)...)
		var times []time.Duration
		for range 11 {
			s.close()
			time.Sleep(300 * time.Millisecond)
			started := time.Now()
			s.terminal = attach(b, s.client())
			times = append(times, s.wait(prompt, panes).Sub(started))
		}
		return milliseconds(times, 50)
	})
}

// BenchmarkIdle counts the wake-ups of all threads in a minute, in which the clock changes once.
func BenchmarkIdle(b *testing.B) {
	compare(b, "wake-ups/min", func(b *testing.B, m multiplexer) float64 {
		s := m.open(b, nil, shell, shell, shell, shell)
		time.Sleep(15 * time.Second) // Cohort looks for new ports until 10 s after the last output.
		before := s.usage()
		time.Sleep(time.Minute)
		return float64(s.usage().wakeUps - before.wakeUps)
	})
}
