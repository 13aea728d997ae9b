package term

import (
	"encoding/hex"
	"fmt"
	"strings"
)

const (
	stringEnd        = "\x1b\\"
	deviceAttributes = "\x1b[?62;22c" // a VT220 with colour
	maxReplies       = 32 << 10
	maxTitles        = 10
	maxShape         = 6
)

// TakeReplies returns the answers to the program's queries since the last call,
// to be sent to its input. Once 32 KiB wait, further answers are dropped.
func (s *Screen) TakeReplies() []byte {
	replies := s.replies
	s.replies = nil
	return replies
}

func (s *Screen) reply(format string, args ...any) {
	if len(s.replies) < maxReplies {
		s.replies = fmt.Appendf(s.replies, format, args...)
	}
}

// reportStatus is DSR, with "?" as prefix in its DEC form.
func (s *Screen) reportStatus(prefix string) {
	switch n := s.parser.arg(0, 0); {
	case n == 5 && prefix == "":
		s.reply("\x1b[0n")
	case n == 6:
		area := s.addressable()
		s.reply("\x1b[%s%d;%dR", prefix, max(s.Cur.Y-area.Top, 0)+1, max(s.Cur.X-area.Left, 0)+1)
	case n == 996 && prefix == "?":
		s.reply("%s", s.schemeReport())
	}
}

// windowOperation is XTWINOPS. The title is never reported, as a program could
// make the terminal type any text with it.
func (s *Screen) windowOperation() {
	iconOnly := s.parser.arg(1, 0) == 1
	switch n := s.parser.arg(0, 0); {
	case n == 14 || n == 15:
		s.reply("\x1b[%d;%d;%dt", n-10, s.Rows*s.CellPixels.Y, s.Cols*s.CellPixels.X)
	case n == 16:
		s.reply("\x1b[6;%d;%dt", s.CellPixels.Y, s.CellPixels.X)
	case n == 18 || n == 19:
		s.reply("\x1b[%d;%d;%dt", n-10, s.Rows, s.Cols)
	case n == 22 && !iconOnly:
		s.Names = pushBounded(s.Names, s.Name, maxTitles)
	case n == 23 && !iconOnly && len(s.Names) > 0:
		last := len(s.Names) - 1
		s.Name, s.Names = s.Names[last], s.Names[:last]
	}
}

// deviceControl acts on a DCS.
func (s *Screen) deviceControl(text string) {
	if name, ok := strings.CutPrefix(text, "$q"); ok {
		s.reportSetting(name)
	} else if names, ok := strings.CutPrefix(text, "+q"); ok {
		for name := range strings.SplitSeq(names, ";") {
			s.reportCapability(name)
		}
	}
}

// reportSetting is DECRQSS.
func (s *Screen) reportSetting(name string) {
	var value string
	switch name {
	case "m":
		value = strings.TrimSuffix(string(s.Cur.Style.appendChanges([]byte("0;"), Style{})), ";")
	case "r":
		value = fmt.Sprintf("%d;%d", s.Margin.Top+1, s.Margin.Bottom)
	case "s":
		value = fmt.Sprintf("%d;%d", s.Margin.Left+1, s.Margin.Right)
	case " q":
		value = fmt.Sprint(s.Shape)
	default:
		s.reply("\x1bP0$r" + stringEnd)
		return
	}
	s.reply("\x1bP1$r%s%s"+stringEnd, value, name)
}

// capabilities holds what programs ask for because xterm-256color lacks it, or because they read no terminfo.
var capabilities = map[string]string{
	"TN": "xterm-256color", "Co": "256", "colors": "256", "RGB": "8/8/8", "Tc": "1",
	"Ms":    "\x1b]52;%p1%s;%p2%s\a",
	"Smulx": "\x1b[4:%p1%dm", "Su": "1", "Smol": "\x1b[53m",
	"Setulc":  "\x1b[58:2::%p1%{65536}%/%d:%p1%{256}%/%{255}%&%d:%p1%{255}%&%dm",
	"setrgbf": "\x1b[38;2;%p1%d;%p2%d;%p3%dm",
	"setrgbb": "\x1b[48;2;%p1%d;%p2%d;%p3%dm",
	"Ss":      "\x1b[%p1%d q", "Se": "\x1b[0 q",
	"Sync": "\x1b[?2026%?%p1%{1}%-%tl%eh%;",
	"indn": "\x1b[%p1%dS",
}

// reportCapability is XTGETTCAP.
func (s *Screen) reportCapability(hexName string) {
	name, err := hex.DecodeString(hexName)
	if value, ok := capabilities[string(name)]; ok && err == nil {
		s.reply("\x1bP1+r%X=%X"+stringEnd, name, value)
	} else {
		s.reply("\x1bP0+r" + stringEnd)
	}
}
