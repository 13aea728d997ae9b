package test

import (
	"encoding/json"
	"testing"

	"cohort/test/rig"
)

func TestDoctorTestsEveryTier(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	var diagnosis struct {
		System   string
		Backends []struct {
			Name     string
			Works    bool
			SelfTest struct{ Steps []struct{ Name string } } `json:"self_test"`
		}
	}
	rig.Must(t, json.Unmarshal([]byte(u.Run("doctor", "--self-test", "--json")), &diagnosis))
	rig.Contains(t, diagnosis.System, "Linux ")
	steps := map[string]int{}
	for _, backend := range diagnosis.Backends {
		steps[backend.Name] = len(backend.SelfTest.Steps)
	}
	for _, backend := range append([]string{"qemu"}, nativeTiers...) {
		rig.Equal(t, "the steps that "+backend+" passed", steps[backend], 5)
	}
	rig.Contains(t, u.Run("doctor"), "Self-test: boot ")
}
