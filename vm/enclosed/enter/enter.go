//go:build linux

// Package enter is the helper that gives a sandbox in a pod its root, and turns into its guest.
// It uses only the mounts and options that gVisor has too. It holds no state and starts no goroutines.
package enter

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
)

const guestPath = "/.cohort/cohort-guest"

// Order is one start of a machine. Its paths are the pod's. The link's listening socket is userns.ExtraFD.
type Order struct {
	Root, Tmp   string
	Guest       string
	Volumes     []vm.Volume
	MemoryBytes int64
	// LargestAllocation is 0 for no limit.
	LargestAllocation int64
	// Empty is set for gVisor, and names a folder that stays so. See root.showReadOnly.
	Empty string
	// Args and Env are the guest's.
	Args, Env []string
}

// capabilities are what the sandbox's root has in a container, and the last three, which
// the guest gives up before it starts any program. Each holds only inside the sandbox.
var capabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
	unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_ADMIN,
}

// Task turns a helper into a machine.
var Task = userns.Define("enter", func(_ userns.Helper, o Order) error {
	runtime.LockOSThread() // Capabilities and filters are a thread's.
	if err := o.mountAll(); err != nil {
		return err
	}
	// The socket ends with the exec.
	if _, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); errors.Is(err, unix.EAFNOSUPPORT) {
		return problem.New("the pod's kernel gives the sandbox no network of its own").Hint("It needs a gVisor that runs without --network=host")
	}
	// The old root ends up on top of the new one, and is then let go.
	if err := errors.Join(os.Chdir(o.Root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
		return fmt.Errorf("cannot enter the root: %w", err)
	}
	// An inherited descriptor of a folder would lead out of it.
	if err := errors.Join(unix.CloseRange(3, math.MaxInt32, unix.CLOSE_RANGE_CLOEXEC), unix.Dup3(userns.ExtraFD, 3, 0)); err != nil {
		return fmt.Errorf("cannot hand over the link: %w", err)
	}
	if o.LargestAllocation > 0 {
		if err := confine.LimitAllocation(o.LargestAllocation); err != nil {
			return fmt.Errorf("cannot limit allocations: %w", err)
		}
	}
	if err := errors.Join(limitCapabilities(), confine.RootAlone()); err != nil {
		return fmt.Errorf("cannot confine the sandbox: %w", err)
	}
	return fmt.Errorf("cannot run the guest: %w", unix.Exec(guestPath, append([]string{guestPath}, o.Args...), o.Env))
})

func limitCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(capabilities, capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > slices.Max(capabilities) {
			return nil // The kernel has no more.
		} else if err != nil {
			return os.NewSyscallError("prctl", err)
		}
	}
}
