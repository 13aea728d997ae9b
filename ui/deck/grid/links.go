package grid

import (
	"net/url"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/vm/lazy"
	"cohort/vm/safetext"
)

// linkLines is how far back into a pane's history links are looked for.
const linkLines = 200

var (
	webAddress  = lazy.Compile(`https?://[!#-;=?-\[\]-_a-z~]+`)
	addressRest = lazy.Compile(`^[!#-;=?-\[\]-_a-z~]+$`)
)

// linksOn returns the web addresses that a screen shows or links to, newest first.
func linksOn(s *term.Screen) []string {
	first, top, end := s.Lines()
	cols, _ := s.Size()
	cells := make([]term.Cell, cols)
	var text, targets strings.Builder
	wasWrapped, wasFull := false, false
	for n := max(first, top-linkLines); n < end; n++ {
		wrapped := s.Line(n, cells)
		var row []byte
		for x, cell := range cells {
			if row = cell.AppendText(row); x == 0 || cell.Link != cells[x-1].Link {
				targets.WriteString(cell.Link.String() + " ")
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
	for _, link := range slices.Backward(webAddress().FindAllString(text.String()+" "+targets.String(), -1)) {
		if link = strings.TrimRight(link, ".,;:)]'"); !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	return links
}

// PickLink copies a link from the focused pane, and asks which if there are several.
func (m *Model) PickLink() tea.Cmd {
	var links []string
	m.ui.Session.Panes.View(m.ui.Focused().ID, func(s *term.Screen) { links = linksOn(s) })
	switch len(links) {
	case 0:
		return m.ui.Flash("This pane shows no link.")
	case 1:
		return m.showLink(links[0])
	}
	var options []dialog.Option
	for _, link := range links {
		options = append(options, dialog.TextOption(&m.ui.Look, safetext.Line(link), "", func() tea.Cmd { return m.showLink(link) }))
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "links", "copy", "a part of it", options))
}

// showLink copies a link, and shows all of it for a terminal that opens links or has no clipboard.
func (m *Model) showLink(link string) tea.Cmd {
	parsed, err := url.Parse(link)
	if err != nil {
		return m.ui.Flash("That is not a web address.")
	}
	m.ui.Copy(link)
	return m.ui.Open(dialog.NewPage(m.ui, "Copied a link to "+parsed.Hostname(), dialog.ListWidth+24, func(width int) (lines []string) {
		for part := range slices.Chunk([]byte(link), max(width, 1)) {
			lines = append(lines, ansi.SetHyperlink(link)+m.ui.Look.Info.Render(string(part))+ansi.ResetHyperlink())
		}
		return slices.Concat(lines, []string{""}, look.Wrap(m.ui.Look.Muted, "Paste it into your browser, or open it as your terminal opens links. The sandbox chose it, so check the host.", width))
	}))
}
