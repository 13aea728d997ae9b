package deck

import (
	"fmt"
	"image"
	"slices"
	"strings"

	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/ui/deck/keys"
	"cohort/ui/tty"
	"cohort/vm/lease"
)

const (
	dialogWidth = 64
	// dialogMargin is the columns that a dialog's border and padding take.
	dialogMargin = 4
	// maxFieldPaste has room for the longest secret.
	maxFieldPaste = lease.MaxSecretBytes
)

// A dialog lies over the deck and has the keyboard.
type dialog interface {
	// input takes a key, or a paste, whose key is empty.
	input(m *model, key string, event uv.Event)
	// view returns the dialog's box and its width. Its lines decide its height.
	view(m *model) (b box, width int)
	// current reports whether what the dialog is about still holds. It is called
	// after every change.
	current(m *model) bool
}

func (m *model) open(d dialog) { m.dialogs = append(m.dialogs, d) }

func (m *model) isOpen(d dialog) bool { return slices.Contains(m.dialogs, d) }

func (m *model) close(d dialog) {
	m.dialogs = slices.DeleteFunc(m.dialogs, func(other dialog) bool { return other == d })
}

// closeDialogs leaves each one as Esc would.
func (m *model) closeDialogs() {
	for _, d := range slices.Backward(slices.Clone(m.dialogs)) {
		d.input(m, "Esc", nil)
	}
	m.dialogs = nil
}

func cancels(key string) bool { return key == "Esc" || key == "C-c" || key == "C-g" }

// dialogTop is the row where dialogs start, unless they are too tall for that.
// It is fixed, so that a list does not jump while it is filtered.
func (m *model) dialogTop() int { return m.body().Min.Y + m.body().Dy()/4 }

func (m *model) dialogLayer(d dialog) tty.Layer {
	b, width := d.view(m)
	area := centered(image.Pt(width, len(b.lines)+2), m.body())
	top := min(m.dialogTop(), area.Min.Y)
	if _, isList := d.(*picker); isList {
		top = min(m.dialogTop(), m.body().Max.Y-area.Dy())
	} else if len(m.dialogs) > 1 && d != m.dialogs[0] {
		top = min(m.dialogTop()+2, m.body().Max.Y-area.Dy())
	}
	return boxLayer(b, area.Add(image.Pt(0, top-area.Min.Y)))
}

func (m *model) dialogBox(tone lipgloss.Style, title string, hints []hint, width int, lines []string) box {
	return box{tone: tone, title: m.look.pill(tone, tty.Safe(title)), footer: spaced(m.look.hints(hints, width-6)), lines: lines}
}

// moved returns where a key puts the cursor of a list, or the top of a page.
func moved(key string, at, last, pageSize int) int {
	switch key {
	case "Up", "C-p", "k", "S-Tab":
		at--
	case "Down", "C-n", "j", "Tab":
		at++
	case "PgUp", "C-u":
		at -= pageSize
	case "PgDn", "C-d", "Space":
		at += pageSize
	case "Home", "g":
		at = 0
	case "End", "G":
		at = last
	}
	return max(min(at, last), 0)
}

// A page is text that scrolls, with keys that answer it.
type page struct {
	title   string
	tone    func(look) lipgloss.Style
	width   int
	body    func(m *model, width int) []string
	choices []choice
	// holds, if set, says whether the page is still true.
	holds func(*model) bool
	// mustRead makes the first choice scroll until the end has been in view.
	mustRead bool
	top      int
}

// A choice closes its page, and then does something unless run is nil.
type choice struct {
	hint
	run func(*model)
}

func accent(l look) lipgloss.Style  { return l.accent }
func warning(l look) lipgloss.Style { return l.warning }
func danger(l look) lipgloss.Style  { return l.danger }

// text returns all the lines, and how many show at once.
func (p *page) text(m *model) (lines []string, width, height int) {
	width = min(p.width, m.size.X)
	lines = p.body(m, width-dialogMargin)
	return lines, width, min(len(lines), max(m.body().Dy()-4, 1))
}

