package term

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"cohort/vm/link/compact"
)

// randomLines returns mostly what scrollPast takes, and now and then anything else.
func randomLines(r *rand.Rand, count int) (b []byte) {
	for range count {
		for range r.IntN(5) {
			b = append(b, pick(r, "a", " ~", "word ", "a longer run of text", "é", "界", "😀", "\x1b[m", fmt.Sprintf("\x1b[1;38;5;%dm", r.IntN(300)))...)
			if r.IntN(150) == 0 {
				b = append(b, pick(r, string(randomOutput(r, 2)), randomStyle(r), randomText(r), "\x7f", "\x1f", "\x80", "\x1b[3b", "\x1b["+strings.Repeat("1;", 40)+"m")...)
			}
		}
		b = append(b, "\r\n"...)
	}
	return b
}

func TestAFloodGivesTheSameScreenAsATrickle(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		cols, rows, limit := 2+r.IntN(90), 1+r.IntN(8), r.IntN(200)
		whole, bytewise := New(cols, rows, limit), New(cols, rows, limit)
		for range 4 {
			input := append([]byte(pick(r, "\x1bc", "\x1b[m", "")), randomLines(r, 80)...)
			input = append(input, strings.Repeat("\r\n", r.IntN(2)*10)...)
			input = input[:len(input)-r.IntN(12)]
			whole.print(string(input))
			for _, b := range input {
				bytewise.print(string([]byte{b}))
			}
			mustBeSound(t, whole)
			mustMatch(t, whole, bytewise, input)
		}
	}
}

func TestOnlyTheLastLinesOfAFloodAreDrawn(t *testing.T) {
	s, line := New(20, 5, 100), "\x1b[31mred\x1b[m 界\r\n"
	s.print(strings.Repeat(line, 5))
	equal(t, "bytes taken", s.scrollPast([]byte(strings.Repeat(line, 50))), 46*len(line))
}

func TestWriteSomeBoundsAllButLinesThatScrollPast(t *testing.T) {
	lines, repeats := strings.Repeat("a line\r\n", 16<<10), strings.Repeat("x\x1b[9b", 16<<10)
	equal(t, "bytes of lines", New(80, 24, 100).WriteSome([]byte(lines)), len(lines))
	if n := New(80, 24, 100).WriteSome([]byte(repeats)); n < 32<<10 || n > 33<<10 {
		t.Errorf("it took %d bytes of sequences", n)
	}
}

func TestCompressingChangesNothing(t *testing.T) {
	var packer compact.Packer
	r, compressed := rand.New(rand.NewPCG(1, 0)), 0
	s, plain := New(40, 10, 4000), New(40, 10, 4000)
	for range 40 {
		frozen, want := s.Freeze(), plain.Capture(true)
		for s.CompressOne(&packer) {
			compressed++
		}
		mustMatch(t, s, plain, nil)
		// A tall screen takes lines back from compressed blocks.
		input, cols, rows := append([]byte("\x1bc"), randomLines(r, r.IntN(2000))...), 40+r.IntN(4)/3, 10+r.IntN(2)*1900
		for _, screen := range []*Screen{s, plain} {
			screen.Resize(cols, rows)
			screen.Resize(cols, 10)
			screen.print(string(input))
		}
		equal(t, "what was frozen before", frozen.Capture(true), want)
	}
	if compressed < 20 {
		t.Errorf("only %d blocks were compressed", compressed)
	}
}
