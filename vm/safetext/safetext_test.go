package safetext

import (
	"strings"
	"testing"
)

func TestNothingActsOrHides(t *testing.T) {
	for _, c := range []struct{ text, lines, ascii string }{
		{"two\nlines", "two\nlines", "two\nlines"},
		{"café 日本", "café 日本", "caf? ??"},
		{"a\tb\r\n", "a b \n", "a?b?\n"},
		{"\x1b]0;x\a\u009b2J\x7f", "�]0;x��2J�", "?]0;x??2J?"},
		{"\u202e\u2066\u2028\u200b\U000e0041\x9b", "������", "??????"},
	} {
		if lines, ascii := Lines(c.text), ASCII(c.text); lines != c.lines || ascii != c.ascii {
			t.Errorf("%+q becomes %+q and %+q", c.text, lines, ascii)
		}
	}
}

func TestLineAndRuneKeepOrdinaryText(t *testing.T) {
	const ordinary = "café 日本 👩\u200d👧 שלום"
	for _, c := range []struct{ text, line, runes string }{
		{ordinary, ordinary, ordinary},
		{"a\tb\r\nc", "a b  c", "a\tb␍\nc"},
		{"\x1b\x7f\u009b\x9b\u202e\u2066\u2028", "�������", "␛������"},
	} {
		if line, runes := Line(c.text), strings.Map(Rune, c.text); line != c.line || runes != c.runes {
			t.Errorf("%+q becomes %+q and %+q", c.text, line, runes)
		}
	}
}
