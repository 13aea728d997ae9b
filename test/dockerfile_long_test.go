//go:build long

package test

import (
	"testing"

	"cohort/test/rig"
)

func TestLongADockerfileIsBuiltOnOtherTiers(t *testing.T) {
	for _, backend := range []string{"gvisor", "qemu"} {
		t.Run(backend, func(t *testing.T) {
			u := rig.NewUser(t)
			project, _, _ := newBuildProject(t, u)
			u.Run("up", project, "--yes", "--backend", backend)
			checkBuiltImage(t, u, "app")
		})
	}
}
