package deck

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
	"cohort/ui/tty"
)

// linkLines is how far back into a pane's history links are looked for.
const linkLines = 200

var (
	webAddress  = regexp.MustCompile(`https?://[!#-;=?-\[\]-_a-z~]+`)
	addressRest = regexp.MustCompile(`^[!#-;=?-\[\]-_a-z~]+$`)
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
		case wasFull && addressRest.MatchString(line): // Agents break long lines themselves, near the edge.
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
	for _, link := range slices.Backward(webAddress.FindAllString(text.String()+" "+targets.String(), -1)) {
		if link = strings.TrimRight(link, ".,;:)]'"); !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	return links
}

func (m *model) pickLink() {
	var links []string
	m.manager.View(m.focused().ID, func(s *term.Screen) { links = linksOn(s) })
	switch len(links) {
	case 0:
		m.flash("This pane shows no link.")
	case 1:
		m.showLink(links[0])
	default:
		p := &picker{title: "links", verb: "copy"}
		for _, link := range links {
			p.options = append(p.options, option{label: m.look.text.Render(clip(tty.Safe(link), pickerWidth-6)), terms: []string{link}, choose: func(m *model) { m.showLink(link) }})
		}
		m.pick(p, "a part of it")
	}
}

// showLink copies a link, and shows all of it for a terminal that opens links or has no clipboard.
func (m *model) showLink(link string) {
	parsed, err := url.Parse(link)
	if err != nil {
		m.flash("That is not a web address.")
		return
	}
	m.copyOut(link)
	m.open(&page{title: "Copied a link to " + parsed.Hostname(), tone: accent, width: pickerWidth + 24, body: func(m *model, width int) (lines []string) {
		for part := range slices.Chunk([]byte(link), max(width, 1)) {
			lines = append(lines, ansi.SetHyperlink(link)+m.look.info.Render(string(part))+ansi.ResetHyperlink())
		}
		return slices.Concat(lines, []string{""}, wrap(m.look.muted, "Paste it into your browser, or open it as your terminal opens links. The sandbox chose it, so check the host.", width))
	}})
}
