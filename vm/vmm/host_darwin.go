package vmm

import "golang.org/x/sys/unix"

// cpuModel tells apart CPUs on which saved memory might not run.
func cpuModel() string {
	model, _ := unix.Sysctl("machdep.cpu.brand_string") // Every Mac has it.
	return model
}

// CheckKVM is nil, since all of Apple silicon has a hypervisor. The probe finds out whether it works.
func CheckKVM() error { return nil }
