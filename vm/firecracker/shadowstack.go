//go:build linux

package firecracker

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"cohort/vm/confine"
	"cohort/vm/vmm"
)

// From Linux 6.18, KVM offers guests the CPU's shadow stacks (CET). A guest that sees them
// sets the register IA32_XSS, which releases before 1.16.1 leave out of a snapshot. Once
// restored, that guest crashes with "Bad FPU state detected". Later releases save that
// register, but not the stacks' own. So no guest gets to see them.

// hiddenSuffix ends the Format of a release that crashes such guests. It tells today's
// memory from that of Cohort 0.1, which hid nothing.
const hiddenSuffix = " without shadow stacks"

func crashesOnShadowStacks(v vmm.Version) bool { return runtime.GOARCH == "amd64" && v.Before(1, 16) }

// hideShadowStacks is a CPU template. Leaf 0x7 of CPUID has the features, and leaf 0xd the
// bits that IA32_XSS takes. The flags say that a leaf has subleaves.
var hideShadowStacks = map[string]any{"cpuid_modifiers": []map[string]any{
	{"leaf": "0x7", "subleaf": "0x0", "flags": 1, "modifiers": []any{clearBit("ecx", 7), clearBit("edx", 20)}},
	{"leaf": "0xd", "subleaf": "0x1", "flags": 1, "modifiers": []any{clearBit("ecx", 11), clearBit("ecx", 12)}},
}}

func clearBit(register string, bit int) map[string]any {
	return map[string]any{"register": register, "bitmap": "0b" + strings.Repeat("x", 31-bit) + "0" + strings.Repeat("x", bit)}
}

// cpuidEntry is the kernel's kvm_cpuid_entry2.
type cpuidEntry struct {
	leaf, subleaf, _, _, _, ecx uint32
	_                           [4]uint32
}

// supportedCPUID asks KVM what it offers to guests.
func supportedCPUID() ([]cpuidEntry, error) {
	device, err := os.Open(confine.KVMDevice)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	const getSupportedCPUID, most = 0xc008ae05, 256
	table := &struct {
		count, _ uint32
		entries  [most]cpuidEntry
	}{count: most}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), getSupportedCPUID, uintptr(unsafe.Pointer(table))); errno != 0 {
		return nil, errno
	}
	return table.entries[:table.count], nil
}

// mayOfferShadowStacks is false only if KVM says so.
func (d *driver) mayOfferShadowStacks() bool {
	entries, err := d.cpuid()
	return err != nil || slices.ContainsFunc(entries, func(e cpuidEntry) bool {
		return e.leaf == 0x7 && e.subleaf == 0 && e.ecx&(1<<7) != 0 || e.leaf == 0xd && e.subleaf == 1 && e.ecx != 0
	})
}
