package tty

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
)

// Safe makes untrusted text fit to show on one line of a terminal. Tabs and line
// breaks become spaces. Other controls, the characters that reorder text and
// bytes that are not UTF-8 become U+FFFD, so that they cannot hide either.
func Safe(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
			return ' '
		case unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// safeLink returns target as printable ASCII, or "" unless it leads to the web.
// Any other scheme would let a pane offer the host's files and programs.
func safeLink(target string) string {
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	var b []byte
	for _, c := range []byte(target) {
		if c <= ' ' || c > '~' {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}
