//go:build linux

package qemu

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm/problem"
	"cohort/vm/statedir"
	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSuite(t *testing.T) { vmtest.RunVMM(t, New) }

func BenchmarkQEMU(b *testing.B) { vmtest.Benchmark(b, New) }

// The probe's guest is tried emulated, since that works on every host.
func TestProbeRunsARealGuest(t *testing.T) {
	for arch := range boards {
		t.Run(arch, func(t *testing.T) { testProbe(t, arch) })
	}
}

func testProbe(t *testing.T, arch string) {
	board := boards[arch]
	host, err := (&driver{arch: arch}).Probe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	emulated := host
	emulated.Isolation.Emulated = true
	if !board.runsGuest(t.Context(), board.baseCommand(emulated), t.TempDir()) {
		t.Error("the guest did not run")
	}
	broken := board.baseCommand(emulated)
	broken.Args = append(broken.Args, "-device", "no-such-device")
	if board.runsGuest(t.Context(), broken, t.TempDir()) {
		t.Error("a QEMU that does not start was taken to run guests")
	}
	if vmm.CheckKVM() != nil && !host.Isolation.Emulated {
		t.Error("the probe claims KVM on a host without it")
	}
}

func TestProbeNamesTheMissingPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := New(statedir.Options{}).Probe(t.Context()); err == nil || !strings.Contains(problem.Text(err), "\nInstall the package qemu-system-") {
		t.Errorf("got %v", err)
	}
}
