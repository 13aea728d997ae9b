package deck

import (
	"cmp"
	"fmt"
	"image"
	"image/color"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/copymode"
	"cohort/ui/tty"
)

const maxCount = 10_000

// copying is a pane in copy mode, for this client alone.
type copying struct {
	*copymode.Mode
	prompt    *field // of a search
	direction int
	count     int // typed before a key, as in vi
	// byWheel means that scrolling back to the bottom leaves.
	byWheel bool
}

func copyActions() []*action {
	move := func(name, vi, emacs, family string, run func(*copying)) *action {
		return &action{name: "copy-" + name, keys: vi, emacs: emacs, help: family, family: family, repeats: true,
			run: func(m *model) { run(m.copies[m.focused().ID]) }}
	}
	do := func(name, vi, emacs, help string, run func(*model, *copying)) *action {
		return &action{name: "copy-" + name, keys: vi, emacs: emacs, help: help, run: func(m *model) { run(m, m.copies[m.focused().ID]) }}
	}
	selecting := func(shape copymode.Shape) func(*model, *copying) {
		return func(_ *model, c *copying) { c.Select(shape) }
	}
	searching := func(direction int) func(*model, *copying) {
		return func(m *model, c *copying) { c.prompt, c.direction = newField("", m.lastSearch), direction }
	}
	all := []*action{
		move("left", "h Left", "Left C-b", "move", func(c *copying) { c.Across(-1) }),
		move("down", "j Down", "Down C-n", "move", func(c *copying) { c.Down(+1) }),
		move("up", "k Up", "Up C-p", "move", func(c *copying) { c.Down(-1) }),
		move("right", "l Right", "Right C-f", "move", func(c *copying) { c.Across(+1) }),
		move("next-word", "w", "", "next word, back, its end", func(c *copying) { c.NextWord(false) }),
		move("previous-word", "b", "M-b", "next word, back, its end", func(c *copying) { c.PreviousWord(false) }),
		move("word-end", "e", "M-f", "next word, back, its end", func(c *copying) { c.WordEnd(false) }),
		move("next-big-word", "W", "", "the same, between spaces", func(c *copying) { c.NextWord(true) }),
		move("previous-big-word", "B", "", "the same, between spaces", func(c *copying) { c.PreviousWord(true) }),
		move("big-word-end", "E", "", "the same, between spaces", func(c *copying) { c.WordEnd(true) }),
		move("line-start", "0 Home", "C-a", "line's start, text, end", (*copying).LineStart),
		move("indentation", "^", "M-m", "line's start, text, end", (*copying).Indentation),
		move("line-end", "$ End", "C-e", "line's start, text, end", (*copying).LineEnd),
		move("previous-paragraph", "{", "M-{", "paragraph up, down", func(c *copying) { c.Paragraph(-1) }),
		move("next-paragraph", "}", "M-}", "paragraph up, down", func(c *copying) { c.Paragraph(+1) }),
		move("top", "H", "M-R", "top, middle, bottom", func(c *copying) { c.ViewLine(0) }),
		move("middle", "M", "M-r", "top, middle, bottom", func(c *copying) { c.ViewLine(0.5) }),
		move("bottom", "L", "", "top, middle, bottom", func(c *copying) { c.ViewLine(1) }),
		move("scroll-up", "C-y K", "C-Up", "scroll a line", func(c *copying) { c.Scroll(-1) }),
		move("scroll-down", "C-e J", "C-Down", "scroll a line", func(c *copying) { c.Scroll(+1) }),
		move("half-page-up", "C-u", "M-Up", "scroll half a page", func(c *copying) { c.Page(-0.5) }),
		move("half-page-down", "C-d", "M-Down", "scroll half a page", func(c *copying) { c.Page(+0.5) }),
		move("page-up", "PgUp C-b", "M-v", "scroll a page", func(c *copying) { c.Page(-1) }),
		move("page-down", "PgDn C-f", "C-v Space", "scroll a page", func(c *copying) { c.Page(+1) }),
		move("oldest", "g", "M-<", "oldest line, newest", (*copying).Oldest),
		move("newest", "G", "M->", "oldest line, newest", (*copying).Newest),
		do("search-up", "?", "C-r", "search up", searching(-1)),
		do("search-down", "/", "C-s", "search down", searching(+1)),
		move("next-match", "n", "n", "next match, previous", func(c *copying) { c.Again(+1) }),
		move("previous-match", "N", "N", "next match, previous", func(c *copying) { c.Again(-1) }),
		do("select", "v Space", "C-Space", "select", selecting(copymode.Characters)),
		do("select-lines", "V", "", "select lines", selecting(copymode.Lines)),
		do("select-block", "C-v", "R", "select a block", selecting(copymode.Block)),
		do("other-end", "o", "", "go to the other end", func(_ *model, c *copying) { c.OtherEnd() }),
		do("take", "y Enter", "M-w C-w", "copy and leave", func(m *model, _ *copying) { m.finishCopy(m.focused().ID) }),
		do("cancel", "Esc", "C-g", "unselect, or leave", (*model).cancelCopy),
		do("leave", "q C-c", "q", "leave", func(m *model, _ *copying) { delete(m.copies, m.focused().ID) }),
	}
	for _, a := range all {
		a.onlyLooks = true
	}
	return all
}

