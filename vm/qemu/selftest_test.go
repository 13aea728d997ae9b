//go:build linux

package qemu

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

// flawed is the real QEMU, which fails to boot or ends as soon as it has restored a guest.
type flawed struct {
	*driver
	cannotBoot, cannotRestore bool

	boots    int
	restored bool
}

func (d *flawed) Command(spec vmm.Spec) (vmm.Command, error) {
	c, err := d.driver.Command(spec)
	if d.restored = spec.Memory != ""; !d.restored {
		d.boots++
	}
	if d.cannotBoot {
		c.Args = append(c.Args, "-device", "no-such-device")
	}
	return c, err
}

func (d *flawed) Dial(ctx context.Context, jail vmm.Jail) (io.ReadWriteCloser, error) {
	if d.restored && d.cannotRestore {
		_ = withMonitor(ctx, jail, monitorSocket, func(m *monitor) error { return m.call("quit", nil, nil) }) // It may not answer.
	}
	return d.driver.Dial(ctx, jail)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(problem.Text(err))
	}
}

func TestAHostThatCannotBootSaysSoUntilItCan(t *testing.T) {
	t.Parallel()
	d := &flawed{driver: &driver{platform: thisPlatform}, cannotBoot: true}
	backend, id, spec := vmm.New(vmtest.Options(t), d), vm.NewID(), vm.Spec{Resources: vmtest.Small}
	must(t, backend.Create(t.Context(), id, spec, func(vm.Step) {}))
	_, startErr := backend.Start(t.Context(), id, spec, func(vm.Step) {})
	must(t, backend.Remove(t.Context(), id))
	isolation, probeErr := backend.Probe(t.Context())
	for _, err := range []error{startErr, probeErr} {
		if !errors.Is(err, vm.ErrCannotBoot) || !strings.Contains(err.Error(), "no-such-device") || isolation.Tier != vm.TierVM {
			t.Fatalf("got %v at %v", err, isolation)
		}
	}

	d.cannotBoot, d.boots = false, 0
	vmtest.Boot(t, backend, vmtest.Small)
	report := backend.LastSelfTest(t.Context())
	if _, err := backend.Probe(t.Context()); err != nil || !report.Passed() || len(report.Steps) != 5 {
		t.Fatalf("got %v after %+v", err, report)
	}
	vmtest.Boot(t, backend, vmtest.Small)
	if again := backend.LastSelfTest(t.Context()); d.boots != 1 || !again.Time.Equal(report.Time) {
		t.Errorf("one self-test and two machines took %d cold boots, or it ran again: %+v", d.boots, again)
	}
}

func TestAHostThatRestoresBadlyUsesDisksAlone(t *testing.T) {
	t.Parallel()
	backend := vmm.New(vmtest.Options(t), &flawed{driver: &driver{platform: thisPlatform}, cannotRestore: true})
	s := vmtest.Boot(t, backend, vmtest.Small)
	report := backend.LastSelfTest(t.Context())
	if t.Log(report.CannotSave); report.CannotSave == "" || !slices.ContainsFunc(s.Warnings(), func(w string) bool { return strings.Contains(w, "disk alone") }) {
		t.Fatalf("warned %q after %+v", s.Warnings(), report)
	}
	if err := backend.Suspend(t.Context(), s.ID()); !errors.Is(err, vm.ErrDiskOnly) {
		t.Fatalf("Suspend: %v", err)
	}
	s.Shell("echo kept >/workspace/file")
	twin, copied := s.Fork()
	if got := twin.Shell("cat /workspace/file") + s.Shell("cat /workspace/file"); got != "keptkept" || copied.HasMemory {
		t.Errorf("the two have %q, after %+v", got, copied)
	}
}
