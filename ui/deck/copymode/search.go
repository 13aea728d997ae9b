package copymode

import (
	"bytes"
	"regexp"
	"sort"
	"strings"

	"cohort/session/term"
)

type search struct {
	direction int
	matches   []Span // in reading order
}

// Search finds text anywhere in the history, and moves to its next match: down
// for +1, up for -1. Text without capitals matches either case.
func (c *Mode) Search(text string, direction int) (found bool) {
	pattern := regexp.QuoteMeta(strings.ToValidUTF8(text, ""))
	if text == strings.ToLower(text) {
		pattern = "(?i)" + pattern
	}
	c.search = search{direction: direction}
	if re, err := regexp.Compile(pattern); err == nil && !re.MatchString("") {
		c.search.matches = c.findAll(re)
	}
	return c.Again(+1)
}

// findAll joins wrapped lines, so that a match may run over their ends.
func (c *Mode) findAll(re *regexp.Regexp) (matches []Span) {
	var text []byte
	var places []term.Pos // of each byte of text
	for n := c.first; n < c.end; n++ {
		cells, wrapped := c.line(n)
		for col := range cells {
			for text = cells[col].AppendText(text); len(places) < len(text); {
				places = append(places, term.Pos{Line: n, Col: col})
			}
		}
		if wrapped && n+1 < c.end {
			continue
		}
		for _, match := range re.FindAllIndex(bytes.TrimRight(text, " "), -1) {
			matches = append(matches, Span{places[match[0]], places[match[1]-1]})
		}
		text, places = text[:0], places[:0]
	}
	return matches
}

// Again moves to another match, wrapping round: the next for +1, the one before for -1.
func (c *Mode) Again(direction int) (found bool) {
	at, count := c.Match()
	if count == 0 {
		return false
	}
	i := c.matchFrom(c.cursor)
	if direction*c.search.direction < 0 {
		i += count - 1
	} else if at > 0 {
		i++
	}
	to := c.search.matches[i%count].From
	if to.Line < c.top || to.Line >= c.top+c.rows {
		c.Scroll(to.Line - c.rows/2 - c.top)
	}
	c.MoveTo(to)
	return true
}

// Match returns which match the cursor is at the start of, from 1, or 0 if
// none, and how many there are.
func (c *Mode) Match() (at, count int) {
	count = len(c.search.matches)
	if i := c.matchFrom(c.cursor); i < count && c.search.matches[i].From == c.cursor {
		at = i + 1
	}
	return at, count
}

// Matches returns those that start in view.
func (c *Mode) Matches() []Span {
	return c.search.matches[c.matchFrom(term.Pos{Line: c.top}):c.matchFrom(term.Pos{Line: c.top + c.rows})]
}

// matchFrom returns the index of the first match that does not start before a cell.
func (c *Mode) matchFrom(at term.Pos) int {
	return sort.Search(len(c.search.matches), func(i int) bool { return !c.search.matches[i].From.Before(at) })
}
