// Package keys spells keys as tmux does, such as C-b, M-Left and Space, so that
// every way to write or to press one key gives the same name, and binds keys to
// actions. It has no state that changes.
package keys

import (
	"cmp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// names spells the keys that are not characters.
var names = map[rune]string{
	uv.KeyUp: "Up", uv.KeyDown: "Down", uv.KeyLeft: "Left", uv.KeyRight: "Right",
	uv.KeyHome: "Home", uv.KeyEnd: "End", uv.KeyPgUp: "PgUp", uv.KeyPgDown: "PgDn",
	uv.KeyEnter: "Enter", uv.KeyTab: "Tab", uv.KeyEscape: "Esc", uv.KeySpace: "Space",
	uv.KeyBackspace: "BSpace", uv.KeyDelete: "Delete", uv.KeyInsert: "Insert",
}

// codes has every accepted spelling of those keys, in lower case.
var codes = map[string]rune{
	"escape": uv.KeyEscape, "return": uv.KeyEnter, "backspace": uv.KeyBackspace, "dc": uv.KeyDelete, "ic": uv.KeyInsert,
	"ppage": uv.KeyPgUp, "pageup": uv.KeyPgUp, "npage": uv.KeyPgDown, "pagedown": uv.KeyPgDown,
}

func init() {
	for i := range 12 {
		names[uv.KeyF1+rune(i)] = "F" + strconv.Itoa(i+1)
	}
	for code, name := range names {
		codes[strings.ToLower(name)] = code
	}
}

// Name spells a key that was pressed.
func Name(key uv.Key) string {
	if key.Code == uv.KeyKpEnter {
		key.Code = uv.KeyEnter
	}
	name, special := names[key.Code]
	held := key.Mod &^ uv.ModShift
	switch {
	case special:
		held = key.Mod
	case held == 0 && key.Text != "":
		return key.Text
	case key.Mod&uv.ModShift != 0:
		name = string(cmp.Or(key.ShiftedCode, unicode.ToUpper(key.Code)))
	case key.Code > unicode.MaxASCII: // Ctrl-b stays Ctrl-b on a Cyrillic keyboard.
		name = string(cmp.Or(key.BaseCode, key.Code))
	default:
		name = string(key.Code)
	}
	if held&uv.ModShift != 0 {
		name = "S-" + name
	}
	if held&uv.ModAlt != 0 {
		name = "M-" + name
	}
	if held&uv.ModCtrl != 0 {
		name = "C-" + name
	}
	if held&^(uv.ModShift|uv.ModAlt|uv.ModCtrl) != 0 {
		name = "Super-" + name
	}
	return name
}

var modifier = lazy.Compile(`(?i)^(\^|(?:c|ctrl|m|alt|s|shift)[-+])(.+)$`)

// Parse returns the Name of a key as a person wrote it: C-a, ctrl+a or ^A.
func Parse(text string) (string, error) {
	var key uv.Key
	rest := text
	for parts := modifier().FindStringSubmatch(rest); parts != nil; parts = modifier().FindStringSubmatch(rest) {
		switch rest = parts[2]; unicode.ToLower(rune(parts[1][0])) {
		case '^', 'c':
			key.Mod |= uv.ModCtrl
		case 's':
			key.Mod |= uv.ModShift
		default:
			key.Mod |= uv.ModAlt
		}
	}
	char, size := utf8.DecodeRuneInString(rest)
	switch code, special := codes[strings.ToLower(rest)]; {
	case special:
		key.Code = code
	case rest == "" || size != len(rest) || !unicode.IsPrint(char):
		return "", problem.New("%q is not a key", text).Hint("Write a character or a name such as Enter, Space, Up or F5, after C- for Ctrl or M- for Alt")
	case key.Mod&uv.ModCtrl != 0:
		key.Code = unicode.ToLower(char)
	default:
		key.Code = char
	}
	return Name(key), nil
}

var short = strings.NewReplacer("Left", "←", "Right", "→", "Down", "↓", "PgUp", "PgUp", "Up", "↑")

// Label is how the deck shows the key with the given Name.
func Label(name string) string {
	if rest, ok := strings.CutPrefix(name, "C-"); ok && len(rest) == 1 {
		return "^" + rest
	}
	return short.Replace(name)
}

var tmuxPrefix = lazy.Compile(`(?m)^\s*set(?:-option)?\s+(?:-\w+\s+)*prefix\s+(\S+)`)

// TmuxPrefix returns the prefix that a tmux.conf sets, or "".
func TmuxPrefix(conf string) string {
	found := tmuxPrefix().FindAllStringSubmatch(conf, -1)
	if found == nil {
		return ""
	}
	name, _ := Parse(strings.Trim(found[len(found)-1][1], `'"`)) // What is not a key is not offered.
	return name
}
