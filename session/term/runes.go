package term

import (
	"sync/atomic"
	"unicode"

	"github.com/clipperhouse/displaywidth"
	"github.com/clipperhouse/uax29/v2/graphemes"
)

// runeClass says how a code point takes its place on the grid.
type runeClass uint8

const (
	widthBits  runeClass = 3 // its width when it stands alone
	pictograph runeClass = 4 // continues an emoji that ends in a joiner
	modifier   runeClass = 8 // a skin tone or half a flag: may continue an emoji
	dropped    runeClass = 16
)

const (
	zeroWidthJoiner = '\u200d'
	emojiSelector   = '\ufe0f'
	// maxCluster bounds a cell's text in bytes. The longest emoji has 35.
	maxCluster = 64
)

// classPages caches classes for all screens, 256 code points at a time.
var classPages [(unicode.MaxRune + 1) >> 8]atomic.Pointer[[256]runeClass]

func classOf(r rune) runeClass {
	page := classPages[r>>8].Load()
	if page == nil {
		page = classifyPage(r >> 8)
	}
	return page[r&0xff]
}

func classifyPage(n rune) *[256]runeClass {
	page := new([256]runeClass)
	for i := range page {
		page[i] = classify(n<<8 | rune(i))
	}
	classPages[n].Store(page)
	return page
}

func classify(r rune) runeClass {
	switch {
	case unicode.In(r, unicode.Cc, unicode.Cs, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
		return dropped // an outer terminal might act on it beyond the pane
	case r == '\u00ad', unicode.In(r, unicode.Mc, unicode.Prepended_Concatenation_Mark):
		return 1 // as wcwidth has it, which shells and editors follow
	case r >= 0x1160 && r <= 0x11ff, r >= 0xd7b0 && r <= 0xd7ff:
		return 0 // the vowel or end of a Hangul syllable
	case isSkinTone(r), isFlagHalf(r):
		return modifier | 2
	}
	class := runeClass(displaywidth.Rune(r))
	if class != 0 && unicode.In(r, unicode.S, unicode.P, unicode.Cn) {
		joined := "😀\u200d" + string(r)
		if g := graphemes.FromString(joined); g.Next() && g.Value() == joined {
			class |= pictograph
		}
	}
	return class
}

func isSkinTone(r rune) bool { return r >= 0x1f3fb && r <= 0x1f3ff }
func isFlagHalf(r rune) bool { return r >= 0x1f1e6 && r <= 0x1f1ff }

// lineDrawing is the DEC special graphics set, from '_' to '~'.
var lineDrawing = []rune(" ◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")

// translate maps a character through the set that a final byte designated.
func translate(charset, b byte) rune {
	switch {
	case charset == '0' && b >= '_':
		return lineDrawing[b-'_']
	case charset == 'A' && b == '#':
		return '£'
	}
	return rune(b)
}
