//go:build linux && long

package qemu

import (
	"testing"

	"cohort/vm/statedir"
	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

// Firecracker passes a full disk's errors on, so its guests depend on the guard alone.
func TestLongAFullDiskWithoutTheStall(t *testing.T) {
	vmtest.RunFullDisk(t, func(options statedir.Options) *vmm.Backend {
		return vmm.New(options, &driver{platform: thisPlatform, writeErrors: "report"})
	})
}
