package tty

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/term"
)

// decode sends parts with a gap after each, and describes the events.
func decode(t *testing.T, gap time.Duration, parts ...string) string {
	var events []string
	synctest.Test(t, func(*testing.T) {
		keyboard, file := net.Pipe()
		go func() {
			defer keyboard.Close()
			for _, part := range parts {
				_, _ = io.WriteString(keyboard, part)
				time.Sleep(gap)
			}
			time.Sleep(time.Minute)
		}()
		terminal := &Terminal{reader: reader{file: file}}
		for in, err := terminal.Read(); err == nil; in, err = terminal.Read() {
			switch e := in.(type) {
			case uv.PasteEvent:
				events = append(events, fmt.Sprintf("paste %q", e.Content))
			case uv.MouseEvent:
				events = append(events, fmt.Sprintf("%v at %d,%d", e, e.Mouse().X, e.Mouse().Y))
			case term.Outer:
				events = append(events, fmt.Sprint("scheme ", e.Scheme, e.Background.Value(), e.BasicColors[15].Value(), e.CellPixels))
			case fmt.Stringer:
				events = append(events, e.String())
			default:
				events = append(events, fmt.Sprintf("%T", e))
			}
		}
	})
	return strings.Join(events, ", ")
}

func TestInputInAnyTwoReads(t *testing.T) {
	for input, want := range map[string]string{
		"aé界\r\x03":                           "a, é, 界, enter, ctrl+c",
		"\x1b[A\x1bOP\x1b[1;2R\x1b\x1b[B":     "up, f1, shift+f3, alt+down",
		"\x1bx\x1b_.\x1b]a":                   "alt+x, alt+_, ., alt+], a",
		"\x1b\x1b":                            "esc, esc",
		"\x1b\x1b[<0;3;4M":                    "esc, left at 2,3",
		"\x1b[M #$":                           "left at 2,3",
		"\x1b[13;2u\x1b[27;2;13~\x1b[98;133u": "shift+enter, shift+enter, ctrl+b",
		"\x1b[I\x1b[O":                        "uv.FocusEvent, uv.BlurEvent",
		"\x1b[200~a\r\n\x02\x1b[A\x1b[201~b":  `paste "a\r\n\x02\x1b[A", b`,
		"\x1b]11;rgb:1010/2020/3030\x1b\\a":   "scheme 0 {16 32 48 255} <nil> (0,0), a",
		"\x1b[?997;2n\x1b[6;20;9t\x1b]4;15;rgb:01/02/03\a\x1b]4;16;rgb:04/05/06\a\x1b[?62c\x1b[?62c": "scheme 2 <nil> {1 2 3 255} (9,20)",
		"\x9ba\xffb":                            "a, b",
		"\x1b[?62;c\x1b[?2026;2$y\x1b[1;1Ra":    "a",
		"\x1bP>|✳ term\x1b\\\x1b]52;c;aGk=\aa":  "a",
		"\x1b]11;nonsense\a\x1b_Gi=1;OK\x1b\\a": "a",
		"\x1b[<0;1":                             "",
	} {
		for at := range len(input) {
			equal(t, fmt.Sprintf("%q then %q", input[:at], input[at:]), decode(t, time.Millisecond, input[:at], input[at:]), want)
		}
	}
}

func TestASlowMouseReportIsNeverText(t *testing.T) {
	const report, click, gap = "\x1b[<0;12;7M", "left at 11,6", 200 * time.Millisecond
	for at := 2; at < len(report); at++ {
		equal(t, fmt.Sprint("split at ", at), decode(t, gap, report[:at], report[at:]), click)
	}
	// After the ESC alone, it could have been the key.
	equal(t, "out of the blue", decode(t, gap, report[:1], report[1:]), "esc, "+click)
	equal(t, "while the mouse is in use", decode(t, gap, report, report[:1], report[1:]), click+", "+click)
	equal(t, "with kitty keys", decode(t, gap, "\x1b[?5u", report[:1], report[1:]), click)
}

func TestALoneEscIsAKey(t *testing.T) {
	equal(t, "events", decode(t, 2*keyWait, "\x1b", "[", "A", "\x1b", "x"), "esc, [, A, esc, x")
}

func TestPasteLimits(t *testing.T) {
	equal(t, "slow", decode(t, 3*time.Second, "\x1b[200~a", "b\x1b[20", "1~"), `paste "ab"`)
	equal(t, "never ended", decode(t, 2*pasteWait, "\x1b[200~a", "b"), `paste "a", b`)
	equal(t, "too long", decode(t, 0, "\x1b[200~", strings.Repeat("x", MaxPaste+9000), pasteEnd+"b"), "tty.PasteTooLong, b")
}
