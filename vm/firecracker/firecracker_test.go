//go:build linux

package firecracker

import (
	"os/exec"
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

func BenchmarkFirecracker(b *testing.B) {
	needReal(b)
	vmtest.Benchmark(b, New)
}
