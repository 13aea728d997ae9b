package grid

import (
	"cmp"
	"fmt"
	"image"
	"image/color"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/copymode"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
)

const maxCount = 10_000

// copying is a pane in copy mode, for this client alone.
type copying struct {
	mode      *copymode.Mode
	prompt    *dialog.Field // of a search
	direction int
	count     int  // typed before a key, as in vi
	byWheel   bool // means that scrolling back to the bottom leaves
}

// CopyActions are the keys of copy mode.
func (m *Model) CopyActions() []*keys.Action {
	do := func(name, vi, emacs, help string, run func(*copying)) *keys.Action {
		return &keys.Action{Name: "copy-" + name, Keys: vi, Emacs: emacs, Help: help, OnlyLooks: true, Run: view.Instant(func() { run(m.copying()) })}
	}
	move := func(name, vi, emacs, family string, run func(*copymode.Mode)) *keys.Action {
		a := do(name, vi, emacs, family, func(c *copying) { run(c.mode) })
		a.Family, a.Repeats = family, true
		return a
	}
	selecting := func(shape copymode.Shape) func(*copying) { return func(c *copying) { c.mode.Select(shape) } }
	searching := func(direction int) func(*copying) {
		return func(c *copying) { c.prompt, c.direction = dialog.NewField("", m.lastSearch), direction }
	}
	return []*keys.Action{
		move("left", "h Left", "Left C-b", "move", func(c *copymode.Mode) { c.Across(-1) }),
		move("down", "j Down", "Down C-n", "move", func(c *copymode.Mode) { c.Down(+1) }),
		move("up", "k Up", "Up C-p", "move", func(c *copymode.Mode) { c.Down(-1) }),
		move("right", "l Right", "Right C-f", "move", func(c *copymode.Mode) { c.Across(+1) }),
		move("next-word", "w", "", "next word, back, its end", func(c *copymode.Mode) { c.NextWord(false) }),
		move("previous-word", "b", "M-b", "next word, back, its end", func(c *copymode.Mode) { c.PreviousWord(false) }),
		move("word-end", "e", "M-f", "next word, back, its end", func(c *copymode.Mode) { c.WordEnd(false) }),
		move("next-big-word", "W", "", "the same, between spaces", func(c *copymode.Mode) { c.NextWord(true) }),
		move("previous-big-word", "B", "", "the same, between spaces", func(c *copymode.Mode) { c.PreviousWord(true) }),
		move("big-word-end", "E", "", "the same, between spaces", func(c *copymode.Mode) { c.WordEnd(true) }),
		move("line-start", "0 Home", "C-a", "line's start, text, end", (*copymode.Mode).LineStart),
		move("indentation", "^", "M-m", "line's start, text, end", (*copymode.Mode).Indentation),
		move("line-end", "$ End", "C-e", "line's start, text, end", (*copymode.Mode).LineEnd),
		move("previous-paragraph", "{", "M-{", "paragraph up, down", func(c *copymode.Mode) { c.Paragraph(-1) }),
		move("next-paragraph", "}", "M-}", "paragraph up, down", func(c *copymode.Mode) { c.Paragraph(+1) }),
		move("top", "H", "M-R", "top, middle, bottom", func(c *copymode.Mode) { c.ViewLine(0) }),
		move("middle", "M", "M-r", "top, middle, bottom", func(c *copymode.Mode) { c.ViewLine(0.5) }),
		move("bottom", "L", "", "top, middle, bottom", func(c *copymode.Mode) { c.ViewLine(1) }),
		move("scroll-up", "C-y K", "C-Up", "scroll a line", func(c *copymode.Mode) { c.Scroll(-1) }),
		move("scroll-down", "C-e J", "C-Down", "scroll a line", func(c *copymode.Mode) { c.Scroll(+1) }),
		move("half-page-up", "C-u", "M-Up", "scroll half a page", func(c *copymode.Mode) { c.Page(-0.5) }),
		move("half-page-down", "C-d", "M-Down", "scroll half a page", func(c *copymode.Mode) { c.Page(+0.5) }),
		move("page-up", "PgUp C-b", "M-v", "scroll a page", func(c *copymode.Mode) { c.Page(-1) }),
		move("page-down", "PgDn C-f", "C-v Space", "scroll a page", func(c *copymode.Mode) { c.Page(+1) }),
		move("oldest", "g", "M-<", "oldest line, newest", (*copymode.Mode).Oldest),
		move("newest", "G", "M->", "oldest line, newest", (*copymode.Mode).Newest),
		do("search-up", "?", "C-r", "search up", searching(-1)),
		do("search-down", "/", "C-s", "search down", searching(+1)),
		move("next-match", "n", "n", "next match, previous", func(c *copymode.Mode) { c.Again(+1) }),
		move("previous-match", "N", "N", "next match, previous", func(c *copymode.Mode) { c.Again(-1) }),
		do("select", "v Space", "C-Space", "select", selecting(copymode.Characters)),
		do("select-lines", "V", "", "select lines", selecting(copymode.Lines)),
		do("select-block", "C-v", "R", "select a block", selecting(copymode.Block)),
		do("other-end", "o", "", "go to the other end", func(c *copying) { c.mode.OtherEnd() }),
		do("take", "y Enter", "M-w C-w", "copy and leave", func(*copying) { m.finishCopy(m.ui.Focused().ID) }),
		do("cancel", "Esc", "C-g", "unselect, or leave", m.cancelCopy),
		do("leave", "q C-c", "q", "leave", func(*copying) { delete(m.copies, m.ui.Focused().ID) }),
	}
}

