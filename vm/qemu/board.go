package qemu

// A board is the machine that QEMU gives a guest on one kind of host.
type board struct {
	system
	cpu
}

// boards has a board for each GOOS/GOARCH that QEMU is used on.
var boards = map[string]board{
	"linux/amd64":  {linux("qemu-system-x86"), amd64},
	"linux/arm64":  {linux("qemu-system-arm"), arm64},
	"darwin/arm64": {system{hypervisor: "hvf", install: "Run: brew install qemu"}, arm64},
}

// A system is what depends on the host's operating system.
type system struct {
	hypervisor string
	install    string   // how to get QEMU
	filterArgs []string // turn on QEMU's own filter of system calls
}

func linux(debianPackage string) system {
	return system{
		hypervisor: "kvm", install: "Install the package " + debianPackage,
		filterArgs: []string{"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"},
	}
}

// A cpu is what depends on the architecture.
type cpu struct {
	program              string
	machine              string
	emulatedCPU, hostCPU string
	kernelArgs           string
	// oldEmulatorArgs keep the kernel from what QEMU before 8.0 emulates wrongly.
	oldEmulatorArgs string
	// readsHostCounter means that an emulated guest's clock is the host's time-stamp counter.
	readsHostCounter bool
	// bootArgs make QEMU load a kernel.
	bootArgs []string

	// firmware is a guest of a few instructions. Given exitArgs, it makes QEMU exit
	// with exitStatus.
	firmware   []byte
	exitArgs   []string
	exitStatus int
}

var amd64 = cpu{
	program: "qemu-system-x86_64",
	machine: "microvm,acpi=on",
	// Told of ERMS or FSRM, a guest clears and copies memory with instructions that are emulated a byte at a time.
	emulatedCPU: "max,la57=off,erms=off,fsrm=off", hostCPU: "host,vmx=off,svm=off", // nested virtualization is attack surface
	kernelArgs: "reboot=t", readsHostCounter: true,
	// Its CMPXCHG16B can leave an earlier operand in the flags register. The kernel runs one
	// for most allocations, and panics if an interrupt comes just then. Programs keep the
	// instruction, since those built for x86-64-v2 do not start without it.
	oldEmulatorArgs: "clearcpuid=cx16",
	// The default firmware keeps ACPI's tables at the top of memory, where an
	// initramfs of an unlucky size overwrites them.
	bootArgs: []string{"-bios", "qboot.rom"},
	// The CPU starts 16 bytes before the end: mov al, 42; out 0xf4, al.
	firmware: append(append(make([]byte, 64<<10-16), 0xb0, 42, 0xe6, 0xf4), make([]byte, 12)...),
	exitArgs: []string{"-device", "isa-debug-exit,iobase=0xf4"}, exitStatus: 42<<1 | 1,
}

var arm64 = cpu{
	program:     "qemu-system-aarch64",
	machine:     "virt,gic-version=max",
	emulatedCPU: "neoverse-n1", hostCPU: "host", // "max" would emulate pointer authentication, slowly
	kernelArgs: "console=ttyAMA0",
	// mov w0, 8; movk w0, 0x8400, lsl 16; hvc 0. That asks PSCI to power off.
	firmware: []byte{0x00, 0x01, 0x80, 0x52, 0x00, 0x80, 0xb0, 0x72, 0x02, 0x00, 0x00, 0xd4},
}
