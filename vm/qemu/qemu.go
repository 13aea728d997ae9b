// Package qemu runs machines on QEMU's microvm, or virt on arm64: with KVM or the
// hypervisor of macOS where that really works, and otherwise emulated.
//
// Package vmm owns the machines' state and goroutines. This one remembers only
// what its last probe found.
package qemu

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"

	"cohort/vm/confine"
	"cohort/vm/statedir"
	"cohort/vm/vmm"
)

// The sockets in the jail, in the order of QEMU's descriptors from 3 on.
const (
	monitorSocket = "monitor"
	linkSocket    = "link"
	eventSocket   = "events"
)

// New returns the QEMU back end.
func New(options statedir.Options) *vmm.Backend { return NewFor(thisPlatform, options) }

const thisPlatform = runtime.GOOS + "/" + runtime.GOARCH

// NewFor is New with the command line of any GOOS/GOARCH. On another host it is emulated.
func NewFor(platform string, options statedir.Options) *vmm.Backend {
	return vmm.New(options, &driver{platform: platform})
}

type driver struct {
	writeErrors string // what QEMU does about one, if it is not to stall on a full disk
	platform    string
	mu          sync.Mutex
	probed      probed
}

func (*driver) Name() string { return "qemu" }

// baseCommand is a confined QEMU with no device that was not asked for.
func (b board) baseCommand(host vmm.Host) confine.Command {
	accel, model := "tcg,tb-size=256", b.emulatedCPU
	switch {
	case !host.Isolation.Emulated:
		accel, model = b.hypervisor, b.hostCPU
	case host.Version.Before(8, 1):
		// With a thread for each CPU, it can run stale translations of code that
		// another CPU has patched. The guest's kernel then panics with "Oops: int3".
		accel += ",thread=single"
	}
	return confine.Command{
		Args: append([]string{
			host.Program, "-no-user-config", "-nodefaults", "-display", "none", "-no-reboot",
			"-machine", b.machine + ",mem-merge=off", // merged pages would leak between guests
			"-accel", accel, "-cpu", model,
		}, b.filterArgs...),
		KVM:  !host.Isolation.Emulated,
		Read: append(ownFiles(host.Program), "/sys/kernel/mm/transparent_hugepage", "/dev/urandom"),
	}
}

// ownFiles is where a QEMU keeps its libraries and firmware.
func ownFiles(program string) []string {
	prefix := filepath.Dir(filepath.Dir(program))
	return []string{prefix + "/lib", prefix + "/lib64", prefix + "/share/qemu", prefix + "/share/seabios"}
}

func (d *driver) Command(spec vmm.Spec) (vmm.Command, error) {
	board := boards[d.platform]
	c := board.baseCommand(spec.Host)
	c.Args = append(c.Args, board.bootArgs...)
	kernelArgs := spec.KernelArgs
	if board.readsHostCounter && spec.Isolation.Emulated && spec.Memory == "" {
		// An emulated guest reads the host's counter, and is too unsteady to time it.
		kernelArgs += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable no_timer_check", counterKHz())
	}
	c.Args = append(c.Args, "-S",
		"-smp", strconv.Itoa(spec.Size.CPUs), "-m", fmt.Sprintf("%dM", spec.Size.MemoryBytes>>20),
		"-kernel", vmm.KernelFile, "-initrd", vmm.InitrdFile, "-append", kernelArgs,
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", "socket,id=monitor,fd=3,server=on,wait=off", "-mon", "chardev=monitor,mode=control",
		"-chardev", "socket,id=link,fd=4,server=on,wait=off",
		"-chardev", "socket,id=events,fd=5,server=on,wait=off", "-mon", "chardev=events,mode=control",
		"-global", "virtio-mmio.force-legacy=off",
		"-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=link,name=cohort.link",
		"-device", "virtio-balloon-device,free-page-reporting=on",
	)
	c.Args = append(c.Args, d.chainArgs(spec.Disk)...)
	for _, layer := range spec.Layers {
		// The format is named, so that QEMU never guesses one from the content.
		c.Args = append(c.Args, "-blockdev", fmt.Sprintf("driver=raw,node-name=%s,read-only=on,file.driver=file,file.filename=%[1]s,file.locking=off", layer))
		c.Args = append(c.Args, d.deviceArgs(layer)...)
	}
	if spec.Memory != "" {
		c.Args = append(c.Args, "-incoming", "defer")
	}
	return vmm.Command{Command: c, Listen: []string{monitorSocket, linkSocket, eventSocket}}, nil
}

func (d *driver) deviceArgs(node string) []string {
	return []string{"-device", "virtio-blk-device,werror=" + cmp.Or(d.writeErrors, "enospc") + ",drive=" + node}
}

// Dial does not wait: what is sent to a guest that is still booting is kept for it.
func (*driver) Dial(ctx context.Context, jail vmm.Jail) (io.ReadWriteCloser, error) {
	conn, err := jail.Dial(ctx, linkSocket)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
