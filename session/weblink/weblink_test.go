package weblink

import (
	"fmt"
	"testing"

	"cohort/session/term"
)

func TestAScreenFullOfLinksGivesTheNewest(t *testing.T) {
	s := term.New(200, 50, 1000)
	for i := range 20_000 {
		fmt.Fprintf(s, "\x1b]8;;https://example.com/target/%d\ax\x1b]8;;\a", i)
	}
	for i := range 500 {
		fmt.Fprintf(s, " https://example.com/shown/%d", i)
	}
	links := On(s)
	if len(links) != maxLinks || links[0] != "https://example.com/target/19999" || links[maxLinks/2] != "https://example.com/shown/499" {
		t.Errorf("there are %d links: %.300s", len(links), links)
	}
}
