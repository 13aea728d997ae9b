package look

import (
	"slices"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// maxDistinct bounds the characters of a name that Distinct weighs.
const maxDistinct = 256

// Distinct shortens plain text to a width, and keeps what tells it from the others: first the character
// at which it parts from each, then the word around that, and then its start. api-fix-the-login-2
// among its siblings becomes api-fix…-2.
func Distinct(name string, others []string, width int) string {
	if width < 2 || ansi.StringWidth(name) <= width {
		return Clip(name, width)
	}
	chars := []rune(name)
	chars = chars[:min(len(chars), maxDistinct)]
	partings := partingsOf(chars, others)
	wanted := slices.Clone(partings)
	for _, at := range partings {
		wanted = append(wanted, wordAround(chars, at)...)
	}
	for at := range chars {
		wanted = append(wanted, at)
	}
	kept, best := make([]bool, len(chars)), "…"
	for _, at := range wanted {
		if kept[at] {
			continue
		}
		kept[at] = true
		text := elide(chars, kept)
		if ansi.StringWidth(text) > width {
			break
		}
		best = text
	}
	return best
}

// partingsOf lists where a name first differs from each of the others. The last comes
// first, as it tells the name from those that are most like it.
func partingsOf(chars []rune, others []string) (partings []int) {
	partsAt := make([]bool, len(chars)+1)
	for _, other := range others {
		at := 0
		for _, r := range other {
			if at == len(chars) || r != chars[at] {
				break
			}
			at++
		}
		partsAt[at] = true
	}
	// One that reaches the end is the same, or has more that tells it apart.
	for at, parts := range slices.Backward(partsAt[:len(chars)]) {
		if parts {
			partings = append(partings, at)
		}
	}
	return partings
}

// wordAround lists the places of a word and of the sign before it, outwards from one of them.
func wordAround(chars []rune, at int) (places []int) {
	inWord := func(i int) bool { return unicode.IsLetter(chars[i]) || unicode.IsDigit(chars[i]) }
	for i := at + 1; i < len(chars) && inWord(i); i++ {
		places = append(places, i)
	}
	for i := at; i > 0 && inWord(i); i-- {
		places = append(places, i-1)
	}
	return places
}

// elide writes each run of characters that are not kept as one ellipsis.
func elide(chars []rune, kept []bool) string {
	var text strings.Builder
	for i, r := range chars {
		if kept[i] {
			text.WriteRune(r)
		} else if i == 0 || kept[i-1] {
			text.WriteRune('…')
		}
	}
	return text.String()
}
