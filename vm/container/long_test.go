//go:build linux && long

package container

import (
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/vmtest"
)

// With runc in Kata's place, all of the back end runs but Kata itself.
func TestLongEngineSuite(t *testing.T) {
	options, engine := vmtest.JailOptions(t), Engine{"podman", "runc"}
	open := func() vm.Backend { return &Kata{options: options, standIn: &engine} }
	isolation, err := open().Probe(t.Context())
	if must(t, err); isolation.Tier != vm.TierContainer {
		t.Fatalf("runc is labelled %v", isolation)
	}
	inventory := func() string {
		containers, err := engine.run(t.Context(), nil, "ps", "--all", "--quiet", "--filter=name=cohort-")
		must(t, err)
		images, err := engine.run(t.Context(), nil, "images", "--all", "--format={{.Repository}}")
		must(t, err)
		return containers + strings.Join(strings.Fields(strings.ReplaceAll(images, "localhost/cohort-image", "")), " ")
	}
	before := inventory()
	t.Run("suite", func(t *testing.T) { vmtest.Run(t, open) })
	if after := inventory(); after != before {
		t.Errorf("podman had %q, and now has %q", before, after)
	}
}
