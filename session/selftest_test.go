package session

import (
	"context"
	"strings"
	"testing"

	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

// unbootable is a strong back end that fails its self-test, and from then on says so.
type unbootable struct {
	*memoryBackend
	failure error
}

func (b *unbootable) Probe(context.Context) (vm.Isolation, error) {
	return vm.Isolation{Tier: vm.TierMicroVM}, b.failure
}

func (b *unbootable) Start(context.Context, vm.ID, vm.Spec, vm.Progress) (vm.Machine, error) {
	b.failure = problem.New("%w: bad FPU state", vm.ErrCannotBoot)
	return nil, b.failure
}

func TestOnlyAutoLeavesABackEndThatCannotBoot(t *testing.T) {
	for setting, want := range map[string]string{backends.Auto: "qemu", "": "firecracker"} {
		inWorld(t, func(w *world) {
			var warnings string
			ctx := vm.WithProgress(w.Context(), func(step vm.Step) {
				if step.Warning {
					warnings += step.Text
				}
			})
			if err := w.m.Sandboxes.Resume(ctx, "api"); want == "firecracker" {
				w.fails(err, "bad FPU state")
				w.expectMachines(0, 0, 0)
				return
			}
			if got := w.expect("api", sandbox.Running); got.Backend != want || !strings.Contains(warnings, "firecracker: it failed its self-test on this host: bad FPU state") {
				w.Errorf("it is on %s, after the warnings %q", got.Backend, warnings)
			}
			w.expectMachines(1, 1, 1)
		}, func(record *store.Sandbox) { record.Backend, record.BackendSetting = "firecracker", setting })
	}
}

func TestASandboxWhoseMemoryCannotBeSavedIsShutDownWithTheHost(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.m.Sandboxes.Resume(w.Context(), "api"))
		w.fail("suspend", vm.ErrDiskOnly)
		w.must(w.m.Sandboxes.SuspendAll(w.Context()))
		w.expect("api", sandbox.Stopped)
	})
}
