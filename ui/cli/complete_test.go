package cli

import (
	"strings"
	"testing"
)

func TestUseLinesNameEachArgument(t *testing.T) {
	for use, want := range map[string]string{
		"restore NAME LABEL":       "NAME,LABEL,",
		"apply NAME [PATH…]":       "NAME,PATH,PATH",
		"new NAME [-- CMD…]":       "NAME,CMD,CMD",
		"replay NAME --from=LABEL": "NAME,,",
		"ls":                       ",,",
	} {
		if got := strings.Join([]string{wordAt(use, 0), wordAt(use, 1), wordAt(use, 2)}, ","); got != want {
			t.Errorf("%q has the arguments %q, want %q", use, got, want)
		}
	}
}
