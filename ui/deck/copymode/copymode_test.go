package copymode

import (
	"image"
	"strings"
	"testing"

	"cohort/session/term"
)

// open shows text on a screen of 12 by 3, with the cursor on the oldest line.
func open(text string) *Mode {
	screen := term.New(12, 3, 100)
	_, _ = screen.Write([]byte(strings.ReplaceAll(text, "\n", "\r\n")))
	c := New(screen.Freeze())
	c.Oldest()
	return c
}

func TestSelections(t *testing.T) {
	const text = "ab.cd 漢字\n  indented\n\na-very-long-word end\nlast"
	for want, keys := range map[string]func(*Mode){
		"ab.":              func(c *Mode) { c.Select(Characters); c.NextWord(false) },
		"ab.cd 漢":          func(c *Mode) { c.Select(Characters); c.NextWord(true) },
		"字":                func(c *Mode) { c.NextWord(true); c.Across(+1); c.Select(Characters) },
		"indented":         func(c *Mode) { c.Down(1); c.Indentation(); c.Select(Characters); c.LineEnd() },
		"a-very-long-word": func(c *Mode) { c.Paragraph(+1); c.Down(2); c.SelectWord() },
		"end\nlast": func(c *Mode) {
			c.Newest()
			c.WordEnd(false)
			c.Select(Characters)
			c.PreviousWord(false)
			c.PreviousWord(false)
		},
		"  indented\n\n": func(c *Mode) { c.Down(1); c.Select(Characters); c.Down(1); c.Select(Lines) },
		".c\nin":         func(c *Mode) { c.Point(image.Pt(3, 0)); c.Select(Block); c.Point(image.Pt(2, 1)); c.OtherEnd() },
		"":               func(c *Mode) { c.Select(Lines); c.Select(Lines) },
	} {
		c := open(text)
		if keys(c); c.Text() != want {
			t.Errorf("selected %q, want %q", c.Text(), want)
		}
	}
}

func TestSearchCrossesWrapsAndWrapsRound(t *testing.T) {
	c := open("start\n0123456789Needle\n\n\n\n漢 needle (x)")
	at := func(found bool, want, wantCount int) {
		t.Helper()
		if got, count := c.Match(); got != want || count != wantCount || found != (wantCount > 0) {
			t.Fatalf("at match %d of %d (%v), want %d of %d", got, count, found, want, wantCount)
		}
	}
	at(c.Search("needle", +1), 1, 2)
	at(c.Again(+1), 2, 2)
	if c.Cursor().X != 3 || len(c.Matches()) != 1 {
		t.Fatalf("the cursor is at %v, with %v in view", c.Cursor(), c.Matches())
	}
	at(c.Again(+1), 1, 2)
	at(c.Again(-1), 2, 2)
	at(c.Search("Needle", -1), 1, 1)
	at(c.Search("(x", -1), 1, 1)
	at(c.Search("n..dle", -1), 0, 0)
	at(c.Search("", -1), 0, 0)
}

func TestScrollingStopsAtBothEndsAndOutlastsAResize(t *testing.T) {
	c := open(strings.Repeat("line\n", 9) + "last")
	backBy := func(want int) {
		t.Helper()
		if back, _ := c.Position(); back != want || !c.Cursor().In(image.Rect(0, 0, c.cols, c.rows)) {
			t.Fatalf("%d lines back with the cursor at %v, want %d", back, c.Cursor(), want)
		}
	}
	c.Page(-1)
	backBy(7)
	c.Page(+1)
	backBy(5)
	c.Resize(image.Pt(6, 2))
	backBy(5)
	c.Scroll(99)
	backBy(0)
}
