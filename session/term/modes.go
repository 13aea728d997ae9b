package term

import "slices"

// modeSet is a set of terminal modes. Its bits are part of the stored format.
type modeSet uint32

const (
	modeWrap modeSet = 1 << iota
	modeCursorVisible
	modeCursorBlink
	modeInsert
	modeNewline
	modeCursorKeys
	modeKeypad
	modeReverseVideo
	modeReverseWrap
	modeSideMargins
	modePaste
	modeFocus
	modeSync
	modeAltScroll
	modeMousePress
	modeMouseClick
	modeMouseDrag
	modeMouseMotion
	modeMouseUTF8
	modeMouseSGR
	modeMouseDecimal
	modeMousePixels
	modeSchemeReports
	modeSizeReports

	mouseTracking  = modeMousePress | modeMouseClick | modeMouseDrag | modeMouseMotion
	mouseEncodings = modeMouseUTF8 | modeMouseSGR | modeMouseDecimal | modeMousePixels
	defaultModes   = modeWrap | modeCursorVisible | modeAltScroll
)

var ansiModes = map[int]modeSet{4: modeInsert, 20: modeNewline}

var privateModes = map[int]modeSet{
	1: modeCursorKeys, 5: modeReverseVideo, 7: modeWrap, 9: modeMousePress,
	12: modeCursorBlink, 25: modeCursorVisible, 45: modeReverseWrap, 66: modeKeypad,
	69: modeSideMargins, 1000: modeMouseClick, 1002: modeMouseDrag, 1003: modeMouseMotion,
	1004: modeFocus, 1005: modeMouseUTF8, 1006: modeMouseSGR, 1007: modeAltScroll,
	1015: modeMouseDecimal, 1016: modeMousePixels, 2004: modePaste, 2026: modeSync,
	2031: modeSchemeReports, 2048: modeSizeReports,
}

func (m *modeSet) set(mode modeSet, on bool) {
	if *m &^= mode; on {
		*m |= mode
	}
}

// The answers to DECRQM.
const (
	settingUnknown = iota
	settingOn
	settingOff
	settingAlwaysOn
)

func (m *modeSet) setting(mode modeSet) int {
	if mode == 0 {
		return settingUnknown
	}
	return settingOf(*m&mode != 0)
}

func settingOf(on bool) int {
	if on {
		return settingOn
	}
	return settingOff
}

func (s *Screen) privateSetting(n int) int {
	switch n {
	case 6:
		return settingOf(s.Cur.Origin)
	case 47, 1047, 1049:
		return settingOf(s.Alt == 1)
	case 2027: // grapheme clusters
		return settingAlwaysOn
	}
	return s.Modes.setting(privateModes[n])
}

// AltScreen reports whether the alternate screen is in use.
func (s *Screen) AltScreen() bool { return s.Alt == 1 }

// WantsMouse reports whether the program asked for mouse events.
func (s *Screen) WantsMouse() bool { return s.Modes&mouseTracking != 0 }

// WantsMotion reports whether it asked for moves with no button held.
func (s *Screen) WantsMotion() bool { return s.Modes&modeMouseMotion != 0 }

// WantsReleases reports whether it asked to hear of keys being released.
func (s *Screen) WantsReleases() bool { return s.kittyFlags()&kittyEvents != 0 }

// WantsFocus reports whether it asked to hear of gaining and losing the focus.
func (s *Screen) WantsFocus() bool { return s.Modes&modeFocus != 0 }

// WantsPaste reports whether it asked for pastes in brackets.
func (s *Screen) WantsPaste() bool { return s.Modes&modePaste != 0 }

// WantsExactKeys reports whether it asked for one of the protocols that tell all keys apart.
func (s *Screen) WantsExactKeys() bool { return s.kittyFlags() != 0 || s.OtherKeys != 0 }

func (s *Screen) setPrivateMode(n int, on bool) {
	mode := privateModes[n]
	switch {
	case mode == 0:
		s.setCursorMode(n, on)
	case mode&mouseTracking != 0:
		s.Modes &^= mouseTracking
	case mode&mouseEncodings != 0 && on:
		s.Modes &^= mouseEncodings
	case mode == modeSync && on && s.Modes&modeSync == 0:
		s.beginFrame()
	case mode == modeReverseVideo:
		s.recolor++
	case mode == modeSideMargins && !on:
		s.Margin.Left, s.Margin.Right = 0, s.Cols
	case mode == modeSizeReports && on:
		s.Unreported &^= mode
		s.reply("%s", s.sizeReport())
	}
	s.Modes.set(mode, on)
	s.Unreported &= s.Modes
}

// setCursorMode handles the modes that are more than a bit in Modes.
func (s *Screen) setCursorMode(n int, on bool) {
	switch {
	case n == 6:
		s.Cur.Origin = on
		s.home()
	case n == 47 && on, n == 1047 && on:
		s.useGrid(1)
	case n == 1047 && s.Alt == 1:
		s.eraseDisplay(2)
		s.useGrid(0)
	case n == 47:
		s.useGrid(0)
	case n == 1048 && on:
		s.saveCursor()
	case n == 1049 && on:
		s.saveCursor()
		s.useGrid(1)
		s.eraseDisplay(2)
	case n == 1049:
		s.useGrid(0)
		s.restoreCursor()
	case n == 1048:
		s.restoreCursor()
	}
}

// otherKeysSequence sets, disables or reports modifyOtherKeys.
func (s *Screen) otherKeysSequence(name string) {
	switch resource := s.parser.arg(0, 0); {
	case resource == 4 && name == "?m":
		s.reply("\x1b[>4;%dm", s.OtherKeys)
	case resource == 4 && name == ">m":
		s.OtherKeys = min(s.parser.arg(1, 0), 2)
	case resource == 4, resource == 0 && name == ">m" && s.parser.count == 1:
		s.OtherKeys = 0
	}
}

// The flags of the kitty keyboard protocol.
const (
	kittyDisambiguate = 1 << iota
	kittyEvents
	kittyAlternates
	kittyAllKeys
	kittyText

	kittyFlagBits = 1<<iota - 1
	maxKittyStack = 16
)

func (s *Screen) kittyFlags() int {
	if stack := s.Kitty[s.Alt]; len(stack) > 0 {
		return stack[len(stack)-1]
	}
	return 0
}

// kittySequence pushes, pops, changes or reports the keyboard flags.
func (s *Screen) kittySequence(prefix byte) {
	stack, flags := s.Kitty[s.Alt], s.parser.arg(0, 0)&kittyFlagBits
	switch prefix {
	case '?':
		s.reply("\x1b[?%du", s.kittyFlags())
	case '>':
		stack = pushBounded(stack, flags, maxKittyStack)
	case '<':
		stack = stack[:max(len(stack)-s.parser.arg(0, 1), 0)]
	case '=':
		switch s.parser.arg(1, 1) {
		case 2:
			flags |= s.kittyFlags()
		case 3:
			flags = s.kittyFlags() &^ flags
		}
		stack = append(stack[:max(len(stack)-1, 0)], flags)
	}
	s.Kitty[s.Alt] = stack
}

// pushBounded appends v to a stack that forgets its oldest entry when full.
func pushBounded[T any](stack []T, v T, limit int) []T {
	if len(stack) >= limit {
		stack = slices.Delete(stack, 0, 1)
	}
	return append(stack, v)
}
