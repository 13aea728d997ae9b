package tty

import (
	"io"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"cohort/vm/safetext"
)

// PlainText returns a guest's output without the controls that a terminal would obey.
func PlainText(output io.Reader) io.Reader {
	return transform.NewReader(output, runes.If(runes.Predicate(func(r rune) bool { return r != '\r' }), runes.Map(safetext.Rune), nil))
}
