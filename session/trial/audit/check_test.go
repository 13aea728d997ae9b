package audit

import (
	"os/exec"
	"strings"
	"testing"
)

func TestChecksAreWellFormed(t *testing.T) {
	checks, err := load()
	if err != nil {
		t.Fatal(err)
	}
	seen, scripts := map[string]bool{}, prelude
	for _, c := range checks {
		if seen[c.id()] || c.Title == "" || evidences[c.Evidence] == nil || c.Given != "" && preconditions[c.Given] == nil {
			t.Errorf("%s is repeated, has no title, or names an unknown evidence or given", c.id())
		}
		seen[c.id()] = true
		if c.In == "host" { // Its script is no shell's.
			continue
		}
		scripts += strings.Join([]string{"set -- " + c.Control, "set -- " + c.Attack, c.Plant, c.Script, ""}, "\n")
	}
	if out, err := exec.Command("sh", "-n", "-c", scripts).CombinedOutput(); err != nil {
		t.Errorf("a script is not valid: %s", out)
	}
}
