//go:build linux

package vmm

import (
	"errors"
	"os"
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/problem"
)

func TestKVMIsExplained(t *testing.T) {
	for _, test := range []struct {
		arch, flag string
		open       error
		group      kvmGroup
		want       string
		mendable   bool
	}{
		{"amd64", "svm", nil, kvmGroup{}, "", false},
		{"arm64", "", nil, kvmGroup{}, "", false},
		{"amd64", "hypervisor", nil, kvmGroup{}, "neither vmx nor svm", false},
		{"amd64", "hypervisor", os.ErrPermission, kvmGroup{name: "kvm"}, "neither vmx nor svm", false},
		{"amd64", "vmx", os.ErrNotExist, kvmGroup{}, "modprobe", false},
		{"arm64", "", os.ErrNotExist, kvmGroup{}, "nested virtualization", false},
		{"arm64", "", os.ErrPermission, kvmGroup{name: "libvirt"}, "usermod -aG libvirt", true},
		{"amd64", "svm", os.ErrPermission, kvmGroup{name: "kvm", joined: true}, "you joined", true},
		{"amd64", "svm", os.ErrPermission, kvmGroup{name: "kvm", joined: true, held: true}, "security policy", false},
		{"amd64", "svm", os.ErrPermission, kvmGroup{}, "chgrp kvm", true},
	} {
		err := explainKVM(test.arch, []string{test.flag}, test.open, func() kvmGroup { return test.group })
		if (err == nil) != (test.want == "") || !strings.Contains(problem.Text(err), test.want) || errors.Is(err, vm.ErrNotReady) != test.mendable {
			t.Errorf("%+v: got %s", test, problem.Text(err))
		}
	}
}