// startCopy puts a pane in copy mode unless it is already. It returns nil if the pane is gone.
func (m *model) startCopy(id layout.PaneID) *copying {
	if m.copies[id] == nil {
		m.manager.View(id, func(s *term.Screen) { m.copies[id] = &copying{Mode: copymode.New(s.Freeze())} })
	}
	return m.copies[id]
}

func (m *model) scrollBack() {
	if c := m.startCopy(m.focused().ID); c != nil {
		c.Page(-1)
	}
}

func (m *model) finishCopy(id layout.PaneID) {
	if text := m.copies[id].Text(); text != "" {
		m.copyOut(text)
	}
	delete(m.copies, id)
}

func (m *model) cancelCopy(c *copying) {
	if c.Selection() == nil {
		delete(m.copies, m.focused().ID)
	}
	c.Select(copymode.None)
}

func (m *model) copyInput(c *copying, key string, event uv.Event) {
	a, times := m.keymap.lookup(inCopyMode, key), c.count
	c.count = 0
	switch {
	case c.prompt != nil:
		m.searchInput(c, key, event)
	case len(key) == 1 && key >= "0" && key <= "9" && (a == nil || times > 0):
		c.count = min(10*times+int(key[0]-'0'), maxCount)
	case a != nil && a.repeats:
		for range max(times, 1) {
			m.run(a)
		}
	default:
		m.run(a)
	}
}

func (m *model) searchInput(c *copying, key string, event uv.Event) {
	switch {
	case cancels(key):
		c.prompt = nil
	case key == "Enter":
		m.lastSearch, c.prompt = cmp.Or(c.prompt.text(), m.lastSearch), nil
		if !c.Search(m.lastSearch, c.direction) {
			m.flash("%q is not in this pane.", m.lastSearch)
		}
	default:
		c.prompt.input(event)
	}
}

func (m *model) pasteNewest() {
	if buffers := m.seat.listBuffers(); len(buffers) > 0 {
		m.paste(buffers[0])
	} else {
		m.flash("Nothing has been copied yet. %s starts copy mode.", m.keymap.label("copy-mode"))
	}
}

func (m *model) paste(text string) {
	delete(m.copies, m.focused().ID)
	m.typeIntoPane("", uv.PasteEvent{Content: text})
}

func (c *copying) position() string {
	back, history := c.Position()
	text := fmt.Sprintf("copy %d/%d", back, history)
	if at, matches := c.Match(); at > 0 {
		text += fmt.Sprintf(" · match %d of %d", at, matches)
	}
	return text
}

func (c *copying) cells(l look, size image.Point) [][]term.Cell {
	screen, top := c.View()
	var highlights []tty.Highlight
	mark := func(spans []copymode.Span, ground color.Color, attr term.Attr) {
		style := term.Style{Fg: term.ColorOf(ground), Bg: term.ColorOf(l.theme.OnAccent), Attr: attr}
		for _, span := range spans {
			if span.To.Line >= top && span.From.Line < top+size.Y {
				highlights = append(highlights, tty.Highlight{From: span.From, To: span.To, Style: style})
			}
		}
	}
	mark(c.Matches(), l.theme.Warning, term.Reverse|term.Bold)
	mark(c.Selection(), l.theme.Accent, term.Reverse)
	return tty.Excerpt(screen, top, size, highlights...)
}
