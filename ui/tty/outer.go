package tty

import (
	"image"
	"strconv"
	"strings"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
)

// askColors asks for the size of a cell, the 16 basic colours, the foreground and the
// background. DA1 marks the end of the replies for a terminal that leaves out the last.
const askColors = "\x1b[16t" +
	"\x1b]4;0;?\a\x1b]4;1;?\a\x1b]4;2;?\a\x1b]4;3;?\a\x1b]4;4;?\a\x1b]4;5;?\a\x1b]4;6;?\a\x1b]4;7;?\a" +
	"\x1b]4;8;?\a\x1b]4;9;?\a\x1b]4;10;?\a\x1b]4;11;?\a\x1b]4;12;?\a\x1b]4;13;?\a\x1b]4;14;?\a\x1b]4;15;?\a" +
	"\x1b]10;?\x1b\\\x1b]11;?\x1b\\\x1b[c"

// outerReplies gathers the replies to askColors into one event. A program that heard
// of a change sooner would ask for the colours, and get some of the old ones.
type outerReplies struct{ heard, told term.Outer }

// take notes an event, and reports whether it completes a change, which is then in told.
func (o *outerReplies) take(event uv.Event) bool {
	complete := false
	switch e := event.(type) {
	case uv.DarkColorSchemeEvent:
		o.heard.Scheme = term.Dark
	case uv.LightColorSchemeEvent:
		o.heard.Scheme = term.Light
	case uv.CellSizeEvent:
		o.heard.CellPixels = image.Pt(e.Width, e.Height)
	case uv.UnknownOscEvent:
		rest, ok := strings.CutPrefix(strings.TrimRight(string(e), "\a\x1b\\"), "\x1b]4;")
		number, spec, _ := strings.Cut(rest, ";")
		if i, err := strconv.ParseUint(number, 10, 4); ok && err == nil {
			o.heard.BasicColors[i] = term.ColorOf(ansi.XParseColor(spec))
		}
	case uv.ForegroundColorEvent:
		o.heard.Foreground = term.ColorOf(e.Color)
	case uv.BackgroundColorEvent:
		o.heard.Background, complete = term.ColorOf(e.Color), true
	case uv.PrimaryDeviceAttributesEvent:
		complete = true
	}
	if !complete || o.heard == o.told {
		return false
	}
	o.told = o.heard
	return true
}