func (p *page) input(m *model, key string, _ uv.Event) {
	lines, _, height := p.text(m)
	last := len(lines) - height
	switch i := slices.IndexFunc(p.choices, func(c choice) bool { return key != "" && c.key == keys.Label(key) }); {
	case i == 0 && p.mustRead && p.top < last:
		p.top = min(p.top+height, last)
	case i >= 0:
		m.close(p)
		if run := p.choices[i].run; run != nil {
			run(m)
		}
	case cancels(key), key == "q", key == "Enter" && p.choices == nil:
		m.close(p)
	default:
		p.top = moved(key, p.top, last, height)
	}
}

func (p *page) view(m *model) (box, int) {
	lines, width, height := p.text(m)
	top := min(p.top, len(lines)-height)
	below := len(lines) - height - top
	var hints []hint
	for _, c := range p.choices {
		if c.does != "" { // Else the text explains it.
			hints = append(hints, c.hint)
		}
	}
	switch {
	case p == m.offers.shown && m.now.Before(m.offers.armedAt):
		hints = nil
	case p.mustRead && below > 0:
		hints[0].does = "read on"
	case p.choices == nil:
		hints = []hint{{"Esc", "close"}}
	}
	b := m.dialogBox(p.tone(m.look), p.title, hints, width, slices.Concat([]string{""}, indent(lines[top:top+height]), []string{""}))
	if below > 0 {
		b.footCorner = m.look.strong.Render(fmt.Sprintf(" ↓ %d more ", below))
	}
	return b, width
}

func (p *page) current(m *model) bool { return p.holds == nil || p.holds(m) }

// confirm asks before something that cannot simply be taken back.
func (m *model) confirm(question, consequence, verb string, yes func(*model)) {
	m.open(&page{
		title: question, tone: danger, width: dialogWidth,
		body:    func(m *model, width int) []string { return wrap(m.look.text, consequence, width) },
		choices: []choice{{hint{"y", verb}, yes}, {hint{"n", "cancel"}, nil}},
	})
}

// field is one line of text that the user edits.
type field struct{ editor textinput.Model }

func newField(value, placeholder string) *field {
	editor := textinput.New()
	editor.Placeholder = placeholder
	editor.SetValue(value)
	editor.Focus()
	return &field{editor}
}

// input drops the editor's commands, which would blink its cursor and read the
// clipboard of the daemon's host.
func (f *field) input(event uv.Event) {
	switch event := event.(type) {
	case uv.KeyPressEvent:
		f.editor, _ = f.editor.Update(tea.KeyPressMsg(event))
	case uv.PasteEvent:
		f.editor, _ = f.editor.Update(tea.PasteMsg{Content: tty.Safe(strings.TrimSpace(event.Content))})
	}
}

func (f *field) text() string { return f.editor.Value() }

func (f *field) view(l look, prompt string, width int) string {
	editor := f.editor
	editor.Prompt = prompt
	editor.SetStyles(textinput.Styles{Focused: textinput.StyleState{Text: l.text, Placeholder: l.muted, Prompt: l.key}})
	editor.SetWidth(max(width-ansi.StringWidth(prompt)-2, 1))
	editor.SetCursor(editor.Position()) // This scrolls it to the new width.
	return editor.View()
}

// A prompt asks for one line.
type prompt struct {
	title  string
	field  *field
	submit func(m *model, text string)
}

func (m *model) ask(title, placeholder, value string, submit func(*model, string)) {
	m.open(&prompt{title, newField(value, placeholder), submit})
}

func (p *prompt) input(m *model, key string, event uv.Event) {
	switch {
	case cancels(key):
		m.close(p)
	case key == "Enter":
		m.close(p)
		p.submit(m, strings.TrimSpace(p.field.text()))
	default:
		p.field.input(event)
	}
}

func (p *prompt) view(m *model) (box, int) {
	width := min(dialogWidth-8, m.size.X)
	lines := []string{"", p.field.view(m.look, " › ", width-2), ""}
	return m.dialogBox(m.look.accent, p.title, []hint{{"Enter", "ok"}, {"Esc", "cancel"}}, width, lines), width
}

func (*prompt) current(*model) bool { return true }
