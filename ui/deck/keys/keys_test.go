package keys

import (
	"testing"

	uv "github.com/charmbracelet/ultraviolet"
)

func TestAKeyHasOneNameHoweverItIsSentOrWritten(t *testing.T) {
	for name, c := range map[string]struct{ sent, written []string }{
		"C-b":     {[]string{"\x02", "\x1b[98;5u", "\x1b[27;5;98~", "\x1b[1080::98;5u"}, []string{"C-b", "^B", "Ctrl+B", "ctrl-b"}},
		"C-Space": {[]string{"\x00", "\x1b[32;5u"}, []string{"C-Space", "ctrl+space"}},
		"M-Left":  {[]string{"\x1b[1;3D"}, []string{"alt+left"}},
		"M-<":     {[]string{"\x1b<", "\x1b[44:60;4u"}, []string{"M-<"}},
		"M-R":     {[]string{"\x1bR", "\x1b[114:82;4u"}, []string{"M-R", "alt+shift+r"}},
		"S":       {[]string{"S", "\x1b[27;2;83~"}, []string{"S", "shift+s"}},
		"%":       {[]string{"%", "\x1b[27;2;37~"}, []string{"%"}},
		"^":       {[]string{"^"}, []string{"^"}},
		"PgUp":    {[]string{"\x1b[5~"}, []string{"PPage", "pageup"}},
		"F5":      {[]string{"\x1b[15~"}, []string{"f5"}},
	} {
		for _, input := range c.sent {
			if _, event := new(uv.EventDecoder).Decode([]byte(input)); Name(event.(uv.KeyEvent).Key()) != name {
				t.Errorf("%q is named %q, want %q", input, Name(event.(uv.KeyEvent).Key()), name)
			}
		}
		for _, text := range c.written {
			if got, err := Parse(text); got != name {
				t.Errorf("Parse(%q) = %q, %v; want %q", text, got, err, name)
			}
		}
	}
	for _, text := range []string{"", "C-", "ab", "F13", "\x1b"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %q", text, got)
		}
	}
}

func TestTmuxPrefix(t *testing.T) {
	for conf, want := range map[string]string{
		"unbind C-b\r\nset -g prefix C-a\r\n":                  "C-a",
		"set -g prefix C-a\n  set-option -g prefix '`' # mine": "`",
		"# set -g prefix C-a\nset -g prefix2 C-s":              "",
		"set -g prefix None":                                   "",
	} {
		if got := TmuxPrefix(conf); got != want {
			t.Errorf("%q gives %q, want %q", conf, got, want)
		}
	}
}
