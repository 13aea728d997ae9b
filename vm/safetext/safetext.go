// Package safetext is the one place that makes a guest's, a program's or a file's text
// fit for a terminal. Its functions differ in how they show what they take out. It
// holds no state and starts no goroutines.
package safetext

import (
	"strconv"
	"strings"
	"unicode"
)

// Rune is for output that is shown as it was written, such as a diff. Tabs and line feeds
// stay, and other ASCII controls become their pictures, as in ␛. All else that
// a terminal would obey, or that reorders text, becomes U+FFFD.
func Rune(r rune) rune {
	switch {
	case ' ' <= r && r <= '~', r == '\t' || r == '\n':
		return r
	case r < ' ':
		return '␀' + r
	case unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
		return unicode.ReplacementChar
	}
	return r
}

// Line is for a name or a title. Tabs and line breaks become spaces. All else
// that Rune would change, and bytes that are not UTF-8, become U+FFFD.
func Line(text string) string {
	return replace(text, "\t\n\r", unicode.ReplacementChar, func(r rune) bool { return Rune(r) == r })
}

// Lines is for output that is quoted in an error or a log. It keeps line feeds, and
// nothing else that does not show.
func Lines(text string) string {
	return replace(text, "\t\r", unicode.ReplacementChar, func(r rune) bool { return r == '\n' || unicode.IsGraphic(r) })
}

// ASCII is for text in which one host's name must not pass for another's.
// All but line feeds and printable ASCII becomes a question mark.
func ASCII(text string) string {
	return replace(text, "", '?', func(r rune) bool { return r == '\n' || ' ' <= r && r <= '~' })
}

func replace(text, spaces string, mark rune, keeps func(rune) bool) string {
	return strings.Map(func(r rune) rune {
		switch {
		case strings.ContainsRune(spaces, r):
			return ' '
		case keeps(r):
			return r
		}
		return mark
	}, text)
}

// Escaped is for text that the user may have to find in a file. What does not show is spelt out, as in \x1b.
func Escaped(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
