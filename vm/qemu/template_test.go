//go:build linux

package qemu

import (
	"context"
	"strings"
	"testing"

	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

// upgraded is QEMU as a later Cohort might run it, with one more argument for the kernel.
type upgraded struct{ *driver }

func (d upgraded) Probe(ctx context.Context) (vmm.Host, error) {
	host, err := d.driver.Probe(ctx)
	host.KernelArgs += " cohort.upgraded=1"
	return host, err
}

func TestATemplateDoesNotHideNewKernelArguments(t *testing.T) {
	t.Parallel()
	options := vmtest.Options(t)
	vmtest.Boot(t, New(options), vmtest.Small)
	s := vmtest.Boot(t, vmm.New(options, upgraded{&driver{platform: thisPlatform}}), vmtest.Small)
	if got := s.Shell("cat /proc/cmdline"); !strings.Contains(got, "cohort.upgraded=1") {
		t.Errorf("the guest booted with %q", got)
	}
}
