package term

import (
	"fmt"
	"unicode"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
)

const lockMods = uv.ModCapsLock | uv.ModNumLock | uv.ModScrollLock

// functionKey is a key that is sent as CSI number final.
type functionKey struct {
	number int
	final  byte
}

var functionKeys = map[rune]functionKey{
	uv.KeyUp: {1, 'A'}, uv.KeyDown: {1, 'B'}, uv.KeyRight: {1, 'C'}, uv.KeyLeft: {1, 'D'},
	uv.KeyBegin: {1, 'E'}, uv.KeyEnd: {1, 'F'}, uv.KeyHome: {1, 'H'},
	uv.KeyFind: {1, 'H'}, uv.KeySelect: {1, 'F'},
	uv.KeyInsert: {2, '~'}, uv.KeyDelete: {3, '~'}, uv.KeyPgUp: {5, '~'}, uv.KeyPgDown: {6, '~'},
	uv.KeyF1: {1, 'P'}, uv.KeyF2: {1, 'Q'}, uv.KeyF3: {1, 'R'}, uv.KeyF4: {1, 'S'},
	uv.KeyF5: {15, '~'}, uv.KeyF6: {17, '~'}, uv.KeyF7: {18, '~'}, uv.KeyF8: {19, '~'},
	uv.KeyF9: {20, '~'}, uv.KeyF10: {21, '~'}, uv.KeyF11: {23, '~'}, uv.KeyF12: {24, '~'},
}

// keypadKey is a key of the numeric keypad: the main key that it stands for,
// its final byte in application mode, and its number in the kitty protocol.
type keypadKey struct {
	same  rune
	final byte
	kitty int
}

var keypadKeys = func() map[rune]keypadKey {
	keys := map[rune]keypadKey{
		uv.KeyKpDecimal: {'.', 'n', 57409}, uv.KeyKpDivide: {'/', 'o', 57410}, uv.KeyKpMultiply: {'*', 'j', 57411},
		uv.KeyKpMinus: {'-', 'm', 57412}, uv.KeyKpPlus: {'+', 'k', 57413}, uv.KeyKpEnter: {uv.KeyEnter, 'M', 57414},
		uv.KeyKpEqual: {'=', 'X', 57415}, uv.KeyKpSep: {',', 'l', 57416}, uv.KeyKpComma: {',', 'l', 57416},
		uv.KeyKpLeft: {uv.KeyLeft, 0, 57417}, uv.KeyKpRight: {uv.KeyRight, 0, 57418},
		uv.KeyKpUp: {uv.KeyUp, 0, 57419}, uv.KeyKpDown: {uv.KeyDown, 0, 57420},
		uv.KeyKpPgUp: {uv.KeyPgUp, 0, 57421}, uv.KeyKpPgDown: {uv.KeyPgDown, 0, 57422},
		uv.KeyKpHome: {uv.KeyHome, 0, 57423}, uv.KeyKpEnd: {uv.KeyEnd, 0, 57424},
		uv.KeyKpInsert: {uv.KeyInsert, 0, 57425}, uv.KeyKpDelete: {uv.KeyDelete, 0, 57426},
		uv.KeyKpBegin: {uv.KeyBegin, 0, 57427},
	}
	for i := range rune(10) {
		keys[uv.KeyKp0+i] = keypadKey{'0' + i, 'p' + byte(i), 57399 + int(i)}
	}
	return keys
}()

// EncodeKey returns the input for a key event in the encoding that the program
// asked for, or nil if it is not to hear of it.
func (s *Screen) EncodeKey(event uv.KeyEvent) []byte {
	key := event.Key()
	_, released := event.(uv.KeyReleaseEvent)
	if lower := unicode.ToLower(key.Code); lower != key.Code { // modifyOtherKeys reports capitals
		key.Code, key.ShiftedCode, key.Mod = lower, key.Code, key.Mod|uv.ModShift
	}
	switch flags := s.kittyFlags(); {
	case released && flags&kittyEvents == 0:
		return nil
	case flags&(kittyDisambiguate|kittyAllKeys) != 0 || released:
		return s.kittyKey(key, flags, released)
	}
	return s.legacyKey(key)
}

