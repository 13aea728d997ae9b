//go:build linux

package qemu

import (
	"testing"

	"cohort/vm/vmtest"
)

// printsStrayFlag prints the ID flag, which CMPXCHG16B must leave clear. A flawed
// emulator copies it from the operand of the addition before.
const printsStrayFlag = `
#include <stdio.h>
int main(void) {
	static __int128 pair;
	unsigned long flags;
	asm volatile("push $0x202; popf; mov $1<<21, %%edi; add %%rdi, %%rax; mov %1, %%rbx; cmpxchg16b %1; pushf; pop %0"
		: "=r"(flags), "+m"(pair) :: "rax", "rbx", "rcx", "rdx", "rdi", "cc");
	printf("%lu", flags >> 21 & 1);
}`

func TestTheKernelUsesCMPXCHG16BOnlyWhereItWorks(t *testing.T) {
	t.Parallel()
	s := vmtest.Boot(t, New(vmtest.Options(t)), vmtest.Small)
	works := s.Shell("cc -mno-red-zone -xc -o /tmp/flag - <<'EOF' && /tmp/flag"+printsStrayFlag+"\nEOF") == "0"
	used := s.Shell("grep -ow cx16 /proc/cpuinfo || true") == "cx16"
	if works != used {
		t.Errorf("the instruction works: %v; the kernel uses it: %v", works, used)
	}
}
