//go:build linux

package vmm

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/confine"
	"cohort/vm/problem"
)

// CheckKVM says why this user cannot run guests on the CPU itself, if so. If only
// a permission is lacking, the error is a vm.ErrNotReady.
func CheckKVM() error {
	device, err := os.OpenFile(confine.KVMDevice, os.O_RDWR, 0)
	if err == nil {
		device.Close()
	}
	return explainKVM(runtime.GOARCH, strings.Fields(cpuInfo()["flags"]), err, readKVMGroup)
}

// kvmGroup is the group that may use the device, and this user's place in it.
type kvmGroup struct {
	name   string // empty if there is none to join
	joined bool   // by the system's list of groups
	held   bool   // by this process, which keeps the groups of the login that started it
}

func readKVMGroup() (g kvmGroup) {
	if os.Geteuid() == 0 {
		return kvmGroup{held: true}
	}
	var device unix.Stat_t
	if unix.Stat(confine.KVMDevice, &device) != nil || device.Gid == 0 || device.Mode&0o060 != 0o060 {
		return kvmGroup{held: device.Mode&0o006 == 0o006}
	}
	id := strconv.Itoa(int(device.Gid))
	group, err := user.LookupGroupId(id)
	if err != nil {
		return g
	}
	held, _ := os.Getgroups()
	g.name, g.held = group.Name, slices.Contains(append(held, os.Getegid()), int(device.Gid))
	if me, err := user.Current(); err == nil {
		listed, _ := me.GroupIds() // Joining again does no harm.
		g.joined = slices.Contains(listed, id)
	}
	return g
}

func explainKVM(arch string, cpuFlags []string, open error, readGroup func() kvmGroup) error {
	const noKVM = "KVM does not work here: "
	switch {
	case arch == "amd64" && !slices.Contains(cpuFlags, "vmx") && !slices.Contains(cpuFlags, "svm"):
		// Some cloud hosts have a /dev/kvm that makes VMs which no stock kernel boots in.
		return problem.New(noKVM + "the CPU offers neither vmx nor svm").
			Hint("Turn on virtualization in the firmware, or nested virtualization if this host is a VM")
	case open == nil:
		return nil
	case errors.Is(open, fs.ErrPermission):
		return explainKVMGroup(readGroup())
	case arch == "amd64":
		return problem.New(noKVM+"%w", open).Hint("Load it with `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`")
	}
	return problem.New(noKVM+"%w", open).Hint("It needs a physical machine, or a VM with nested virtualization")
}

func explainKVMGroup(g kvmGroup) error {
	const restart = "log in again, and run `cohort daemon stop`"
	switch {
	case g.held:
		return problem.New("KVM does not work here: you may not open %s, though its mode lets you", confine.KVMDevice).
			Hint("A container or a security policy around Cohort must allow that device")
	case g.name == "":
		return problem.New("only root may use %s", confine.KVMDevice).Kind(problem.NotReady).
			Hint("Run `sudo chgrp kvm %s`, `sudo chmod g+rw %[1]s` and `sudo usermod -aG kvm $USER`, %s", confine.KVMDevice, restart)
	case g.joined:
		return problem.New("you joined the group %s after this login or Cohort's daemon began", g.name).Kind(problem.NotReady).
			Hint("Log in again if `id` does not list it, and run `cohort daemon stop`")
	}
	return problem.New("KVM is here, but you are not in the group %s", g.name).Kind(problem.NotReady).
		Hint("Run `sudo usermod -aG %s $USER`, %s", g.name, restart)
}
