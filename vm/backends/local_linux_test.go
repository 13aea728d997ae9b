package backends

import (
	"testing"

	"cohort/vm"
)

// The traits are written down, since they are needed on a Mac and with no connection.
func TestTraitsMatchTheDrivers(t *testing.T) {
	all, err := Local(Folders{Machines: func(string) string { return t.TempDir() }}, "")
	if err != nil || len(all) != len(All) {
		t.Fatalf("opened %d of %d back ends: %v", len(all), len(All), err)
	}
	for _, b := range all {
		_, suspends := b.Driver.(vm.Suspender)
		_, copies := b.Driver.(vm.Copier) // A remote back end is taken to.
		if b.Driver.Name() != b.Name || suspends != b.SavesMemory || !copies {
			t.Errorf("the driver %s (suspends: %t, copies: %t) is described as %+v", b.Driver.Name(), suspends, copies, b.Descriptor)
		}
	}
}