// typed returns the text that a key types, if it does.
func typed(key uv.Key) string {
	switch {
	case key.Mod&^(uv.ModShift|lockMods) != 0:
		return ""
	case key.Text != "":
		return key.Text
	case key.Code < uv.KeyExtended && !unicode.IsControl(key.Code):
		return string(shifted(key))
	}
	return ""
}

func shifted(key uv.Key) rune {
	switch {
	case key.Mod&uv.ModShift == 0:
		return key.Code
	case key.ShiftedCode != 0:
		return key.ShiftedCode
	}
	return unicode.ToUpper(key.Code)
}

// legacyKey encodes a key as xterm does.
func (s *Screen) legacyKey(key uv.Key) []byte {
	if pad, ok := keypadKeys[key.Code]; ok {
		if s.Modes&modeKeypad != 0 && pad.final != 0 && key.Mod == 0 && key.Text == "" {
			return []byte{esc, 'O', pad.final}
		}
		key.Code = pad.same
	}
	if key.Code >= uv.KeyF13 && key.Code <= uv.KeyF24 {
		key.Code, key.Mod = key.Code-12, key.Mod|uv.ModShift
	}
	if text := typed(key); text != "" {
		return []byte(text)
	}
	mods := key.Mod & (uv.ModShift | uv.ModAlt | uv.ModCtrl | uv.ModMeta)
	if fn, ok := functionKeys[key.Code]; ok {
		return s.functionSequence(fn, int(mods))
	}
	if key.Code >= uv.KeyExtended || key.Mod&(uv.ModSuper|uv.ModHyper) != 0 {
		return nil
	}
	char, exact := legacyChar(key)
	backTab := key.Code == uv.KeyTab && mods&^uv.ModAlt == uv.ModShift
	if mods != 0 && (!backTab || mods != uv.ModShift) && (s.OtherKeys == 2 || s.OtherKeys == 1 && !exact) {
		return fmt.Appendf(nil, "\x1b[27;%d;%d~", mods+1, shifted(key))
	}
	var b []byte
	if mods&(uv.ModAlt|uv.ModMeta) != 0 {
		b = append(b, esc)
	}
	switch {
	case backTab:
		return append(b, "\x1b[Z"...)
	case key.Code == uv.KeyEnter && s.Modes&modeNewline != 0:
		return append(b, "\r\n"...)
	}
	return utf8.AppendRune(b, char)
}

func (s *Screen) functionSequence(fn functionKey, mods int) []byte {
	switch {
	case mods != 0:
		return fmt.Appendf(nil, "\x1b[%d;%d%c", fn.number, mods+1, fn.final)
	case fn.final == '~':
		return fmt.Appendf(nil, "\x1b[%d~", fn.number)
	case fn.final >= 'P' || s.Modes&modeCursorKeys != 0:
		return []byte{esc, 'O', fn.final}
	}
	return []byte{esc, '[', fn.final}
}

// controlAliases holds what Ctrl makes of keys other than @ to _ and letters.
var controlAliases = map[rune]rune{
	' ': 0, '2': 0, '`': 0, '3': esc, '4': 0x1c, '5': 0x1d, '6': 0x1e, '~': 0x1e,
	'7': 0x1f, '/': 0x1f, '-': 0x1f, '8': del, '?': del, uv.KeyBackspace: '\b',
}

// legacyChar returns the character for a key with Shift and Ctrl applied, and
// whether it expresses them.
func legacyChar(key uv.Key) (char rune, exact bool) {
	char = shifted(key)
	if key.Mod&uv.ModCtrl == 0 {
		return char, key.Mod&uv.ModShift == 0 || !unicode.IsControl(char)
	}
	if char >= utf8.RuneSelf && key.BaseCode != 0 { // Ctrl-C on a Cyrillic layout
		char = key.BaseCode
	}
	if alias, ok := controlAliases[char]; ok {
		return alias, true
	}
	if char >= '@' && char < del {
		return char & 0x1f, true
	}
	return char, false
}

