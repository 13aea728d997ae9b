//go:build linux

package vmm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"cohort/vm/confine"
	"cohort/vm/problem"
)

// cpuInfo is what the kernel says of the first CPU.
var cpuInfo = sync.OnceValue(func() map[string]string {
	data, _ := os.ReadFile("/proc/cpuinfo") // without it, no flag is found
	first, _, _ := strings.Cut(string(data), "\n\n")
	info := map[string]string{}
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		info[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return info
})

// cpuModel tells apart CPUs on which saved memory might not run. It leaves out
// the flags, which change with the host's kernel.
func cpuModel() string {
	info := cpuInfo()
	return fmt.Sprintf("%s (%s/%s/%s)", info["model name"], info["cpu family"], info["model"], info["stepping"])
}

func digest(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

// CheckKVM says why this user cannot run guests on the CPU itself, if so.
func CheckKVM() error {
	device, err := os.OpenFile(confine.KVMDevice, os.O_RDWR, 0)
	if err == nil {
		device.Close()
	}
	return explainKVM(strings.Fields(cpuInfo()["flags"]), err)
}

func explainKVM(cpuFlags []string, open error) error {
	// Some cloud hosts have a /dev/kvm that makes VMs which no stock kernel boots in.
	if runtime.GOARCH == "amd64" && !slices.Contains(cpuFlags, "vmx") && !slices.Contains(cpuFlags, "svm") {
		return problem.New("KVM does not work here: the CPU offers neither vmx nor svm").
			Hint("Turn on virtualization in the firmware, or nested virtualization if this host is a VM")
	}
	switch {
	case errors.Is(open, fs.ErrPermission):
		return problem.New("KVM does not work here: you may not open %s", confine.KVMDevice).
			Hint("Join its group with `sudo usermod -aG kvm $USER`, log in again, and run `cohort daemon stop`")
	case open != nil:
		return problem.New("KVM does not work here: %w", open).Hint("Load it with `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`")
	}
	return nil
}
