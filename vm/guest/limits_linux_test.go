package guest

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"cohort/vm/link"
)

// missingLevels is a watchdog that never looks at the right moment.
type missingLevels struct{ noLevels }

func (missingLevels) MissesRefusals() bool { return true }

func TestAnUncountedRefusalIsNamed(t *testing.T) {
	const refused = `seq 9999 >&2; printf "RuntimeError: can't start" >&2; echo " new thread" >&2; `
	for name, c := range map[string]struct {
		levels Levels
		script string
		named  int
	}{
		"refused":                 {missingLevels{}, refused + "exit 1", 1},
		"it succeeds":             {missingLevels{}, refused + "exit 0", 0},
		"it fails much later":     {missingLevels{}, refused + "seq 9999 >&2; exit 1", 0},
		"another failure":         {missingLevels{}, "echo Resource temporarily unavailable >&2; exit 1", 0},
		"the kernel counted none": {noLevels{}, refused + "exit 1", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSandboxWith(t, c.levels)
			s.relink(t)
			var stderr bytes.Buffer
			_, err := s.Exec(within(t), link.Command{Argv: sh(c.script), Stderr: &stderr, Explain: true})
			must(t, err)
			pane, err := io.ReadAll(s.start(t, "pane", c.script))
			must(t, err)
			for where, text := range map[string]string{"exec": stderr.String(), "a pane": string(pane)} {
				if got := strings.Count(text, "limit on processes and threads"); got != c.named {
					t.Errorf("%s names the limit %d times, want %d", where, got, c.named)
				}
			}
		})
	}
}
