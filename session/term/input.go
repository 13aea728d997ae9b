package term

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
)

// keyNames holds tmux's names for keys, in lower case.
var keyNames = func() map[string]rune {
	names := map[string]rune{
		"enter": uv.KeyEnter, "escape": uv.KeyEscape, "tab": uv.KeyTab, "space": uv.KeySpace, "bspace": uv.KeyBackspace,
		"up": uv.KeyUp, "down": uv.KeyDown, "left": uv.KeyLeft, "right": uv.KeyRight, "home": uv.KeyHome, "end": uv.KeyEnd,
		"ic": uv.KeyInsert, "insert": uv.KeyInsert, "dc": uv.KeyDelete, "delete": uv.KeyDelete,
		"ppage": uv.KeyPgUp, "pageup": uv.KeyPgUp, "pgup": uv.KeyPgUp,
		"npage": uv.KeyPgDown, "pagedown": uv.KeyPgDown, "pgdn": uv.KeyPgDown,
		"kp/": uv.KeyKpDivide, "kp*": uv.KeyKpMultiply, "kp-": uv.KeyKpMinus, "kp+": uv.KeyKpPlus,
		"kp.": uv.KeyKpDecimal, "kpenter": uv.KeyKpEnter,
	}
	for i := range 12 {
		names["f"+strconv.Itoa(i+1)] = uv.KeyF1 + rune(i)
	}
	for i := range 10 {
		names["kp"+strconv.Itoa(i)] = uv.KeyKp0 + rune(i)
	}
	return names
}()

var modNames = map[string]uv.KeyMod{"c-": uv.ModCtrl, "m-": uv.ModAlt, "s-": uv.ModShift}

// EncodeKeyName returns the input for a key as tmux's send-keys spells it, such
// as Enter, C-c, M-x or S-Up. Anything else is literal text.
func (s *Screen) EncodeKeyName(name string) []byte {
	var key uv.KeyPressEvent
	rest := name
	if len(rest) == 2 && rest[0] == '^' {
		key.Mod, rest = uv.ModCtrl, rest[1:]
	}
	for len(rest) > 2 && modNames[strings.ToLower(rest[:2])] != 0 {
		key.Mod, rest = key.Mod|modNames[strings.ToLower(rest[:2])], rest[2:]
	}
	char, size := utf8.DecodeRuneInString(rest)
	switch code, named := keyNames[strings.ToLower(rest)]; {
	case named:
		key.Code = code
	case strings.EqualFold(rest, "BTab"):
		key.Code, key.Mod = uv.KeyTab, key.Mod|uv.ModShift
	case key.Mod == 0 || size != len(rest):
		return []byte(name)
	case key.Mod&uv.ModCtrl != 0:
		key.Code = unicode.ToLower(char)
	default:
		key.Code = char
	}
	return s.EncodeKey(key)
}

// EncodePaste returns the input for pasted text. Controls other than tabs and
// line breaks are left out, so no text can end the bracket or act as a key.
// Without bracketed paste, a line break is the Enter key.
func (s *Screen) EncodePaste(text string) []byte {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' {
			return -1
		}
		return r
	}, text)
	if s.Modes&modePaste != 0 {
		return []byte("\x1b[200~" + text + "\x1b[201~")
	}
	return []byte(strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(text))
}

// EncodeFocus returns the input for gaining or losing the focus, or nil if the
// program has not asked for it.
func (s *Screen) EncodeFocus(focused bool) []byte {
	switch {
	case s.Modes&modeFocus == 0:
		return nil
	case focused:
		return []byte("\x1b[I")
	}
	return []byte("\x1b[O")
}

// The parts of the number that describes a mouse event.
const (
	mouseNoButton = 3
	mouseModShift = 2 // the place of Shift, Alt and Ctrl
	mouseMoved    = 32
	wheelRows     = 3
)

// EncodeMouse returns the input for a mouse event at column x and row y of this
// screen, or nil if the program has not asked for it; the event's own position
// is ignored. On the alternate screen, a wheel that was not asked for presses
// the arrow keys.
func (s *Screen) EncodeMouse(event uv.MouseEvent, x, y int) []byte {
	m := event.Mouse()
	if !s.WantsMouse() {
		return s.wheelAsKeys(m.Button)
	}
	code := buttonCode(m.Button)
	_, released := event.(uv.MouseReleaseEvent)
	_, moved := event.(uv.MouseMotionEvent)
	switch {
	case s.Modes&modeMousePress != 0 && (released || moved || code >= mouseNoButton):
		return nil
	case moved && !s.WantsMotion() && (s.Modes&modeMouseDrag == 0 || m.Button == uv.MouseNone):
		return nil
	case moved:
		code += mouseMoved
	case released && s.Modes&(modeMouseSGR|modeMousePixels) == 0:
		code = mouseNoButton
	}
	if s.Modes&modeMousePress == 0 {
		code += int(m.Mod&(uv.ModShift|uv.ModAlt|uv.ModCtrl)) << mouseModShift
	}
	return s.mouseReport(code, clamp(x, 0, s.Cols-1), clamp(y, 0, s.Rows-1), released)
}

func buttonCode(button uv.MouseButton) int {
	switch {
	case button >= uv.MouseBackward:
		return 128 + int(button-uv.MouseBackward)
	case button >= uv.MouseWheelUp:
		return 64 + int(button-uv.MouseWheelUp)
	case button >= uv.MouseLeft:
		return int(button - uv.MouseLeft)
	}
	return mouseNoButton
}

func (s *Screen) wheelAsKeys(button uv.MouseButton) []byte {
	if s.Alt == 0 || s.Modes&modeAltScroll == 0 || button != uv.MouseWheelUp && button != uv.MouseWheelDown {
		return nil
	}
	key := uv.KeyPressEvent{Code: uv.KeyUp}
	if button == uv.MouseWheelDown {
		key.Code = uv.KeyDown
	}
	return slices.Repeat(s.EncodeKey(key), wheelRows)
}

func (s *Screen) mouseReport(code, x, y int, released bool) []byte {
	const offset = ' ' // the old encodings keep clear of the controls
	switch s.Modes & mouseEncodings {
	case modeMousePixels:
		x, y = x*s.CellPixels.X+s.CellPixels.X/2, y*s.CellPixels.Y+s.CellPixels.Y/2
		fallthrough
	case modeMouseSGR:
		final := 'M'
		if released {
			final = 'm'
		}
		return fmt.Appendf(nil, "\x1b[<%d;%d;%d%c", code, x+1, y+1, final)
	case modeMouseDecimal:
		return fmt.Appendf(nil, "\x1b[%d;%d;%dM", code+offset, x+1, y+1)
	case modeMouseUTF8:
		return fmt.Appendf(nil, "\x1b[M%c%c%c", code+offset, x+1+offset, y+1+offset)
	}
	return []byte{esc, '[', 'M', byte(code + offset), byte(min(x+1+offset, 0xff)), byte(min(y+1+offset, 0xff))}
}
