package record

import (
	"bytes"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"cohort/vm/lazy"
)

// A Typist gathers a pane's keys into lines. It is not safe for concurrent use.
type Typist struct {
	line    Line
	text    int // how many bytes at the end of the line are plain text
	inPaste bool
}

// A Line is the keys up to and with an Enter, a Ctrl-C or a Ctrl-D, less what was erased.
type Line struct {
	Keys []byte
	// TooLong means that Keys is not all of it.
	TooLong bool
}

const escapeSyntax = `\x1b(\[[0-?]*[ -/]*[@-~]|O.|.|$)`

var (
	escape = lazy.Compile(escapeSyntax)
	first  = lazy.Compile(`^` + escapeSyntax)
	// These tell of the user's terminal, and are no input to give again.
	mouseOrFocus = lazy.Compile(`^\x1b\[(<[\d;]*[mM]|[IO])$`)
	// Under the kitty protocol, a letter can be spelt as its number.
	encodedKey = lazy.Compile(`\x1b\[(\d+)[\d:]*(?:;(\d*)[\d:;]*)?u`)
)

const (
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	ctrlC, ctrlD, ctrlU  = "\x03", "\x04", "\x15"
	kittyCtrlC           = "\x1b[99;5u"
)

// Type takes in keys, and returns the lines that they end.
func (t *Typist) Type(input []byte) (ended []Line) {
	for len(input) > 0 {
		_, size := utf8.DecodeRune(input)
		if input[0] == '\x1b' {
			size = max(size, len(first().Find(input)))
		}
		if t.press(string(input[:size])) {
			ended, *t = append(ended, t.line), Typist{}
		}
		input = input[size:]
	}
	return ended
}

// press reports whether the key ends the line.
func (t *Typist) press(key string) bool {
	keys := t.line.Keys
	switch {
	case key[0] == '\x1b' && mouseOrFocus().MatchString(key):
	case t.text > 0 && (key == "\x7f" || key == "\b"):
		_, size := utf8.DecodeLastRune(keys)
		t.line.Keys, t.text = keys[:len(keys)-size], t.text-size
	case t.text == len(keys) && t.text > 0 && key == ctrlU:
		t.line.Keys, t.text = nil, 0
	case len(keys) > MaxText:
		t.line.TooLong = true
	default:
		if t.line.Keys, t.text = append(keys, key...), t.text+len(key); key[0] < ' ' || key == "\x7f" {
			t.text = 0
		}
	}
	t.inPaste = key == pasteStart || t.inPaste && key != pasteEnd
	return !t.inPaste && (key == "\r" || key == "\n" || key == ctrlD || IsInterrupt([]byte(key)))
}

// IsInterrupt reports whether a line ends in Ctrl-C.
func IsInterrupt(keys []byte) bool {
	return bytes.HasSuffix(keys, []byte(ctrlC)) || bytes.HasSuffix(keys, []byte(kittyCtrlC))
}

// ShownIn reports whether a screen's text has every word of the line. A
// password is not echoed, and what is echoed is stored with the screen anyway.
func (l Line) ShownIn(screen string) bool {
	const ctrl, firstSpecial = 4, 57344
	for _, key := range encodedKey().FindAllSubmatch(l.Keys, -1) {
		code, _ := strconv.Atoi(string(key[1]))
		modifiers, _ := strconv.Atoi(string(key[2]))
		if code >= ' ' && code != 127 && code < firstSpecial && max(modifiers-1, 0)&ctrl == 0 {
			return false
		}
	}
	isGap := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	screen = strings.Join(strings.Fields(screen), "") // A word may be broken across rows.
	for word := range strings.FieldsFuncSeq(escape().ReplaceAllString(string(l.Keys), " "), isGap) {
		if !strings.Contains(screen, word) {
			return false
		}
	}
	return true
}