// copying returns the focused pane's copy mode, or nil.
func (m *Model) copying() *copying { return m.copies[m.ui.State.Layout.Focused()] }

// CopyMode reports whether the focused pane is in copy mode, and returns the search that is being typed there, or nil.
func (m *Model) CopyMode() (on bool, search *dialog.Field, prompt string) {
	c := m.copying()
	if c == nil {
		return false, nil, ""
	}
	return true, c.prompt, map[int]string{+1: " search down: ", -1: " search up: "}[c.direction]
}

// startCopy puts a pane in copy mode unless it is already. It returns nil if the pane is gone.
func (m *Model) startCopy(id layout.PaneID) *copying {
	if m.copies[id] == nil {
		m.ui.Session.Panes.View(id, func(s *term.Screen) { m.copies[id] = &copying{mode: copymode.New(s.Freeze())} })
	}
	return m.copies[id]
}

// StartCopy puts the focused pane in copy mode, a page up if asked.
func (m *Model) StartCopy(pageUp bool) {
	if c := m.startCopy(m.ui.Focused().ID); c != nil && pageUp {
		c.mode.Page(-1)
	}
}

func (m *Model) finishCopy(id layout.PaneID) {
	if text := m.copies[id].mode.Text(); text != "" {
		m.ui.Copy(text)
	}
	delete(m.copies, id)
}

func (m *Model) cancelCopy(c *copying) {
	if c.mode.Selection() == nil {
		delete(m.copies, m.ui.Focused().ID)
	}
	c.mode.Select(copymode.None)
}

func (m *Model) copyKey(c *copying, key view.KeyMsg) tea.Cmd {
	a, times := m.ui.Keys.Lookup(keys.InCopyMode, key.Name), c.count
	c.count = 0
	switch digit, isDigit := keys.Digit(key.Name); {
	case c.prompt != nil && keys.Cancels(key.Name):
		c.prompt = nil
	case c.prompt != nil && key.Name == "Enter":
		if m.lastSearch, c.prompt = cmp.Or(c.prompt.Text(), m.lastSearch), nil; !c.mode.Search(m.lastSearch, c.direction) {
			return m.ui.Flash("%q is not in this pane.", m.lastSearch)
		}
	case c.prompt != nil:
		c.prompt.Edit(key)
	case isDigit && (a == nil || times > 0):
		c.count = min(10*times+digit, maxCount)
	case a != nil && a.Repeats:
		for range max(times, 1) {
			a.Run() // A motion starts no command.
		}
	default:
		return m.ui.Do(a)
	}
	return nil
}

// PasteNewest pastes what was copied last.
func (m *Model) PasteNewest() tea.Cmd {
	if buffers := m.ui.Shared.Buffers(); len(buffers) > 0 {
		return m.paste(buffers[0])
	}
	return m.ui.Flash("Nothing has been copied yet. %s starts copy mode.", m.ui.Keys.Label("copy-mode"))
}

// PickBuffer lists earlier copies, to paste one.
func (m *Model) PickBuffer() tea.Cmd {
	var options []dialog.Option
	for _, text := range m.ui.Shared.Buffers() {
		options = append(options, dialog.TextOption(&m.ui.Look, look.Excerpt(text, dialog.ListWidth), look.Amount(text), func() tea.Cmd { return m.paste(text) }))
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "copied text", "paste", "some of its first words", options))
}

func (m *Model) paste(text string) tea.Cmd {
	delete(m.copies, m.ui.Focused().ID)
	return m.typeIntoPane(view.KeyMsg{Event: uv.PasteEvent{Content: text}})
}

func (c *copying) position() string {
	back, history := c.mode.Position()
	text := fmt.Sprintf("copy %d/%d", back, history)
	if at, matches := c.mode.Match(); at > 0 {
		text += fmt.Sprintf(" · match %d of %d", at, matches)
	}
	return text
}

func (c *copying) cells(l *look.Look, size image.Point) [][]term.Cell {
	screen, top := c.mode.View()
	var highlights []tty.Highlight
	mark := func(spans []copymode.Span, ground color.Color, attr term.Attr) {
		style := term.Style{Fg: term.ColorOf(ground), Bg: term.ColorOf(l.Theme.OnAccent), Attr: attr}
		for _, span := range spans {
			if span.To.Line >= top && span.From.Line < top+size.Y {
				highlights = append(highlights, tty.Highlight{From: span.From, To: span.To, Style: style})
			}
		}
	}
	mark(c.mode.Matches(), l.Theme.Warning, term.Reverse|term.Bold)
	mark(c.mode.Selection(), l.Theme.Accent, term.Reverse)
	return tty.Excerpt(screen, top, size, highlights...)
}
