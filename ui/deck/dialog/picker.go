package dialog

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// A Picker is a list that narrows as the user types.
type Picker struct {
	// Typed, if set, makes more options of the query itself. They come first.
	Typed func(query string) []Option
	// Preview, if set, gets the first term of the option under the cursor, and "" if the picker is cancelled.
	Preview func(term string)
	// Valid, if set, closes the picker once it returns false.
	Valid func() bool

	ui               *view.Common
	title, verb      string
	query            *Field
	options, matches []Option
	selected         int
}

// An Option is one row of a picker.
type Option struct {
	Label, Note string   // styled and safe
	Terms       []string // are matched with the query. One that equals it wins, and the first counts most.
	Current     bool     // puts the cursor here at first
	// Destructive keeps a few letters from choosing it by chance. It matches only by the start of
	// a term or of a word of the first, and comes after the harmless options that match as well.
	Destructive bool
	Choose      func() tea.Cmd
}

// NewPicker returns a picker whose Enter key is described by verb.
func NewPicker(ui *view.Common, title, verb, placeholder string, options []Option) *Picker {
	selected := max(slices.IndexFunc(options, func(o Option) bool { return o.Current }), 0)
	return &Picker{ui: ui, title: title, verb: verb, query: NewField("", placeholder), options: options, matches: options, selected: selected}
}

// Update filters, moves, chooses or closes.
func (p *Picker) Update(msg tea.Msg) tea.Cmd {
	switch key, ok := msg.(view.KeyMsg); {
	case !ok && p.Valid != nil && !p.Valid():
		p.ui.Close(p)
	case keys.Cancels(key.Name):
		if p.ui.Close(p); p.Preview != nil {
			p.Preview("")
		}
	case key.Name == "Enter" && len(p.matches) > 0:
		p.ui.Close(p)
		return p.matches[p.selected].Choose()
	case ok:
		p.edit(key)
	}
	return nil
}

func (p *Picker) edit(key view.KeyMsg) {
	if utf8.RuneCountInString(key.Name) > 1 && !slices.Contains([]string{"Space", "Home", "End", "C-u", "C-d"}, key.Name) {
		p.selected = keys.Move(key.Name, p.selected, len(p.matches)-1, ListRows)
	}
	before := p.query.Text()
	if p.query.Edit(key); p.query.Text() != before {
		p.selected, p.matches = 0, p.match(strings.TrimSpace(p.query.Text()))
	}
	if len(p.matches) > 0 && p.Preview != nil {
		p.Preview(p.matches[p.selected].Terms[0])
	}
}

// View draws the query over the options that match it.
func (p *Picker) View() look.Box {
	l, hints := &p.ui.Look, []key.Binding{look.Hint("Enter", p.verb), look.Hint("↑↓", "move")}
	if p.Valid == nil { // One that is still valid would come straight back.
		hints = append(hints, look.Hint("Esc", "cancel"))
	}
	b := l.Dialog(l.Accent, p.title, min(ListWidth, p.ui.Size.X), hints...)
	b.Lines = []string{p.query.View(l, " › ", b.Width-2), look.Divider}
	for i := range look.Around(p.selected, len(p.matches), min(ListRows, p.ui.Body().Max.Y-p.ui.DialogTop()-4)) {
		b.Lines = append(b.Lines, l.Row(" "+look.Spread(p.matches[i].Label, p.matches[i].Note, b.Width-5), i == p.selected, b.Width-2))
	}
	if len(p.matches) == 0 {
		b.Lines = append(b.Lines, l.Muted.Render("  Nothing matches."))
	} else if len(b.Lines)-2 < len(p.matches) {
		b.FootCorner = l.Muted.Render(fmt.Sprintf(" %d/%d ", p.selected+1, len(p.matches)))
	}
	return b
}

// TextOption returns an option that is matched by its label. Both texts must be safe.
func TextOption(l *look.Look, label, note string, choose func() tea.Cmd) Option {
	return Option{Label: l.Text.Render(label), Note: l.Muted.Render(note), Terms: []string{label}, Choose: choose}
}
