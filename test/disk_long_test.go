//go:build linux && long

package test

import (
	"testing"

	"cohort/test/rig"
)

func TestLongOverItsDiskWithoutRoot(t *testing.T) {
	t.Parallel()
	for _, backend := range nativeTiers {
		t.Run(backend, func(t *testing.T) {
			u := rig.NewOrdinaryUser(t)
			diskStory(u, backend, func() { withSubordinateIDs(u) })
		})
	}
}

func TestLongOverItsDiskOnGVisor(t *testing.T) {
	t.Parallel()
	diskStory(rig.NewUser(t), "gvisor", func() {})
}

func TestLongOverItsDiskOnAnotherHost(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Host("PATH=" + rig.Bin(t) + ":/usr/bin:/bin")
	diskStory(u, "container", func() {}, "--host", "devbox")
}
