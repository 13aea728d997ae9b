package backends

import (
	"context"
	"errors"
	"slices"
	"testing"

	"cohort/vm"
	"cohort/vm/problem"
)

// probed stands for a back end on a host that the tests' own may not be like.
type probed struct {
	vm.Backend
	err error
}

func (p probed) Probe(context.Context) (vm.Isolation, error) {
	return vm.Isolation{Tier: vm.TierVM}, p.err
}

func TestAutoWarnsOnlyOfWhatCanBeMended(t *testing.T) {
	for failure, want := range map[error][]string{
		errors.New("no KVM"): nil,
		problem.New("%w, but it is too old", vm.ErrNotReady).Hint("Upgrade it"): {
			"New sandboxes get weak (T4) and keep it, as a stronger back end failed\nstrong: this host could run it, but it is too old\nUpgrade it",
		},
	} {
		var warnings []string
		ctx := vm.WithProgress(t.Context(), func(step vm.Step) {
			if step.Warning {
				warnings = append(warnings, step.Text)
			}
		})
		chosen, _, err := List{{vm.Descriptor{Name: "strong", Tier: vm.TierMicroVM}, probed{err: failure}}, {vm.Descriptor{Name: "weak", Tier: vm.TierVM}, probed{}}}.Choose(ctx, Auto, 0)
		if err != nil || chosen.Name != "weak" || !slices.Equal(warnings, want) {
			t.Errorf("after %q: chose %v (%v), and warned %q", failure, chosen, err, warnings)
		}
	}
}
