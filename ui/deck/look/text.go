package look

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"cohort/vm/safetext"
)

// Repeat is strings.Repeat for a count that may be negative.
func Repeat(text string, n int) string { return strings.Repeat(text, max(n, 0)) }

// Clip shortens styled text to a width.
func Clip(text string, width int) string {
	if width <= 0 {
		return ""
	}
	return ansi.Truncate(text, width, "…")
}

// Fit clips or pads styled text to exactly a width.
func Fit(text string, width int) string {
	if room := width - ansi.StringWidth(text); room >= 0 {
		return text + Repeat(" ", room)
	}
	text = Clip(text, width)
	return text + Repeat(" ", width-ansi.StringWidth(text))
}

// Spread puts texts at both ends of a line. The left one is clipped if they do not fit.
func Spread(left, right string, width int) string {
	if ansi.StringWidth(right) == 0 {
		return Fit(left, width)
	}
	return Fit(left, width-ansi.StringWidth(right)-1) + " " + right
}

// Spaced puts a space on each side of text that is not empty.
func Spaced(text string) string {
	if text == "" {
		return ""
	}
	return " " + text + " "
}

// Wrap makes untrusted text into lines of at most a width, in a tone.
func Wrap(tone Tone, text string, width int) (lines []string) {
	for paragraph := range strings.Lines(text) {
		for line := range strings.SplitSeq(ansi.Wrap(safetext.Line(strings.TrimRight(paragraph, "\r\n")), max(width, 2), ""), "\n") {
			lines = append(lines, tone.Render(line))
		}
	}
	return lines
}

// Hanging puts a label before the first line, and as much space before the others. It changes lines.
func Hanging(label string, lines []string) []string {
	for i := range lines {
		lines[i], label = label+lines[i], Repeat(" ", ansi.StringWidth(label))
	}
	return lines
}

// Indent puts a space before each line. It changes lines.
func Indent(lines []string) []string { return Hanging(" ", lines) }

// Excerpt is the start of untrusted text, on one line.
func Excerpt(text string, width int) string {
	const bytesPerColumn = 4
	return Clip(safetext.Line(strings.TrimSpace(text[:min(len(text), max(width+1, 0)*bytesPerColumn)])), width)
}

// Count writes a number with its noun: 1 file, 2 files.
func Count(n int, noun string) string {
	return fmt.Sprint(n, " ", english.PluralWord(n, noun, noun+"s"))
}

// Amount says how long a text is, in lines, or in characters if it is one line.
func Amount(text string) string {
	if lines := strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1; lines > 1 {
		return Count(lines, "line")
	}
	return Count(utf8.RuneCountInString(text), "character")
}

// ShortNumber writes a number in at most four columns: 9999, 12k.
func ShortNumber(n int64) string {
	if n < 10_000 {
		return fmt.Sprint(n)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(float64(n), 0, ""), " ", "")
}

// Paragraphs joins the texts that are not empty.
func Paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n")
}
