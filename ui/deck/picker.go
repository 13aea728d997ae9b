package deck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/sahilm/fuzzy"
)

const (
	pickerWidth = 72
	pickerRows  = 14
)

// A picker is a list that narrows as the user types.
type picker struct {
	title, verb string
	options     []option
	// typed, if set, makes more options of the query itself. They come first.
	typed func(query string) []option
	// preview, if set, shows an option before it is chosen. It gets the zero
	// option when the picker is left without a choice.
	preview func(*model, option)
	// holds, if set, says whether the picker is still wanted.
	holds func(*model) bool

	query    *field
	matches  []option
	selected int
}

// An option is one row of a picker.
type option struct {
	label, note string // styled and safe
	// terms are what a query is matched with. One that it equals wins.
	terms  []string
	choose func(*model)
}

func (m *model) pick(p *picker, placeholder string) {
	p.query, p.matches = newField("", placeholder), p.options
	m.open(p)
}

func (p *picker) input(m *model, key string, event uv.Event) {
	before := p.query.text()
	switch {
	case cancels(key):
		m.close(p)
		p.show(m, option{})
		return
	case key == "Enter" && len(p.matches) > 0:
		m.close(p)
		p.matches[p.selected].choose(m)
		return
	case utf8.RuneCountInString(key) > 1 && !slices.Contains([]string{"Space", "Home", "End", "C-u", "C-d"}, key):
		p.selected = moved(key, p.selected, len(p.matches)-1, pickerRows)
	}
	if p.query.input(event); p.query.text() != before {
		p.selected, p.matches = 0, p.match(strings.TrimSpace(p.query.text()))
	}
	if len(p.matches) > 0 {
		p.show(m, p.matches[p.selected])
	}
}

func (p *picker) show(m *model, o option) {
	if p.preview != nil {
		p.preview(m, o)
	}
}

// match returns the options for a query, best first.
func (p *picker) match(query string) (matches []option) {
	if query == "" {
		return p.options
	}
	type scored struct {
		option
		score int
	}
	var found []scored
	for _, o := range p.options {
		const exact, contained = 1 << 30, 1 << 20
		switch hits := fuzzy.Find(query, o.terms); {
		case slices.Contains(o.terms, query):
			found = append(found, scored{o, exact})
		case slices.ContainsFunc(o.terms, func(term string) bool { return strings.Contains(term, query) }):
			found = append(found, scored{o, contained})
		case len(hits) > 0:
			found = append(found, scored{o, hits[0].Score})
		}
	}
	slices.SortStableFunc(found, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	if p.typed != nil {
		matches = p.typed(query)
	}
	for _, f := range found {
		matches = append(matches, f.option)
	}
	return matches
}

func (p *picker) view(m *model) (box, int) {
	l, width := m.look, min(pickerWidth, m.size.X)
	lines := []string{p.query.view(l, " › ", width-2), divider}
	from, to := around(p.selected, len(p.matches), min(pickerRows, m.body().Max.Y-m.dialogTop()-4))
	for i := from; i < to; i++ {
		lines = append(lines, l.row(" "+spread(p.matches[i].label, p.matches[i].note, width-5), i == p.selected, width-2))
	}
	if len(p.matches) == 0 {
		lines = append(lines, l.muted.Render("  Nothing matches."))
	}
	hints := []hint{{"Enter", p.verb}, {"↑↓", "move"}}
	if p.holds == nil { // One that is still wanted would come straight back.
		hints = append(hints, hint{"Esc", "cancel"})
	}
	b := m.dialogBox(l.accent, p.title, hints, width, lines)
	if to-from < len(p.matches) {
		b.footCorner = l.muted.Render(fmt.Sprintf(" %d/%d ", p.selected+1, len(p.matches)))
	}
	return b, width
}

func (p *picker) current(m *model) bool { return p.holds == nil || p.holds(m) }
