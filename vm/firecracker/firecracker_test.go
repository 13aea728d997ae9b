//go:build linux

package firecracker

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// needReal skips where Firecracker cannot run. Tests download nothing.
func needReal(t testing.TB) {
	const instead = "`make test-nested FIRECRACKER=path` runs it without KVM"
	if err := vmm.CheckKVM(); err != nil {
		t.Skipf("the real Firecracker was not run; %s\n%v", instead, err)
	}
	if _, err := exec.LookPath("firecracker"); err != nil {
		t.Skipf("the real Firecracker was not run: %v", err)
	}
}

func TestSuite(t *testing.T) {
	needReal(t)
	vmtest.RunVMM(t, New)
}

// TestAnUpgradeKeepsTheWork suspends a guest as Cohort 0.1 did, on the release that it pinned.
func TestAnUpgradeKeepsTheWork(t *testing.T) {
	needReal(t)
	earlier, today := os.Getenv("EARLIER_FIRECRACKER"), os.Getenv("PATH")
	if earlier == "" {
		t.Skip("EARLIER_FIRECRACKER does not name a firecracker 1.15")
	}
	options := vmtest.Options(t)
	d := newDriver(pinned[runtime.GOARCH], t.TempDir())
	if entries, err := d.cpuid(); err != nil || !slices.ContainsFunc(entries, func(e cpuidEntry) bool { return e.leaf == 0xd && e.subleaf == 1 }) {
		t.Fatalf("KVM offers %v, %v", entries, err)
	}
	check(t, os.Symlink(earlier, filepath.Join(d.installer.dir, "firecracker-v1.15.1-x86_64")))
	t.Setenv("PATH", filepath.Dir(earlier)+":"+today)
	s := vmtest.Boot(t, vmm.New(options, d), vmtest.Small)
	t.Setenv("PATH", today)
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	first := s.Shell("echo work >/workspace/file; " + bootID)

	for _, offered := range []bool{false, true} {
		s.WhileSuspended(func() {
			record := filepath.Join(options.Dir, "machines", string(s.ID()), "memory", "memory.json")
			text, err := os.ReadFile(record)
			check(t, errors.Join(err, os.WriteFile(record, bytes.ReplaceAll(text, []byte(hiddenSuffix), nil), 0o600)))
			d.cpuid = func() ([]cpuidEntry, error) {
				return map[bool][]cpuidEntry{true: {{leaf: 0x7, ecx: 1 << 7}}}[offered], nil
			}
		})
		if booted := s.Shell(bootID) != first; booted != offered || (len(s.Warnings()) > 0) != offered || s.Shell("cat /workspace/file") != "work" {
			t.Errorf("shadow stacks offered: %v, booted afresh: %v, warnings: %q", offered, booted, s.Warnings())
		}
	}
}

func BenchmarkFirecracker(b *testing.B) {
	needReal(b)
	vmtest.Benchmark(b, New)
}
