package events

import (
	"testing"

	"cohort/vm"
)

func TestACaveatIsGivenUntilSomebodyHasSeenIt(t *testing.T) {
	var h Hub
	give := func(sandbox string, want int) int {
		t.Helper()
		id := h.Notify(Warning(sandbox, vm.Step{Text: "copies hold the disk alone", Warning: true, Routine: true}))
		if got := h.Notices(); len(got) != want || want > 0 && got[0].Problem {
			t.Fatalf("after %s the notices are %+v", sandbox, got)
		}
		return id
	}
	give("first", 1)
	give("second", 1)
	h.DismissWhere(func(n Notice) bool { return n.Sandbox == "first" })
	h.Dismiss(give("after the first was removed unseen", 1))
	give("after it was seen", 0)
}