// kittyKey encodes a key in the kitty keyboard protocol.
func (s *Screen) kittyKey(key uv.Key, flags int, released bool) []byte {
	text := typed(key)
	if flags&kittyAllKeys == 0 || key.Code == uv.KeyExtended {
		// These stay as they were, so that "reset" can be typed after a crash.
		plain := key.Mod&^lockMods == 0 && (key.Code == uv.KeyEnter || key.Code == uv.KeyTab || key.Code == uv.KeyBackspace)
		switch {
		case plain && released, key.Code >= uv.KeyLeftShift && key.Code <= uv.KeyIsoLevel5Shift:
			return nil
		case (plain || text != "") && !released:
			return s.legacyKey(key)
		}
	}
	fn, ok := kittyNumber(key.Code)
	if !ok {
		return nil
	}
	b := fmt.Appendf(nil, "\x1b[%d", fn.number)
	if flags&kittyAlternates != 0 && fn.final == 'u' {
		b = appendAlternates(b, key)
	}
	if released || flags&kittyText == 0 || flags&kittyAllKeys == 0 {
		text = ""
	}
	b = appendKittyDetails(b, kittyMods(key.Mod), kittyEvent(key, flags, released), text)
	if string(b) == "\x1b[1" && fn.final != 'u' {
		b = b[:2]
	}
	return append(b, fn.final)
}

func kittyNumber(code rune) (functionKey, bool) {
	if pad, ok := keypadKeys[code]; ok {
		return functionKey{pad.kitty, 'u'}, true
	}
	for _, run := range [...]struct{ first, last, number rune }{
		{0, unicode.MaxRune, 0},
		{uv.KeyCapsLock, uv.KeyMenu, 57358},
		{uv.KeyF13, uv.KeyF35, 57376},
		{uv.KeyMediaPlay, uv.KeyMute, 57428},
	} {
		if code >= run.first && code <= run.last {
			return functionKey{int(run.number + code - run.first), 'u'}, true
		}
	}
	if code == uv.KeyF3 { // CSI R would be taken for the cursor's position
		return functionKey{13, '~'}, true
	}
	fn, ok := functionKeys[code]
	return fn, ok
}

func appendAlternates(b []byte, key uv.Key) []byte {
	upper, base := shifted(key), key.BaseCode != 0 && key.BaseCode != key.Code
	if upper != key.Code {
		b = fmt.Appendf(b, ":%d", upper)
	} else if base {
		b = append(b, ':')
	}
	if base {
		b = fmt.Appendf(b, ":%d", key.BaseCode)
	}
	return b
}

func kittyMods(mod uv.KeyMod) int {
	bits := 0
	for i, m := range [...]uv.KeyMod{uv.ModShift, uv.ModAlt, uv.ModCtrl, uv.ModSuper, uv.ModHyper, uv.ModMeta, uv.ModCapsLock, uv.ModNumLock} {
		if mod&m != 0 {
			bits |= 1 << i
		}
	}
	return bits
}

// kittyEvent returns the suffix that marks a repeat or a release.
func kittyEvent(key uv.Key, flags int, released bool) string {
	switch {
	case released:
		return ":3"
	case key.IsRepeat && flags&kittyEvents != 0:
		return ":2"
	}
	return ""
}

func appendKittyDetails(b []byte, mods int, event, text string) []byte {
	if mods != 0 || event != "" {
		b = fmt.Appendf(b, ";%d%s", mods+1, event)
	} else if text != "" {
		b = append(b, ';')
	}
	sep := ';'
	for _, r := range text {
		b, sep = fmt.Appendf(b, "%c%d", sep, r), ':'
	}
	return b
}
