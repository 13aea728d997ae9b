package tty

import (
	"cmp"
	"image"
	"slices"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/vm/safetext"
)

// Scene is all that the terminal shows.
type Scene struct {
	// Layers are opaque, and later ones cover earlier ones. A layer that has the
	// place in this list and the Area that it had before keeps its cells, so only
	// its changed lines cost anything.
	Layers []Layer
	// Cursor, if set, is the cursor of a prompt or of copy mode, in the terminal's
	// coordinates. Otherwise the cursor is that of the Focused layer.
	Cursor *image.Point
}

// Layer fills a rectangle with one of Screen, Cells and Text, cropped or padded.
type Layer struct {
	Area image.Rectangle
	// Screen shows a live pane. It must call read with the pane's screen locked,
	// or not at all if the pane is gone. The drawing goroutine calls it.
	Screen func(read func(*term.Screen))
	// Pane names the Screen for WakeFor.
	Pane layout.PaneID
	// Cells are rows, such as those of Excerpt.
	Cells [][]term.Cell
	// Text is lines styled with SGR and OSC 8, as Lip Gloss renders them: each
	// line sets its own style.
	Text string
	// Focused marks the Screen that gets the keys. Its cursor shows unless a
	// later layer covers it.
	Focused bool
	// Dim draws everything faint.
	Dim bool
}

// Highlight restyles the cells from From to To, both included, in reading order.
// Colours that Style leaves at zero stay, and its attributes are toggled.
type Highlight struct {
	From, To term.Pos
	Style    term.Style
}

// Excerpt copies the lines of s from number top on, for Layer.Cells. Where
// highlights overlap, the last one counts.
func Excerpt(s *term.Screen, top int, size image.Point, highlights ...Highlight) [][]term.Cell {
	rows := make([][]term.Cell, max(size.Y, 0))
	for y := range rows {
		row := make([]term.Cell, max(size.X, 0))
		s.Line(top+y, row)
		for x := range row {
			if row[x].Width == 0 {
				row[x].Style = row[x-1].Style
			} else {
				highlight(&row[x], term.Pos{Line: top + y, Col: x}, highlights)
			}
		}
		rows[y] = row
	}
	return rows
}

func highlight(c *term.Cell, at term.Pos, highlights []Highlight) {
	last := term.Pos{Line: at.Line, Col: at.Col + int(c.Width) - 1}
	for _, h := range slices.Backward(highlights) {
		if h.To.Before(h.From) {
			h.From, h.To = h.To, h.From
		}
		if !last.Before(h.From) && !h.To.Before(at) {
			c.Style.Fg, c.Style.Bg = cmp.Or(h.Style.Fg, c.Style.Fg), cmp.Or(h.Style.Bg, c.Style.Bg)
			c.Style.Attr ^= h.Style.Attr
			return
		}
	}
}

// fillText sets row to one styled line. Widths are those that Lip Gloss laid
// the line out with.
func fillText(row []term.Cell, text string) {
	x := 0
	for _, line := range uv.NewStyledString(text).Lines(ansi.GraphemeWidth) {
		for i := range line {
			c := cellOf(&line[i])
			if x+int(c.Width) > len(row) {
				break
			}
			row[x] = c
			if x++; c.Width == 2 {
				row[x] = term.Cell{Style: c.Style, Link: c.Link}
				x++
			}
		}
	}
	fill(row[x:], term.Blank)
}

func fill(cells []term.Cell, c term.Cell) {
	for i := range cells {
		cells[i] = c
	}
}

var textAttrs = [...]struct {
	from uint8
	to   term.Attr
}{
	{uv.AttrBold, term.Bold}, {uv.AttrFaint, term.Faint}, {uv.AttrItalic, term.Italic}, {uv.AttrBlink, term.Blink},
	{uv.AttrReverse, term.Reverse}, {uv.AttrConceal, term.Conceal}, {uv.AttrStrikethrough, term.Strike},
}

func cellOf(from *uv.Cell) term.Cell {
	c := term.Cell{Width: int32(min(max(from.Width, 1), 2)), Link: term.Intern(from.Link.URL), Style: term.Style{
		Fg: term.ColorOf(from.Style.Fg), Bg: term.ColorOf(from.Style.Bg), Underline: term.ColorOf(from.Style.UnderlineColor),
		Attr: term.Attr(from.Style.Underline) & term.Underlines,
	}}
	for _, attr := range textAttrs {
		if from.Style.Attrs&attr.from != 0 {
			c.Style.Attr |= attr.to
		}
	}
	var size int
	c.Rune, size = utf8.DecodeRuneInString(from.Content)
	switch {
	case c.Rune >= ' ' && c.Rune <= '~' && size == len(from.Content):
	case safetext.Line(from.Content) != from.Content: // ultraviolet lets some sequences ride on a cell
		c.Rune = utf8.RuneError
	case size < len(from.Content):
		c.Cluster = term.Intern(from.Content)
	}
	return c
}
