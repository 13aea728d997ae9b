// Package weblink finds the web addresses that a pane shows. It holds no state and starts no goroutines.
package weblink

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
	"cohort/vm/lazy"
)

const (
	// linkLines is how far back into a pane's history links are looked for.
	linkLines = 200
	// maxLinks bounds what a pane can make the host search and keep, as each of its cells can have a link.
	maxLinks = 200
)

var (
	webAddress  = lazy.Compile(`https?://[!#-;=?-\[\]-_a-z~]+`)
	addressRest = lazy.Compile(`^[!#-;=?-\[\]-_a-z~]+$`)
)

// On returns the web addresses that a screen shows or links to, newest first.
func On(s *term.Screen) []string {
	first, top, end := s.Lines()
	cols, _ := s.Size()
	cells := make([]term.Cell, cols)
	var text strings.Builder
	var targets []string
	wasWrapped, wasFull := false, false
	for n := max(first, top-linkLines); n < end; n++ {
		wrapped := s.Line(n, cells)
		var row []byte
		for x, cell := range cells {
			if row = cell.AppendText(row); cell.Link != (term.Text{}) && (x == 0 || cell.Link != cells[x-1].Link) {
				targets = append(targets, cell.Link.String())
			}
		}
		switch line := strings.TrimSpace(string(row)); {
		case wasWrapped:
			text.Write(row)
		case wasFull && addressRest().MatchString(line): // Agents break long lines themselves, near the edge.
			joined := strings.TrimRight(text.String(), " ") + line
			text.Reset()
			text.WriteString(joined)
		default:
			text.WriteString("\n" + string(row))
		}
		const margin = 3
		wasWrapped, wasFull = wrapped, ansi.StringWidth(strings.TrimRight(string(row), " ")) >= cols-margin
	}
	var links []string
	text.WriteString(" " + strings.Join(targets[max(len(targets)-maxLinks/2, 0):], " "))
	for _, link := range slices.Backward(webAddress().FindAllString(text.String(), -1)) {
		if link = strings.TrimRight(link, ".,;:)]'"); len(links) < maxLinks && !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	return links
}

// Is reports whether all of text is one web address, which is then printable ASCII.
func Is(text string) bool { return text != "" && webAddress().FindString(text) == text }
