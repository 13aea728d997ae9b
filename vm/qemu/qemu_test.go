//go:build linux

package qemu

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm/confine"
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
	for platform := range boards {
		t.Run(platform, func(t *testing.T) { testProbe(t, platform) })
	}
}

func testProbe(t *testing.T, platform string) {
	board := boards[platform]
	host, err := (&driver{platform: platform}).Probe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	dir, err := board.makeFirmwareDir()
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	emulated := host
	emulated.Isolation.Emulated = true
	broken := board.firmwareCommand(emulated, dir)
	broken.Args = append(broken.Args, "-device", "no-such-device")
	if board.runGuest(t.Context(), confine.Run, board.firmwareCommand(emulated, dir)) != nil || board.runGuest(t.Context(), confine.Run, broken) == nil {
		t.Error("the guest did not run, or a QEMU that does not start was taken to run it")
	}

	// Each of these stands for a confinement that is faulty in one way.
	for want, run := range map[string]runner{
		"it could read a file": func(ctx context.Context, c confine.Command) (string, int, error) {
			c.Read = append(slices.Clone(c.Read), os.TempDir())
			return confine.Run(ctx, c)
		},
		"it could reach the network": func(ctx context.Context, c confine.Command) (string, int, error) {
			if slices.Contains(c.Args, "-chardev") {
				return runUnconfined(ctx, c)
			}
			return confine.Run(ctx, c)
		},
		"when confined, QEMU did not run": func(ctx context.Context, c confine.Command) (string, int, error) {
			c.Dir = "/dev/pts" // which has no firmware
			return confine.Run(ctx, c)
		},
	} {
		if err := board.checkConfinement(t.Context(), run, board.firmwareCommand(emulated, dir)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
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
