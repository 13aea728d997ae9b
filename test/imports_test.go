package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"cohort/test/rig"
)

// TestImportsPointOneWay keeps each layer usable without those above it.
func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	rules := []struct {
		importer string
		may      []string
		reason   string
	}{
		{"vm/problem", nil, "every package may use it"},
		{"vm/safetext", nil, "every package may use it"},
		{"vm/guest", []string{"vm/guest", "vm/link", "vm/problem"}, "the guest is small, and knows nothing of the host"},
		{"vm/link", []string{"vm/link", "vm/problem", "vm/safetext"}, "both sides share the link"},
		{"vm", []string{"vm"}, "the wall depends on nothing that it protects"},
		{"store", []string{"store", "vm"}, "the store implements what vm declares, and knows no session"},
		{"themes", []string{"themes", "vm/problem"}, "themes are data"},
		{"session", []string{"session", "store", "vm"}, "the daemon gets the deck from main.go"},
		{"ui", []string{"ui", "themes", "session", "vm"}, "only the session opens the store"},
	}
	under := func(path, folder string) bool { return strings.HasPrefix(path+"/", "cohort/"+folder+"/") }
	out, err := exec.Command("go", "list", "-f", "{{.ImportPath}} {{join .Imports \" \"}}", "cohort/...").Output()
	rig.Must(t, err)
	rig.Contains(t, string(out), "cohort/vm/guest ")
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		isVMM := func(path string) bool { return under(path, "vm/vmm") }
		if slices.ContainsFunc([]string{"vm/jail", "vm/container", "vm/process"}, func(folder string) bool { return under(paths[0], folder) }) && slices.ContainsFunc(paths, isVMM) {
			t.Errorf("%s imports vm/vmm, but it runs no VMM", paths[0])
		}
		for _, rule := range rules {
			if !under(paths[0], rule.importer) {
				continue
			}
			for _, imported := range paths[1:] {
				if strings.HasPrefix(imported, "cohort/") && !slices.ContainsFunc(rule.may, func(folder string) bool { return under(imported, folder) }) {
					t.Errorf("%s imports %s, but %s", paths[0], imported, rule.reason)
				}
			}
			break
		}
	}
}
