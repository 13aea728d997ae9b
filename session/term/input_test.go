package term

import (
	"fmt"
	"testing"

	uv "github.com/charmbracelet/ultraviolet"
)

func TestKeyNames(t *testing.T) {
	for modes, keys := range map[string]map[string]string{
		"": {
			"Enter": "\r", "S-Enter": "\r", "C-c": "\x03", "C-C": "\x03", "^d": "\x04", "M-x": "\x1bx", "M-X": "\x1bX", "C-M-a": "\x1b\x01",
			"Up": "\x1b[A", "S-Up": "\x1b[1;2A", "F1": "\x1bOP", "F5": "\x1b[15~", "C-F12": "\x1b[24;5~", "DC": "\x1b[3~",
			"BSpace": "\x7f", "M-BSpace": "\x1b\x7f", "Space": " ", "C-Space": "\x00", "C-_": "\x1f", "BTab": "\x1b[Z",
			"Escape": "\x1b", "KP5": "5", "M--": "\x1b-",
			"ls -l": "ls -l", "C-": "C-", "M-word": "M-word", "é": "é", "": "",
		},
		"\x1b[?1h\x1b=": {"Up": "\x1bOA", "Home": "\x1bOH", "C-Up": "\x1b[1;5A", "KP5": "\x1bOu"},
		"\x1b[>1u": {
			"S-Enter": "\x1b[13;2u", "Enter": "\r", "Escape": "\x1b[27u", "C-c": "\x1b[99;5u", "M-X": "\x1b[120;4u", "S-a": "A",
			"BTab": "\x1b[9;2u", "BSpace": "\x7f", "Up": "\x1b[A", "S-Up": "\x1b[1;2A", "F3": "\x1b[13~", "Space": " ",
		},
		"\x1b[>1u\x1b[<u": {"S-Enter": "\r"},
		"\x1b[>29u":       {"Enter": "\x1b[13u", "S-a": "\x1b[97:65;2;65u", "Space": "\x1b[32;;32u"},
		"\x1b[>4;2m":      {"S-Enter": "\x1b[27;2;13~", "Enter": "\r", "C-c": "\x1b[27;5;99~", "S-a": "A", "BTab": "\x1b[Z"},
		"\x1b[>4;1m":      {"S-Enter": "\x1b[27;2;13~", "C-c": "\x03", "C-,": "\x1b[27;5;44~"},
	} {
		s := play(10, 2, modes)
		for name, want := range keys {
			equal(t, fmt.Sprintf("%s after %q", name, modes), string(s.EncodeKeyName(name)), want)
		}
	}
}

func TestKeyEvents(t *testing.T) {
	for _, c := range []struct {
		modes string
		key   uv.KeyEvent
		want  string
	}{
		{"", uv.KeyPressEvent{Code: 'с', BaseCode: 'c', Mod: uv.ModCtrl}, "\x03"},
		{"", uv.KeyPressEvent{Code: '.', ShiftedCode: '>', Mod: uv.ModAlt | uv.ModShift}, "\x1b>"},
		{"", uv.KeyPressEvent{Code: 'c', Mod: uv.ModSuper}, ""},
		{"\x1b=", uv.KeyPressEvent{Code: uv.KeyKp1, Text: "1"}, "1"},
		{"\x1b[>1u", uv.KeyReleaseEvent{Code: 'a'}, ""},
		{"\x1b[>3u", uv.KeyReleaseEvent{Code: 'a'}, "\x1b[97;1:3u"},
		{"\x1b[>3u", uv.KeyReleaseEvent{Code: uv.KeyEnter}, ""},
		{"\x1b[>3u", uv.KeyPressEvent{Code: uv.KeyUp, IsRepeat: true}, "\x1b[1;1:2A"},
		{"\x1b[>8u", uv.KeyPressEvent{Code: uv.KeyExtended, Text: "👍🏽"}, "👍🏽"},
	} {
		equal(t, fmt.Sprintf("%v after %q", c.key, c.modes), string(play(10, 2, c.modes).EncodeKey(c.key)), c.want)
	}
}

func TestMouse(t *testing.T) {
	events := []uv.MouseEvent{
		uv.MouseClickEvent{Button: uv.MouseRight, Mod: uv.ModCtrl},
		uv.MouseReleaseEvent{Button: uv.MouseLeft},
		uv.MouseMotionEvent{Button: uv.MouseLeft},
		uv.MouseMotionEvent{},
		uv.MouseWheelEvent{Button: uv.MouseWheelDown},
	}
	for modes, want := range map[string][]string{
		"1000l":      {"", "", "", "", ""},
		"1049h":      {"", "", "", "", "\x1b[B\x1b[B\x1b[B"},
		"9h":         {"\x1b[M\"\x85\"", "", "", "", ""},
		"1000h":      {"\x1b[M2\x85\"", "\x1b[M#\x85\"", "", "", "\x1b[Ma\x85\""},
		"1000;1005h": {"\x1b[M2\u0085\"", "\x1b[M#\u0085\"", "", "", "\x1b[Ma\u0085\""},
		"1000;1015h": {"\x1b[50;101;2M", "\x1b[35;101;2M", "", "", "\x1b[97;101;2M"},
		"1000;1016h": {"\x1b[<18;805;25M", "\x1b[<0;805;25m", "", "", "\x1b[<65;805;25M"},
		"1002;1006h": {"\x1b[<18;101;2M", "\x1b[<0;101;2m", "\x1b[<32;101;2M", "", "\x1b[<65;101;2M"},
		"1003;1006h": {"\x1b[<18;101;2M", "\x1b[<0;101;2m", "\x1b[<32;101;2M", "\x1b[<35;101;2M", "\x1b[<65;101;2M"},
	} {
		s := play(200, 2, "\x1b[?"+modes)
		var got []string
		for _, event := range events {
			got = append(got, string(s.EncodeMouse(event, 100, 7)))
		}
		equal(t, modes, got, want)
	}
}

func TestPasteAndFocus(t *testing.T) {
	s := New(10, 2, 0)
	equal(t, "plain", string(s.EncodePaste("a\nb\r\nc")), "a\rb\rc")
	equal(t, "focus unasked", s.EncodeFocus(true), nil)
	s.print("\x1b[?2004;1004h\x1b[>1u")
	equal(t, "bracketed", string(s.EncodePaste("a\nb\r\n\tc\r")), "\x1b[200~a\nb\r\n\tc\r\x1b[201~")
	equal(t, "end markers", string(s.EncodePaste("\x1b[20\x1b[201~1~\u009b201~\x03")), "\x1b[200~[20[201~1~201~\x1b[201~")
	equal(t, "focus", string(s.EncodeFocus(true))+string(s.EncodeFocus(false)), "\x1b[I\x1b[O")
}
