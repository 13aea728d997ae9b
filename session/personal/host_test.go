package personal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHabits(t *testing.T) {
	const tokyo = "TZif2…\nJST-9\n"
	for _, c := range []struct{ env, localtime, want string }{
		{"SHELL=/opt/homebrew/bin/fish TZ=Asia/Tokyo", "", "fish Asia/Tokyo JST-9 map[]"},
		{"SHELL=/bin/bash TZ=:Asia/Tokyo LANG=C.utf8", "", " Asia/Tokyo JST-9 map[]"},
		{"SHELL=/bin/sh TZ=<+03>-3 LANG=C", "", "  <+03>-3 map[]"},
		{"LANG=ja_JP.eucJP LC_CTYPE=UTF-8", "link", "zsh Asia/Tokyo JST-9 map[LANG:ja_JP.UTF-8]"},
		{"TZ=:/etc/localtime LANG=en_US.utf8 LC_TIME=de_DE@euro LC_NAME=en_US.UTF-8 LC_COLLATE=C", "copy", "zsh Asia/Tokyo JST-9 map[LANG:en_US.UTF-8 LC_COLLATE:C.UTF-8 LC_TIME:de_DE.UTF-8]"},
		{"TZ=UTC LC_ALL=sr_RS@latin LC_TIME=de_DE", "link", "zsh   map[LANG:sr_RS.UTF-8@latin]"},
		{"SHELL=/bin/$(x) TZ=../../etc/passwd LANG=../x", "", "   map[]"},
	} {
		p := newPair(t)
		p.write(p.inHome("usr/share/zoneinfo/Asia/Tokyo"), tokyo)
		p.write(p.inHome("etc/passwd"), fmt.Sprintf("me:x:%d:1::/home/me:/usr/bin/zsh\n", os.Getuid()))
		switch c.localtime {
		case "link":
			p.must(os.Symlink(filepath.Join("..", "usr/share/zoneinfo/Asia/Tokyo"), p.inHome("etc/localtime")))
		case "copy":
			p.write(p.inHome("etc/localtime"), tokyo)
			p.write(p.inHome("etc/timezone"), "Asia/Tokyo\n")
		}
		env := map[string]string{}
		for pair := range strings.FieldsSeq(c.env) {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
		h := Host{Getenv: func(name string) string { return env[name] }, Root: p.home}.Habits("")
		if got := fmt.Sprint(h.Shell, " ", h.Zone, " ", h.ZoneRule, " ", h.Locales); got != c.want {
			t.Errorf("with %s: got %q, want %q", c.env, got, c.want)
		}
	}
}
