//go:build linux

package qemu

// A board is what differs between the machines of two architectures.
type board struct {
	program, debianPackage string
	machine                string
	emulatedCPU, hostCPU   string
	kernelArgs             string
	// bootArgs make QEMU load a kernel.
	bootArgs []string

	// firmware is a guest of a few instructions. Given exitArgs, it makes QEMU exit
	// with exitStatus.
	firmware   []byte
	exitArgs   []string
	exitStatus int
}

// boards has a board for each GOARCH that QEMU is used on.
var boards = map[string]board{
	"amd64": {
		program: "qemu-system-x86_64", debianPackage: "qemu-system-x86",
		machine:     "microvm,acpi=on",
		emulatedCPU: "max,la57=off", hostCPU: "host,vmx=off,svm=off", // nested virtualization is attack surface
		kernelArgs: "reboot=t",
		// The default firmware keeps ACPI's tables at the top of memory, where an
		// initramfs of an unlucky size overwrites them.
		bootArgs: []string{"-bios", "qboot.rom"},
		// The CPU starts 16 bytes before the end: mov al, 42; out 0xf4, al.
		firmware: append(append(make([]byte, 64<<10-16), 0xb0, 42, 0xe6, 0xf4), make([]byte, 12)...),
		exitArgs: []string{"-device", "isa-debug-exit,iobase=0xf4"}, exitStatus: 42<<1 | 1,
	},
	"arm64": {
		program: "qemu-system-aarch64", debianPackage: "qemu-system-arm",
		machine:     "virt,gic-version=max",
		emulatedCPU: "neoverse-n1", hostCPU: "host", // "max" would emulate pointer authentication, slowly
		kernelArgs: "console=ttyAMA0",
		// mov w0, 8; movk w0, 0x8400, lsl 16; hvc 0. That asks PSCI to power off.
		firmware: []byte{0x00, 0x01, 0x80, 0x52, 0x00, 0x80, 0xb0, 0x72, 0x02, 0x00, 0x00, 0xd4},
	},
}
