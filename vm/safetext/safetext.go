// Package safetext makes the output of guests and of other programs fit to be
// quoted in an error or a log. It holds no state and starts no goroutines.
package safetext

import (
	"strings"
	"unicode"
)

// Lines keeps text from driving a terminal, or from hiding anything in it. Line
// feeds stay, and tabs and carriage returns become spaces. All else that does not
// show, bytes that are not UTF-8 included, becomes U+FFFD.
func Lines(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t' || r == '\r':
			return ' '
		case r == '\n' || unicode.IsGraphic(r):
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// ASCII is Lines for text in which one host's name must not pass for another's.
// All but line feeds and printable ASCII becomes a question mark.
func ASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && (r < ' ' || r > '~') {
			return '?'
		}
		return r
	}, text)
}
